"""What a pasted error, log or tool's output means. Nothing here looks at the machine that it runs on."""

from __future__ import annotations

from dataclasses import replace
from statistics import fmean
from typing import Any, Iterator, Sequence

from gpuwhy.errors import GpuwhyError
from gpuwhy.facts import Facts
from gpuwhy.parse import deaths, reports, sift, source
from gpuwhy.parse.clean import clean
from gpuwhy.parse.context import Context, attributed
from gpuwhy.parse.facts import facts_of
from gpuwhy.parse.paste import Paste
from gpuwhy.probe.secrets import Secrets
from gpuwhy.report import Finding, Report, Series
from gpuwhy.reports.explain import guess, other_runtime, verdict
from gpuwhy.rules import RULES, judge

MAX_PLOTS = 8
MAX_POINTS = 240
MIN_POINTS = 5
MAX_QUOTES = 3

_SUBJECTS = {
    "Machine": ("driver", "gpus", "torch"),
    "Install": ("torch", "packages", "gpus"),
    "Launch": ("visible-devices", "gpu-ids", "use-cpu"),
    "Device": ("samples",),
}
_EXCERPT = (
    "The text is long. All of it was searched for known messages and failures; step times and samples come from "
    "stretches spread evenly over it."
)


def explain(text: str) -> Report:
    if not isinstance(text, str):
        raise GpuwhyError(f"explain takes the text itself, as a str, not {type(text).__name__}.")
    return explain_blocks(source.blocks_of_text(text))


def explain_blocks(blocks: Iterator[str]) -> Report:
    text, whole = sift.excerpt(blocks)
    written = reports.without_advice(source.repaired(text), RULES)
    cleaned = clean(written)
    earlier, paste = reports.split(
        Paste(Secrets({}).in_text(cleaned)), RULES
    )  # a quote may part a secret from its name
    facts, context = attributed(facts_of(paste, text), paste, paste.text if earlier else written)
    findings, failures = _judged(facts, paste, context)
    findings = tuple(_quoting(finding, facts) for finding in findings)
    findings = _joined([finding for report in earlier for finding in report.findings], findings)
    problems = _problems(findings)
    if earlier and not _problems(findings[len(earlier[0].findings) :]):
        primary = next((report for report in earlier if report.status != "healthy"), earlier[0])
        quoted = f'The pasted report says: "{primary.verdict}"'
        later = None if problems else _after_report(facts, paste, context)
        answer = later or verdict.Answer("problem" if problems else primary.status, quoted)
    elif problems:
        answer = verdict.for_cause(problems[0], context)
    elif context.runtime:
        answer = other_runtime.without_cause(context.runtime, facts, paste, context.alarm)
    else:
        answer = verdict.without_cause(facts, paste, context.alarm)
    notes = [_EXCERPT] * (not whole) + ["This was read back from a gpuwhy report in the text."] * bool(earlier)
    return Report(
        answer.status,
        answer.verdict,
        findings,
        _metrics(facts),
        (*filter(None, [answer.unknown, verdict.left_over(problems, context.alarm)]), *failures),
        tuple(notes),
        series=_series(facts),
    )


def _judged(facts: Facts, paste: Paste, context: Context) -> tuple[tuple[Finding, ...], tuple[str, ...]]:
    """What is certain; failing that, what is likely; and a crash that neither accounts for."""
    runtime = context.runtime

    def fitting(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        if runtime:
            return other_runtime.findings_for(runtime, findings, facts)
        return tuple(other_runtime.unclaimed(finding, facts) for finding in findings)

    judged, failures = judge(facts)
    findings = fitting(judged)
    if not _problems(findings):
        findings = fitting(guess.likely_findings(facts, paste)) or findings
    death = None if any(finding.severity == "error" for finding in findings) else deaths.read(paste)
    if death and not (other_runtime.known(runtime, facts, paste) if runtime else verdict.known(facts, paste)):
        crash, _ = judge(replace(facts, symptoms=(death,)), [RULES["job-crashed"]])
        findings = (*fitting(crash), *findings)
    return findings, failures


def _after_report(facts: Facts, paste: Paste, context: Context) -> verdict.Answer | None:
    """What speaks against a pasted report that found no fault."""
    if context.runtime:
        return other_runtime.without_cause(context.runtime, facts, paste, context.alarm)
    return verdict.trouble(facts, paste, context.alarm) or verdict.doubted(paste, context.alarm)


def _problems(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.is_problem]


def _quoting(finding: Finding, facts: Facts) -> Finding:
    """A rule that is written for a live machine may name no lines. It then gets those of its subject."""
    known = [symptom.quote for symptom in facts.symptoms] + [line for lines in facts.quotes.values() for line in lines]
    if any(line in known for line in finding.evidence):
        return finding
    topics = _SUBJECTS.get(verdict.group_of(finding), ())
    lines = [line for topic in topics for line in facts.quotes.get(topic, ())]
    return replace(finding, evidence=(*finding.evidence, *dict.fromkeys(lines[:MAX_QUOTES])))


def _joined(*groups: Sequence[Finding]) -> tuple[Finding, ...]:
    first_of_each: dict[str, Finding] = {}
    for finding in (finding for group in groups for finding in group):
        first_of_each.setdefault(finding.id, finding)
    return tuple(first_of_each.values())


def _metrics(facts: Facts) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    steps = facts.logs.steps
    if steps and steps.steady:
        metrics.update(step_ms=round(steps.step * 1000, 1), data_ms=round(steps.data * 1000, 1))
    sampled = [trace.working for trace in facts.logs.traces if len(trace.working) >= MIN_POINTS]
    if sampled:
        metrics["gpu_busy"] = round(fmean(map(fmean, sampled)), 3)
    return metrics


def _series(facts: Facts) -> tuple[Series, ...]:
    traces = facts.logs.traces
    plots = [(f"{trace.label} busy".replace("The ", ""), trace.busy) for trace in traces]
    for trace in traces:
        clocks = [reading.clock for reading in trace.readings if reading.clock]
        if clocks and min(clocks) < 0.9 * max(clocks):
            top = max(trace.max_clock or 0, *clocks)
            plots.append((f"{trace.label} clock".replace("The ", ""), tuple(clock / top for clock in clocks)))
    if facts.logs.steps:
        plots.append(("wait for data", facts.logs.steps.shares))
    plots = [(label, values) for label, values in plots if len(values) >= MIN_POINTS][:MAX_PLOTS]
    width = max((len(label) for label, _ in plots), default=0)
    return tuple(Series(label.ljust(width), _thinned(values)) for label, values in plots)


def _thinned(values: Sequence[float]) -> tuple[float, ...]:
    count = min(MAX_POINTS, len(values))
    spans = (values[at * len(values) // count : (at + 1) * len(values) // count] for at in range(count))
    return tuple(round(fmean(span), 3) for span in spans)
