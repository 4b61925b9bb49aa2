"""What every command answers with. `to_dict` is the public JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Callable, Literal, Mapping, Sequence

from gpuwhy.location import Location

SCHEMA = 1

Severity = Literal["error", "warning", "info"]
Confidence = Literal["measured", "likely"]
Status = Literal["healthy", "problem", "unknown"]

BUSY = "busy"
OTHER_PROCESSES = "neighbours"  # the job's kernels wait behind another process's


@dataclass(frozen=True)
class Edit:
    """Code or configuration to write, and where, if that is known."""

    location: Location | None
    code: str


@dataclass(frozen=True)
class Fix:
    text: str
    commands: tuple[str, ...] = ()  # complete, and quoted for the user's shell
    edits: tuple[Edit, ...] = ()
    proof: str | None = None  # the command that measures what the fix gains
    alternatives: tuple[str, ...] = ()  # other options and background, which the short report leaves out
    tune_options: tuple[str, ...] | None = None  # with which `tune` tries this fix; None if it cannot
    # The commands without the user's own arguments, for reports that are shared. None where they hold none.
    outlines: tuple[str, ...] | None = None

    @property
    def shared(self) -> Fix:
        return self if self.outlines is None else replace(self, commands=self.outlines, proof=None)


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    confidence: Confidence
    summary: str
    evidence: tuple[str, ...] = ()
    location: Location | None = None
    fix: Fix | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    key_evidence: int = 1  # the short report shows so many lines of the evidence

    @property
    def is_problem(self) -> bool:
        return self.severity != "info"

    @property
    def gain(self) -> float | None:
        """That which its fix is expected to give, or else the ceiling."""
        return self.data.get("expected_speedup") or self.data.get("speedup")

    def assuming(self, assumption: str) -> Finding:
        """The same finding as only likely. The short report shows the assumption after the key evidence."""
        key, rest = self.evidence[: self.key_evidence], self.evidence[self.key_evidence :]
        return replace(self, confidence="likely", evidence=(*key, assumption, *rest), key_evidence=len(key) + 1)


@dataclass(frozen=True)
class Link:
    """One link of the chain from the GPU to PyTorch."""

    name: str
    state: Literal["fine", "broken", "unknown"]
    detail: str


@dataclass(frozen=True)
class LineShare:
    """The share of the steady run that the GPU was idle (with no GPU: that was spent) on one line."""

    share: float
    kind: str
    location: Location | None
    in_worker: bool = False
    inside: str | None = None  # the library function that the line was mostly in


@dataclass(frozen=True)
class GpuShare:
    """The share of the summed kernel time that some operators take. The other fields describe the costliest of them."""

    name: str
    share: float
    kind: str
    location: Location | None
    module: str | None
    shapes: tuple[tuple[int, ...], ...] | None
    dtype: str | None
    tflops: float | None
    peak_tflops: float | None


@dataclass(frozen=True)
class Series:
    """Shares from 0 to 1 over time, for a small plot."""

    label: str
    values: tuple[float, ...]


@dataclass(frozen=True)
class Table:
    """For people only: the JSON holds the same as numbers."""

    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    personal: tuple[str, ...] = ()  # the columns that a forum post leaves out
    secret: tuple[str, ...] = ()  # those that a page leaves out too


@dataclass(frozen=True)
class Column:
    """A part of the steady run. Times are seconds since the command began."""

    start: float
    end: float
    seconds: float  # that were measured: a short gap may lie within it
    shares: Mapping[str, float]  # of its time: BUSY, NEIGHBOURS, and idle under each kind of work


@dataclass(frozen=True)
class Curve:
    label: str
    points: tuple[tuple[float, float], ...]  # seconds since the command began, and bytes


@dataclass(frozen=True)
class Plot:
    title: str
    curves: tuple[Curve, ...]
    capacity: float | None = None


@dataclass(frozen=True)
class Source:
    """A file as the job ran it: whole, or with a `trouble`, only the lines that the record holds."""

    file: str
    lines: Mapping[int, str]
    trouble: Literal["changed", "unreadable", "no-file"] | None = None  # the last for a notebook's cell, too


@dataclass(frozen=True)
class Picture:
    """What a page draws of a run. It is for people only, and no part of the JSON."""

    command: tuple[str, ...]  # its outline, without arguments
    started: float
    timeline: tuple[Column, ...] = ()
    memory: tuple[Plot, ...] = ()
    sources: tuple[Source, ...] = ()
    lines: tuple[LineShare, ...] = ()  # down to smaller shares than a report's


@dataclass(frozen=True)
class Report:
    status: Status
    verdict: str
    findings: tuple[Finding, ...] = ()
    metrics: Mapping[str, Any] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # circumstances that the reader needs, and that are no finding
    links: tuple[Link, ...] = ()
    lines: tuple[LineShare, ...] = ()
    series: tuple[Series, ...] = ()
    gpus: tuple[Mapping[str, Any], ...] = ()
    ranks: tuple[Mapping[str, Any], ...] = ()  # of a job with several processes
    trials: tuple[Mapping[str, Any], ...] = ()  # what `tune` tried
    patch: str = ""  # a unified diff against the user's files
    differences: tuple[Mapping[str, Any], ...] = ()  # between the two runs of `compare`
    table: Table | None = None
    picture: Callable[[], Picture] | None = field(default=None, repr=False, compare=False)  # made only for a page
    # GPU time, where the operators were timed. The largest come first.
    operators: tuple[GpuShare, ...] = ()
    gpu_kinds: tuple[GpuShare, ...] = ()
    gpu_lines: tuple[GpuShare, ...] = ()
    gpu_modules: tuple[GpuShare, ...] = ()

    @property
    def has_error(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        document = {"schema": SCHEMA, **_plain(asdict(replace(self, picture=None)))}
        del document["table"], document["picture"]
        for finding in document["findings"]:
            del finding["key_evidence"]
            finding["fix"] = finding["fix"] or _plain(asdict(Fix("")))
            del finding["fix"]["tune_options"], finding["fix"]["outlines"]
        return document


def status_of(findings: Sequence[Finding], enough_to_judge: bool) -> Status:
    if any(finding.is_problem for finding in findings):
        return "problem"
    return "healthy" if enough_to_judge else "unknown"


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return value
