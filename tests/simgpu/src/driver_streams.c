/* The driver API's streams, stream capture and graphs. Its handles are also the runtime's. */
#include "sim.h"

#define WITH_STREAM(handle) \
    struct stream *stream; \
    TRY(sim_stream(handle, &stream))

int cuStreamCreate(struct stream **stream, unsigned flags) { return sim_create_stream(stream, flags, 0); }
int cuStreamDestroy_v2(struct stream *stream) { return stream ? sim_destroy_stream(stream) : INVALID_HANDLE; }

int cuStreamQuery(void *handle)
{
    WITH_STREAM(handle);
    return sim_stream_done(stream, false);
}

int cuStreamSynchronize(void *handle)
{
    WITH_STREAM(handle);
    return sim_stream_done(stream, true);
}

int cuThreadExchangeStreamCaptureMode(enum capture_mode *mode) { return sim_exchange_capture_mode(mode); }

int cuStreamBeginCapture_v2(void *handle, enum capture_mode mode)
{
    WITH_STREAM(handle);
    return sim_begin_capture(stream, mode);
}

int cuStreamEndCapture(void *handle, struct graph **graph)
{
    WITH_STREAM(handle);
    return sim_end_capture(stream, graph);
}

int cuStreamIsCapturing(void *handle, enum capture_status *status)
{
    return sim_capture_info(handle, status, NULL, NULL);
}

int cuGraphInstantiateWithFlags(struct graph **executable, const struct graph *graph)
{
    return sim_instantiate(executable, graph);
}

int cuGraphLaunch(const struct graph *executable, void *handle)
{
    WITH_STREAM(handle);
    return sim_replay(executable, stream);
}

int cuGraphDestroy(struct graph *graph) { return sim_destroy_graph(graph); }
int cuGraphExecDestroy(struct graph *executable) { return sim_destroy_graph(executable); }
