/* Each device's pool for stream-ordered allocation. The pool is what is charged to the GPU. It grows in chunks, never
 * fragments, and can reuse a block as soon as it is freed. */
#include "sim.h"

#define CHUNK (32 * MIB)

static pthread_mutex_t pools_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t in_chunks(uint64_t bytes) { return (bytes + CHUNK - 1) / CHUNK * CHUNK; }

static int take(struct device *device, size_t size)
{
    struct pool *pool = &device->pool;
    pthread_mutex_lock(&pools_lock);
    uint64_t growth = MAX(in_chunks(pool->used + size), pool->reserved) - pool->reserved;
    int status = growth ? sim_charge(device, growth) : OK;
    if (!status) {
        pool->used += size;
        pool->reserved += growth;
        pool->peak_used = MAX(pool->peak_used, pool->used);
        pool->peak_reserved = MAX(pool->peak_reserved, pool->reserved);
    }
    pthread_mutex_unlock(&pools_lock);
    return status;
}

static void give_back(struct device *device, size_t size)
{
    pthread_mutex_lock(&pools_lock);
    device->pool.used -= size;
    pthread_mutex_unlock(&pools_lock);
}

int sim_pool_allocate(struct stream *stream, size_t size, void **pointer)
{
    *pointer = NULL;
    bool captured;
    if (size > INT64_MAX / 2)
        return OUT_OF_MEMORY;
    TRY(sim_capture(stream, &(struct operation){0}, &captured));
    TRY(take(stream->device, size));
    int status = sim_allocate(captured ? GRAPH_MEMORY : POOL_MEMORY, stream->device, size, pointer);
    if (status)
        give_back(stream->device, size);
    return status;
}

int sim_pool_free(void *pointer)
{
    struct region region;
    if (!sim_find(pointer, &region) || region.base != pointer ||
        (region.kind != POOL_MEMORY && region.kind != GRAPH_MEMORY))
        return sim_release(pointer);
    give_back(region.device, region.requested);
    /* Replays still write to a graph's addresses, so nothing else may get them. */
    return region.kind == GRAPH_MEMORY ? OK : sim_release(pointer);
}

void sim_pool_trim(struct device *device, uint64_t keep)
{
    struct pool *pool = &device->pool;
    if (keep >= pool->reserved)
        return;
    pthread_mutex_lock(&pools_lock);
    uint64_t kept = MIN(in_chunks(MAX(pool->used, keep)), pool->reserved);
    sim_charge(device, -(int64_t)(pool->reserved - kept));
    pool->reserved = kept;
    pthread_mutex_unlock(&pools_lock);
}
