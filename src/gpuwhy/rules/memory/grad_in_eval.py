from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.prose import uncapitalised
from gpuwhy.report import Edit, Finding, Fix, Severity
from gpuwhy.rules.memory.leak import EFFECTS
from gpuwhy.rules.rule import Rule

DOC = """\
A model in eval mode runs with gradients on, and no backward pass follows. `model.eval()` does not switch gradients off,
so every layer's output is kept for nothing, which takes several times the memory.

Wrap the loop in `torch.no_grad()`. It is an error when the GPU ran out there, a warning when the GPU is over half
full or the graphs pile up, and otherwise information."""

TIGHT = 0.5  # of the GPU


def check(facts: Facts) -> Finding | None:
    job = facts.job
    if not job:
        return None
    memory, oom = job.memory, job.memory.oom
    # Before any backward pass, a job with an optimizer may be about to train in eval mode.
    fatal = oom and oom.graph_in_eval and (job.trains or memory.graph_in_eval or not oom.contents.optimizers)
    location = oom.graph_in_eval if oom and fatal else memory.graph_in_eval
    if not location:
        return None
    tight = memory.contents and memory.contents.activations > TIGHT * memory.contents.total
    severity: Severity = "warning" if (tight or (memory.leak and not job.trains)) and not oom else "info"
    summary = "The model runs in eval mode with gradients on, which keeps every layer's output for nothing."
    if oom and fatal:
        severity, summary = (
            ("info" if job.crash else "warning") if oom.survived else "error",
            f"Out of GPU memory: {uncapitalised(summary)}",
        )
    return Finding(
        RULE.id,
        severity,
        "measured",
        summary,
        (),
        location,
        Fix(
            "model.eval() does not switch gradients off. Unless you need them here, put this around the loop.",
            edits=(Edit(None, "with torch.no_grad():"),),
        ),
    )


RULE = Rule("grad-in-eval", "Evaluation builds a graph that nothing uses", DOC, check, ("memory-leak", *EFFECTS))
