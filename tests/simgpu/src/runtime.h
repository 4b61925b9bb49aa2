/* What the parts of the runtime API share. */
#pragma once
#include "sim.h"

/* Keeps a failure for cudaGetLastError, and returns it. */
__attribute__((visibility("hidden"))) int noted(int status);

/* A driver runs any runtime of its own major version or older. */
static inline int start(void)
{
    const struct machine *machine = sim_machine();
    if (!machine || (int)machine->cuda_version / 1000 < RUNTIME_VERSION / 1000)
        return INSUFFICIENT_DRIVER;
    return sim_init();
}

#define CHECK(call) TRY(noted(call))
#define WITH_DEVICE(ordinal) \
    struct device *device; \
    CHECK(start()); \
    CHECK(sim_device(ordinal, &device))
#define WITH_CURRENT_DEVICE \
    struct device *device; \
    CHECK(start()); \
    CHECK(sim_current(&device))
#define WITH_STREAM(handle) \
    struct stream *stream; \
    CHECK(start()); \
    CHECK(sim_stream(handle, &stream))
#define UNSUPPORTED(name) STUB(name, noted(NOT_SUPPORTED))
