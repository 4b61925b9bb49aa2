from __future__ import annotations

from dataclasses import replace
from typing import Iterator

from gpuwhy.advice.own_code import fix_for
from gpuwhy.advice.remedy import Remedy
from gpuwhy.advice.speed import precision
from gpuwhy.advice.speed.gpu_gains import WORTHWHILE, Estimate, in_other_type, products_in, work_to_judge
from gpuwhy.facts import Facts
from gpuwhy.facts.job import Job
from gpuwhy.facts.kernels import GpuWork, seconds_of
from gpuwhy.knowledge.gpus import GpuSpec
from gpuwhy.report import Finding
from gpuwhy.rules.gpu_work import costliest_line, figures
from gpuwhy.rules.rule import Rule
from gpuwhy.units import times

DOC = """\
The GPU spends its time on matmuls and convolutions in float32 or float64, and has faster hardware for fewer digits.
From Ampere on, TF32 takes one line. Mixed precision, or float16 for inference, needs tensor cores, which the GTX 10 and
16 series lack. The gain is estimated from the time of the products and the GPU's published rates, and is reported from
1.2x.

Each of these changes the numbers slightly: compare the loss or the results."""

TF32_FIRST = 1.5  # from this gain it comes before 16 bits, which gain more but take more care
NOTABLE = 0.2  # of the GPU's time; with less in products, too little is known of the rest
DELIBERATE = 0.25  # with this share of the products' FLOPs in 16 bits, the job has chosen what stays in float32


def check(facts: Facts) -> Finding | None:
    job, gpu, work = facts.job, precision.nvidia_gpu(facts), work_to_judge(facts.job)
    if not job or not gpu or not work:
        return None
    options = [one for one in _options(facts, job, gpu, work) if one[1].gain >= WORTHWHILE and one[1].share >= NOTABLE]
    if not options:
        return None
    options.sort(key=lambda one: (one[0] != "tf32" or one[1].gain < TF32_FIRST, -one[1].gain))
    (dtype, estimate, remedy), others = options[0], options[1:]
    more = tuple(f"{one.action.rstrip('.')}: about {times(gain.gain)} faster." for _, gain, one in others if gain.sure)
    remedy = replace(remedy, gain=estimate.gain if estimate.sure else None, alternatives=(*more, *remedy.alternatives))
    convolves = seconds_of(work.of("convolution")) > seconds_of(estimate.operators) / 2  # cuDNN's choices vary
    return Finding(
        RULE.id,
        "info",
        "measured" if estimate.sure and not convolves else "likely",
        f"Matrix math in {estimate.operators[0].dtype} takes {estimate.share:.0%} of the GPU's time.",
        (),
        costliest_line(estimate.operators),
        fix_for(facts, remedy),
        {**figures(estimate.gain, remedy.gain), "dtype": dtype},
    )


def _options(facts: Facts, job: Job, gpu: GpuSpec, work: GpuWork) -> Iterator[tuple[str, Estimate, Remedy]]:
    double, single = products_in(work, "float64"), products_in(work, "float32", "tf32")
    if double:
        yield "float32", in_other_type(job, work, double, "float32", whole_model=True), precision.in_float32()
    plain = [one for one in single if one.kind == "matmul" and one.tf32 is False]
    if gpu.bf16 and plain:
        yield "tf32", in_other_type(job, work, plain, "tf32", whole_model=False), precision.with_tf32(facts, job)
    halves = sum(one.flops or 0.0 for one in products_in(work, "float16", "bfloat16"))
    is_mixed = job.settings.get("autocast") or halves > DELIBERATE * sum(one.flops or 0.0 for one in work.operators)
    if gpu.fast_fp16 and single and not is_mixed:
        dtype = "bfloat16" if gpu.bf16 and job.trains else "float16"
        estimate = in_other_type(job, work, single, dtype, whole_model=precision.halves_weights(job))
        yield dtype, estimate, precision.in_16_bits(facts, job, dtype)


RULE = Rule("full-precision", "Fewer digits would be faster", DOC, check)
