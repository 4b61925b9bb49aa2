from __future__ import annotations

from gpuwhy.facts import Facts
from gpuwhy.report import Finding, Fix
from gpuwhy.rules.memory.account import account_for
from gpuwhy.rules.rule import Rule
from gpuwhy.units import number, size

DOC = """\
One tensor alone is larger than the whole GPU, so freeing memory cannot help.

Either a shape is wrong (shapes `(N,)` and `(N, 1)` broadcast to `(N, N)`), or something grows with the square of \
the input, as attention and pairwise distances do. Look at the shapes on the failing line."""

ABSURD = 1 << 60


def check(facts: Facts) -> Finding | None:
    account = account_for(facts, "oom-huge-allocation")
    if not account:
        return None
    requested, total = account.figures.requested or 0, account.figures.total
    amount = "more than an exabyte" if requested >= ABSURD else size(requested)
    against = f"{number(requested / total)} times the whole GPU" if total else "more than any GPU has"
    return account.finding(
        "measured",
        f"Out of GPU memory: a single tensor of {amount} was asked for, {against}.",
        Fix(
            "Print the shapes on the failing line, and look for an unmeant broadcast or a wrong size. If they are as "
            "meant, shrink the input (batch, resolution, sequence length) or work through it in pieces; for "
            "attention, use torch.nn.functional.scaled_dot_product_attention. Freeing memory cannot help."
        ),
    )


RULE = Rule("oom-huge-allocation", "One tensor is larger than the GPU", DOC, check)
