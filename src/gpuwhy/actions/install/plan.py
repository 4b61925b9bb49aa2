"""What an installation would change, and whose requirements that would break."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from packaging.utils import canonicalize_name, canonicalize_version

from gpuwhy.actions.install.snapshot import CONDAS, Snapshot
from gpuwhy.advice.install.installers import Order, Step
from gpuwhy.collect.requirements import limits_of
from gpuwhy.facts.install import Install, Limit
from gpuwhy.knowledge import libraries, satisfies

Changes = Mapping[str, "str | None"]  # by key, the version that a package is to have, or None if it is to go


class NoPlanError(Exception):
    """The installer found no way, or could not be asked. Nothing was changed."""

    def __init__(self, reason: str, output: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.output = output


@dataclass(frozen=True)
class Request:
    install: Install
    order: Order
    before: Snapshot
    scratch: Path  # a folder that lasts until the installation is over
    keep: Step = ()  # requirements of other packages, for an installer that does not look at those by itself


@dataclass(frozen=True)
class Plan:
    changes: Changes
    steps: tuple[Step, ...]
    folder: Path | None = None  # to run the steps in
    environ: Mapping[str, str] | None = None
    edits: Mapping[Path, bytes] = field(default_factory=dict)  # written before the steps
    rewritten: tuple[Path, ...] = ()  # by the steps
    in_lock_only: tuple[str, ...] = ()  # changes to packages that this environment does not have
    cleared: tuple[str, ...] = ()  # keys of the packages that gpuwhy itself removes before the last step
    advice: str = ""


def changes_to(wanted: Iterable[tuple[str, str]], before: Snapshot) -> dict[str, str | None]:
    """Of these names and versions, those that are not there yet."""
    keyed = {name if name.endswith(CONDAS) else canonicalize_name(name): version for name, version in wanted}
    return {key: version for key, version in keyed.items() if not is_same(before.version_of(key), version)}


def is_same(one: str | None, other: str | None) -> bool:
    return one == other or bool(one and other and canonicalize_version(one) == canonicalize_version(other))


def without_shared_files(plan: Plan, request: Request) -> Plan:
    """Installers let two packages own one file, and delete it with either. So the one that gives way goes first."""
    before, changes, cleared = request.before, dict(plan.changes), []
    present = [key for key in before.packages if not before.is_borrowed(key)]
    needed = {
        limit.name
        for limit in limits_of(before.records, before.site.markers, None, libraries.place_of)
        if limit.package not in {*changes, *libraries.FAMILY}
    }
    incoming = [key for key, version in changes.items() if version]
    for key in present:
        if key in incoming:
            continue
        stale = libraries.rivals_of(key, present) if request.order.displaces(key) else []
        # With both listed, either may be the one on disk. So the right one is installed anew.
        renewed = [rival for rival in stale if rival not in changes and not request.order.displaces(rival)]
        changes.update((rival, before.version_of(rival)) for rival in renewed)
        cleared += renewed
        gives_way = key not in needed if stale else libraries.rivals_of(key, incoming)
        if gives_way or _conda_brings(key, changes):
            changes[key] = None
            cleared.append(key)
    return replace(plan, changes=changes, cleared=tuple(cleared))


def _conda_brings(key: str, changes: Changes) -> bool:
    """Only the builds of Python packages have "py" in their names: conda's tzdata is not pip's."""
    return "py" in (changes.get(key + CONDAS) or "")


def broken_by(changes: Changes, before: Snapshot, project: str | None) -> list[Limit]:
    """Requirements of the packages that stay, which hold now and would not hold afterwards."""
    after = _as_python_sees(changes, before)
    staying = {name: record for name, record in before.records.items() if name not in after}
    broken = []
    for limit in limits_of(staying, before.site.markers, project, after.__contains__):
        old, new = before.version_of(limit.name), after[limit.name]
        held = satisfies(old, limit.specifier) if old else new is not None
        if held and not (new and satisfies(new, limit.specifier)):
            broken.append(limit)
    gone = {key for key, version in changes.items() if version is None}
    for key, package in before.packages.items():
        needs = gone.intersection(package.conda_needs) if key not in changes else ()
        broken += [Limit(key, need, "") for need in sorted(needs)]
    return broken


def _as_python_sees(changes: Changes, before: Snapshot) -> dict[str, str | None]:
    after: dict[str, str | None] = {}
    for key, version in sorted(
        changes.items(), key=lambda change: change[1] is not None
    ):  # the new package's requirement replaces the old one's
        names = [name for name, owner in before.owners.items() if owner == key]
        if not key.endswith(CONDAS):
            names = [key]
        elif not names and "py" in (version or ""):
            names = ["torch" if key == "pytorch" + CONDAS else key[: -len(CONDAS)]]
        after.update(dict.fromkeys(names, version and version.split()[0]))
    return after


def table_of(changes: Changes, before: Snapshot) -> list[str]:
    width = max(map(len, changes), default=0)
    rows = []
    for key in sorted(changes, key=lambda key: (not key.startswith(("torch", "pytorch")), key)):
        old, new = before.version_of(key), changes[key]
        verb = "add" if old is None else "remove" if new is None else "renew" if old == new else "replace"
        rows.append(f"{verb:<8} {key:<{width}}  {f'{old} -> {new}' if verb == 'replace' else old or new}")
    return rows


def surprises(changes: Changes, before: Snapshot, after: Snapshot) -> list[str]:
    """The packages that differ from the announced plan."""
    expected = {**{key: package.version for key, package in before.packages.items()}, **changes}
    rows = []
    for key in sorted({*expected, *after.packages}):
        wanted, found = expected.get(key), after.packages[key].version if key in after.packages else None
        if not is_same(wanted, found):
            rows.append(f"{key} is {found or 'absent'}, and should be {wanted or 'absent'}")
    return rows


def gaps(keys: Iterable[str], after: Snapshot) -> list[str]:
    """Those of these packages that lack a file."""
    rows = []
    for key in filter(after.packages.__contains__, keys):
        lost = (
            file for file in after.files_of(key) if file.suffix != ".pyc" and not (file.exists() or file.is_symlink())
        )
        rows += [f"{key} lacks {file}" for file in [next(lost, None)] if file]
    return rows
