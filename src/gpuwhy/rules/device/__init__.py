from gpuwhy.rules.device import (
    communication_bound,
    emulated_dtype,
    full_precision,
    gpu_shared,
    idle_holder,
    memory_spill,
    needless_checkpointing,
    padding_waste,
    recompiling,
    starved,
    throttled,
    unfused_attention,
)

RULES = (
    memory_spill.RULE,
    throttled.RULE,
    gpu_shared.RULE,
    communication_bound.RULE,
    emulated_dtype.RULE,
    padding_waste.RULE,
    recompiling.RULE,
    full_precision.RULE,
    unfused_attention.RULE,
    needless_checkpointing.RULE,
    starved.RULE,
    idle_holder.RULE,
)
