from gpuwhy.rules.device import (
    communication_bound,
    emulated_dtype,
    gpu_shared,
    idle_holder,
    memory_spill,
    starved,
    throttled,
)

RULES = (
    memory_spill.RULE,
    throttled.RULE,
    gpu_shared.RULE,
    communication_bound.RULE,
    emulated_dtype.RULE,
    starved.RULE,
    idle_holder.RULE,
)
