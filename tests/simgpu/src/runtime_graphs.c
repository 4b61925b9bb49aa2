/* The runtime API's stream capture and graphs. An executable graph is a copy of its graph. */
#include "runtime.h"

int cudaThreadExchangeStreamCaptureMode(enum capture_mode *mode) { return noted(sim_exchange_capture_mode(mode)); }

int cudaStreamBeginCapture(void *handle, enum capture_mode mode)
{
    WITH_STREAM(handle);
    return noted(sim_begin_capture(stream, mode));
}

int cudaStreamEndCapture(void *handle, struct graph **graph)
{
    WITH_STREAM(handle);
    return noted(sim_end_capture(stream, graph));
}

/* Nodes have no handles, so a stream never reports any to depend on. */
int cudaStreamGetCaptureInfo(void *handle, enum capture_status *status, uint64_t *id, struct graph **graph,
                             void **dependencies, void **edges, size_t *dependency_count)
{
    *status = NOT_CAPTURING;
    CHECK(start());
    if (dependencies)
        *dependencies = NULL;
    if (edges)
        *edges = NULL;
    if (dependency_count)
        *dependency_count = 0;
    return noted(sim_capture_info(handle, status, id, graph));
}

int cudaStreamIsCapturing(void *handle, enum capture_status *status)
{
    return cudaStreamGetCaptureInfo(handle, status, NULL, NULL, NULL, NULL, NULL);
}

int cudaGraphGetNodes(const struct graph *graph, void **nodes, size_t *count)
{
    if (!graph || nodes)
        return noted(graph ? NOT_SUPPORTED : INVALID_VALUE);
    *count = sim_node_count(graph);
    return OK;
}

int cudaGraphInstantiate(struct graph **executable, const struct graph *graph)
{
    return noted(sim_instantiate(executable, graph));
}

int cudaGraphInstantiateWithFlags(struct graph **executable, const struct graph *graph)
{
    return cudaGraphInstantiate(executable, graph);
}

int cudaGraphLaunch(const struct graph *executable, void *handle)
{
    WITH_STREAM(handle);
    return noted(sim_replay(executable, stream));
}

int cudaGraphDestroy(struct graph *graph) { return noted(sim_destroy_graph(graph)); }
int cudaGraphExecDestroy(struct graph *executable) { return cudaGraphDestroy(executable); }

/* What a graph is given to keep alive is never destroyed. */
int cudaUserObjectCreate(void **object, void *data)
{
    *object = data;
    return OK;
}

STUB(cudaGraphRetainUserObject, OK)
STUB(cudaUserObjectRelease, OK)

/* The real library would be handed the graphs above, so these have to refuse. */
UNSUPPORTED(cudaGraphAddNode)
UNSUPPORTED(cudaGraphConditionalHandleCreate)
UNSUPPORTED(cudaGraphDebugDotPrint)
UNSUPPORTED(cudaGraphNodeGetDependencies)
UNSUPPORTED(cudaStreamBeginCaptureToGraph)
UNSUPPORTED(cudaStreamUpdateCaptureDependencies)
