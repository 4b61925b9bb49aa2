from __future__ import annotations

import math

from gpuwhy.facts import Facts
from gpuwhy.facts.job import Allowance
from gpuwhy.report import Edit, Finding, Fix
from gpuwhy.rules.rule import Rule
from gpuwhy.units import duration

DOC = """\
The job needs more time than it asked the scheduler for. Raise `#SBATCH --time`, or save checkpoints and resume in a
new job. `gpuwhy run` warns within seconds, from the step time and the planned number of steps."""

TOLERANCE = 1.02
MARGIN = 1.2
_RESUME = "Save checkpoints, and resume in a new job."


def check(facts: Facts) -> Finding | None:
    symptom = facts.symptom("time-limit")
    if not symptom:
        return _predicted(facts.job.allowance) if facts.job and facts.job.allowance else None
    job = symptom.details.get("job")
    return Finding(
        RULE.id,
        "error",
        "measured",
        f"The scheduler ended {f'job {job}' if job else 'the job'} because its time ran out.",
        (symptom.quote,),
        fix=Fix(
            "Ask for more time: in Slurm, `#SBATCH --time=D-HH:MM:SS`.",
            (f"sacct -j {job} --format=JobID,Elapsed,Timelimit,State",) if job else (),
            alternatives=("`sinfo` lists each partition's maximum.", _RESUME),
        ),
    )


def _predicted(allowance: Allowance) -> Finding | None:
    if allowance.needed <= allowance.left * TOLERANCE:
        return None
    minutes = math.ceil(MARGIN * (allowance.used + allowance.needed) / 60)
    limit = f"{minutes // 1440}-{minutes // 60 % 24:02}:{minutes % 60:02}:00"
    return Finding(
        RULE.id,
        "warning",
        "likely",
        f"The job will outlast its allocation: to make all its {allowance.steps:,} steps it needs "
        f"{duration(allowance.needed)} more, and {duration(max(0, allowance.left))} are left.",
        fix=Fix(
            "Unless it stops early, submit it with a longer limit.",
            edits=(Edit(None, f"#SBATCH --time={limit}"),),
            alternatives=(_RESUME,),
        ),
        data={"needed_s": round(allowance.needed), "left_s": round(allowance.left)},
    )


RULE = Rule("time-limit", "The job outlasts its allocation", DOC, check)
