"""`gpuwhy.memory()` and `gpuwhy.free_memory()`: from what holds this process's GPU memory to a report."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Iterator

from gpuwhy.facts import Facts
from gpuwhy.facts.session import Holder, Holdings, Session
from gpuwhy.report import Finding, Report, Table, status_of
from gpuwhy.rules.memory.notebook_holds_memory import NOTABLE, RULE, blame_old_tensors
from gpuwhy.units import counted, size

MOST_ROWS = 12
_KEPT = "The error keeps this attempt's tensors on the GPU. Call gpuwhy.free_memory() before you try again."
_ELSEWHERE = (
    "PyTorch's own workspaces, a library's variables or a function that is still running. Restarting Python frees it."
)


def finding_of(holdings: Holdings) -> Finding | None:
    return RULE.check(Facts(session=Session(holdings=holdings)))


def describe(holdings: Holdings, collected: int = 0) -> Report:
    findings = tuple(filter(None, [finding_of(holdings)]))
    holders = sorted(holdings.holders, key=lambda holder: (-holder.size, -holder.shared))
    unsearched = ", ".join(holdings.unsearched)
    return Report(
        status_of(findings, enough_to_judge=not unsearched),
        _verdict(holdings),
        findings,
        {
            "allocated_bytes": holdings.allocated,
            "reserved_bytes": holdings.reserved,
            "holders": [asdict(holder) for holder in holders],
            "devices": [asdict(pool) for pool in holdings.pools],
        },
        (f"all that is held by {unsearched}: there were too many objects to search.",) if unsearched else (),
        tuple(_notes(holdings, collected)),
        table=_table(holders) if holders else None,
    )


def after_release(before: Holdings, after: Holdings) -> Report:
    freed, returned = max(0, before.allocated - after.allocated), max(0, before.reserved - after.reserved)
    report = describe(after)
    sources = {"the last traceback": before.held_by("traceback"), "the output history": before.held_by("output")}
    sources["garbage that Python had yet to collect"] = freed - sum(sources.values())
    notable = [f"{size(count)} from {name}" for name, count in sources.items() if count > freed / 50]
    said = f"Freed {size(freed)} of tensors ({', '.join(notable)})" if freed else "No tensor could be freed"
    said += f", {'and' if freed else 'but'} {size(returned)} of cache went back to the driver." if returned else "."
    remains = f"{size(after.allocated)} remains in use." if after.allocated else "No tensor remains."
    metrics = {**report.metrics, "freed_bytes": freed, "returned_bytes": returned}
    return replace(report, verdict=f"{said} {remains}" if before.pools else report.verdict, metrics=metrics)


def ran_out(report: Report) -> bool:
    return any(finding.id.startswith("oom-") for finding in report.findings)


def after_running_out(report: Report, holdings: Holdings | None, raised: bool) -> Report:
    stale = finding_of(holdings) if holdings else None
    findings = blame_old_tensors(report.findings, stale, holdings) if stale and holdings else None
    if not (stale and findings):
        return replace(report, notes=(*report.notes, _KEPT)) if raised else report
    held = size(stale.data["releasable_bytes"])
    return replace(
        report,
        verdict=f"The GPU ran out of memory while earlier cells still held {held} of it.",
        findings=findings,
        metrics={**report.metrics, "max_batch_size": None},
    )


def _verdict(holdings: Holdings) -> str:
    if not holdings.pools:
        return "This Python holds no GPU memory through PyTorch."
    needless = holdings.held_by("traceback", "output")
    held = f"This Python's tensors take {size(holdings.allocated)} of GPU memory"
    return f"{held}, of which {size(needless)} can be freed." if needless >= NOTABLE else f"{held}."


def _table(holders: list[Holder]) -> Table:
    rows = [(size(holder.size) if holder.size else "-", holder.name, _what(holder)) for holder in holders[:MOST_ROWS]]
    rest = holders[MOST_ROWS:]
    if rest:
        rows.append((size(sum(holder.size for holder in rest)), counted(len(rest), "more name"), ""))
    return Table(("Size", "Held by", "What"), tuple(rows))


def _what(holder: Holder) -> str:
    what = holder.what + ", with its graph" * holder.graph
    others = ", ".join(holder.shared_with[:3]) + ", ..." * (len(holder.shared_with) > 3)
    return f"{what}; also holds {size(holder.shared)} counted under {others}" if holder.shared else what


def _notes(holdings: Holdings, collected: int) -> Iterator[str]:
    if collected >= 1 << 20:
        yield f"Another {size(collected)} was garbage, which Python collected just now."
    unnamed = holdings.allocated - sum(holder.size for holder in holdings.holders)
    if unnamed >= 1 << 20:
        yield f"No name leads to {size(unnamed)}: {_ELSEWHERE}"
    for pool in holdings.pools:
        parts = [f"{size(pool.allocated)} of tensors", f"{size(pool.reserved - pool.allocated)} of cache for reuse"]
        if pool.free is not None:
            parts += [f"{size(max(0, pool.total - pool.free - pool.reserved))} for CUDA itself and other programs"]
            parts += [f"{size(pool.free)} free"]
        yield f"{pool.device} ({pool.name}, {size(pool.total)}): {', '.join(parts)}."
