"""The findings in facts that come with clues."""

from __future__ import annotations

from dataclasses import replace

from gpuwhy.facts import Facts
from gpuwhy.knowledge.runtimes import named
from gpuwhy.report import Finding
from gpuwhy.rules import RULES, judge
from gpuwhy.rules.partial import assessment, assumptions, other_runtime


def judge_with_clues(facts: Facts) -> tuple[tuple[Finding, ...], tuple[str, ...]]:
    """What is certain; failing that, what is likely; and a crash that neither accounts for."""
    runtime, death = facts.clues.runtime, facts.clues.death

    def applicable(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        return other_runtime.findings_for(named(runtime), findings, facts) if runtime else findings

    judged, failures = judge(facts)
    findings = applicable(judged)
    if not any(finding.is_problem for finding in findings):
        findings = applicable(assumptions.likely_findings(facts)) or findings
    explained = any(finding.severity == "error" for finding in findings)
    if death and not explained and not assessment.is_partly_understood(facts):
        crash, _ = judge(replace(facts, symptoms=(death,)), [RULES["job-crashed"]])
        findings = (*applicable(crash), *findings)
    return findings, failures


def unexplained_failure(facts: Facts, problems: list[Finding]) -> str | None:
    """The line of a failure that these do not account for. Neither a warning nor the bare fact of a crash does."""
    alarm = facts.clues.alarm
    explained = any(finding.severity == "error" and finding.id != "job-crashed" for finding in problems)
    if not (problems and alarm and alarm.failure) or explained:
        return None
    quoted = any(line in alarm.line or alarm.line in line for finding in problems for line in finding.evidence)
    return None if quoted else alarm.line
