/* The runtime API's stream-ordered allocator. Only the default pools exist, and a pool's handle is its device. */
#include "runtime.h"

enum attribute { RELEASE_THRESHOLD = 4, RESERVED, PEAK_RESERVED, USED, PEAK_USED }; /* those before allow reuse */

int cudaMallocAsync(void **pointer, size_t size, void *handle)
{
    WITH_STREAM(handle);
    return noted(sim_pool_allocate(stream, size, pointer));
}

int cudaFreeAsync(void *pointer, void *handle)
{
    WITH_STREAM(handle);
    CHECK(sim_enqueue(stream, &(struct operation){0}));
    return noted(sim_pool_free(pointer));
}

int cudaDeviceGetDefaultMemPool(struct device **pool, int ordinal)
{
    WITH_DEVICE(ordinal);
    *pool = device;
    return OK;
}

int cudaDeviceGetMemPool(struct device **pool, int ordinal) { return cudaDeviceGetDefaultMemPool(pool, ordinal); }

int cudaMemPoolTrimTo(struct device *device, size_t keep)
{
    CHECK(start());
    sim_pool_trim(device, keep);
    return OK;
}

int cudaMemPoolGetAttribute(const struct device *device, enum attribute attribute, void *value)
{
    const struct pool *pool = &device->pool;
    uint64_t *bytes = value;
    switch (attribute) {
    case RELEASE_THRESHOLD: *bytes = pool->release_threshold; break;
    case RESERVED: *bytes = pool->reserved; break;
    case PEAK_RESERVED: *bytes = pool->peak_reserved; break;
    case USED: *bytes = pool->used; break;
    case PEAK_USED: *bytes = pool->peak_used; break;
    default: *(int *)value = true;
    }
    return OK;
}

/* A peak can only be reset, by setting it to zero. */
int cudaMemPoolSetAttribute(struct device *device, enum attribute attribute, const uint64_t *value)
{
    struct pool *pool = &device->pool;
    if (attribute == RELEASE_THRESHOLD)
        pool->release_threshold = *value;
    else if (attribute == PEAK_RESERVED && !*value)
        pool->peak_reserved = pool->reserved;
    else if (attribute == PEAK_USED && !*value)
        pool->peak_used = pool->used;
    else if (attribute > RELEASE_THRESHOLD)
        return noted(INVALID_VALUE);
    return OK;
}

/* What graphs allocate is counted in the pool instead. */
int cudaDeviceGetGraphMemAttribute(int ordinal, int attribute, uint64_t *bytes)
{
    WITH_DEVICE(ordinal);
    *bytes = 0;
    return OK;
}

STUB(cudaDeviceSetGraphMemAttribute, OK)
STUB(cudaMemPoolSetAccess, OK)
UNSUPPORTED(cudaMemPoolCreate)
