/* Graphs: lists of operations, replayed in the order in which they were captured. */
#include "sim.h"

#include <stdlib.h>

struct graph {
    struct operation *operations;
    size_t count, room;
    size_t clearings; /* how many of them are the simulator's own, and no nodes */
};

struct graph *sim_new_graph(void) { return calloc(1, sizeof(struct graph)); }
size_t sim_node_count(const struct graph *graph) { return graph->count - graph->clearings; }

int sim_destroy_graph(struct graph *graph)
{
    if (!graph)
        return INVALID_VALUE;
    free(graph->operations);
    free(graph);
    return OK;
}

void sim_add_to_graph(struct graph *graph, const struct operation *operation)
{
    if (graph->count == graph->room) {
        graph->room = MAX(2 * graph->room, (size_t)16);
        graph->operations = realloc(graph->operations, graph->room * sizeof *operation);
    }
    graph->operations[graph->count++] = *operation;
}

void sim_clear_in_graph(struct graph *graph, void *block, size_t size)
{
    for (size_t i = 0; i < graph->count; i++) {
        const struct operation *earlier = &graph->operations[i];
        if (earlier->size && earlier->to < block + size && block < earlier->to + earlier->size) {
            sim_add_to_graph(graph, &(struct operation){.effect = FILLS, .to = block, .size = size, .value_size = 1});
            graph->clearings++;
            return;
        }
    }
}

int sim_instantiate(struct graph **executable, const struct graph *graph)
{
    if (!graph)
        return INVALID_VALUE;
    *executable = sim_new_graph();
    for (size_t i = 0; i < graph->count; i++)
        sim_add_to_graph(*executable, &graph->operations[i]);
    (*executable)->clearings = graph->clearings;
    return OK;
}

/* A graph can outlive memory that it uses, which must not crash the simulator. */
static bool mapped(const void *pointer, size_t size)
{
    struct region region;
    return sim_find(pointer, &region) && (const char *)pointer + size <= region.base + region.size;
}

static bool can_apply(const struct operation *operation)
{
    return !operation->size || (mapped(operation->to, operation->size) &&
                                (operation->effect != MOVES || mapped(operation->from, operation->size)));
}

/* Whether an operation can share a submission with the kernels around it. */
static bool merges(const struct operation *operation)
{
    return operation->engine == COMPUTE && operation->effect <= MOVES;
}

int sim_replay(const struct graph *graph, struct stream *stream)
{
    if (!graph)
        return INVALID_VALUE;
    TRY(sim_check_stream(stream));
    for (const struct operation *next = graph->operations, *end = next + graph->count; next < end;) {
        const struct operation *first = next++;
        struct operation run = *first;
        int kernels = first->duration > 0;
        for (; merges(first) && next < end && merges(next); next++) {
            run.duration += next->duration;
            kernels += next->duration > 0;
        }
        sim_spend(stream, &run);
        if (kernels > 1) /* the submission counted as one */
            __atomic_add_fetch(&stream->device->client->kernels, kernels - 1, __ATOMIC_RELAXED);
        for (; first < next; first++)
            if (can_apply(first))
                sim_apply(stream, first);
    }
    return OK;
}
