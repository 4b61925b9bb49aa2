from gpuwhy.rules.device import emulated_dtype, gpu_shared, idle_holder, memory_spill, starved, throttled

RULES = (memory_spill.RULE, throttled.RULE, gpu_shared.RULE, emulated_dtype.RULE, starved.RULE, idle_holder.RULE)
