/* Stream capture: which streams feed a graph, and the calls that are forbidden meanwhile. */
#include "sim.h"

#include <stdlib.h>

struct capture {
    struct capture *next;
    uint64_t id;
    enum capture_mode mode;
    pthread_t thread;
    bool invalidated;
    struct graph *graph;
    int member_count;
    struct stream *members[MAX_MEMBERS]; /* the first began the capture; NULL once destroyed */
    unsigned issued[MAX_MEMBERS];        /* how many operations each has added */
};

static struct capture *captures; /* those under way */
static pthread_mutex_t captures_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread enum capture_mode thread_mode;

static void unlock_captures(const int *unused) { pthread_mutex_unlock(&captures_lock); }

/* Holds the lock until the function returns. */
#define LOCKED __attribute__((cleanup(unlock_captures))) const int locked_ = pthread_mutex_lock(&captures_lock)
#define EACH_CAPTURE(name) for (struct capture *name = captures; name; name = name->next)

static bool none_under_way(void) { return !__atomic_load_n(&captures, __ATOMIC_ACQUIRE); }
static bool is_legacy(const struct stream *stream) { return stream == &stream->device->default_stream; }

static int invalidate(struct capture *capture, int status)
{
    capture->invalidated = true;
    return status;
}

static struct capture *capture_of(const struct position *position)
{
    EACH_CAPTURE(capture)
        if (capture->id == position->capture)
            return capture;
    return NULL;
}

static int place_of(const struct capture *capture, const struct stream *stream)
{
    int place = 0;
    while (capture->members[place] != stream)
        place++;
    return place;
}

static bool involves(const struct capture *capture, const struct device *device, bool only_blocking)
{
    for (int place = 0; place < capture->member_count; place++) {
        const struct stream *member = capture->members[place];
        if (member && member->device == device && (member->blocking || !only_blocking))
            return true;
    }
    return false;
}

/* The legacy stream stands for every blocking stream of its device. */
static int check_legacy(const struct stream *stream)
{
    int status = OK;
    EACH_CAPTURE(capture)
        if (is_legacy(stream) && involves(capture, stream->device, true))
            status = invalidate(capture, CAPTURE_IMPLICIT);
    return status;
}

/* The capture that an operation on the stream goes into, or NULL if it is to run. */
static int destination(const struct stream *stream, struct capture **capture)
{
    *capture = capture_of(&stream->position);
    return *capture && (*capture)->invalidated ? CAPTURE_INVALIDATED : check_legacy(stream);
}

/* Beginning and ending */

int sim_exchange_capture_mode(enum capture_mode *mode)
{
    enum capture_mode wanted = *mode;
    if (wanted > RELAXED)
        return INVALID_VALUE;
    *mode = thread_mode;
    thread_mode = wanted;
    return OK;
}

int sim_begin_capture(struct stream *stream, enum capture_mode mode)
{
    static uint64_t last_id;
    LOCKED;
    if (mode > RELAXED)
        return INVALID_VALUE;
    if (is_legacy(stream))
        return CAPTURE_UNSUPPORTED;
    if (stream->position.capture)
        return ILLEGAL_STATE;
    struct capture *capture = malloc(sizeof *capture);
    *capture = (struct capture){captures, ++last_id, mode, pthread_self(), false, sim_new_graph(), 1, {stream}};
    stream->position = (struct position){capture->id};
    __atomic_store_n(&captures, capture, __ATOMIC_RELEASE);
    return OK;
}

/* Returns the graph, or NULL if the capture was invalidated. */
static struct graph *close_capture(struct capture *capture)
{
    struct capture **link = &captures;
    while (*link != capture)
        link = &(*link)->next;
    __atomic_store_n(link, capture->next, __ATOMIC_RELEASE);
    for (int place = 0; place < capture->member_count; place++)
        if (capture->members[place])
            capture->members[place]->position.capture = 0;
    struct graph *graph = capture->invalidated ? NULL : capture->graph;
    if (!graph)
        sim_destroy_graph(capture->graph);
    free(capture);
    return graph;
}

int sim_end_capture(struct stream *stream, struct graph **graph)
{
    LOCKED;
    *graph = NULL;
    struct capture *capture = capture_of(&stream->position);
    if (!capture)
        return ILLEGAL_STATE;
    if (stream != capture->members[0])
        return invalidate(capture, CAPTURE_UNMATCHED);
    int status = capture->invalidated ? CAPTURE_INVALIDATED : OK;
    if (capture->mode != RELAXED && !pthread_equal(capture->thread, pthread_self()))
        status = invalidate(capture, CAPTURE_WRONG_THREAD);
    for (int place = 0; place < capture->member_count && !status; place++)
        if (stream->position.after[place] < capture->issued[place])
            status = invalidate(capture, CAPTURE_UNJOINED);
    *graph = close_capture(capture);
    return status;
}

void sim_leave_capture(struct stream *stream)
{
    if (none_under_way())
        return;
    LOCKED;
    struct capture *capture = capture_of(&stream->position);
    if (capture && stream == capture->members[0]) {
        capture->invalidated = true;
        close_capture(capture);
    } else if (capture) {
        capture->members[place_of(capture, stream)] = NULL;
    }
}

int sim_capture_info(void *handle, enum capture_status *status, uint64_t *id, struct graph **graph)
{
    *status = NOT_CAPTURING;
    TRY(sim_init());
    if (none_under_way()) /* so that asking makes no context */
        return OK;
    struct stream *stream;
    TRY(sim_stream(handle, &stream));
    LOCKED;
    EACH_CAPTURE(capture)
        if (is_legacy(stream) && involves(capture, stream->device, true))
            return CAPTURE_IMPLICIT;
    const struct capture *capture = capture_of(&stream->position);
    if (!capture)
        return OK;
    *status = capture->invalidated ? INVALIDATED : CAPTURING;
    if (id)
        *id = capture->id;
    if (graph)
        *graph = capture->graph;
    return OK;
}

/* What goes into the graph */

int sim_capture(struct stream *stream, const struct operation *operation, bool *captured)
{
    *captured = false;
    if (none_under_way())
        return OK;
    LOCKED;
    struct capture *capture;
    TRY(destination(stream, &capture));
    if (capture) {
        int place = place_of(capture, stream);
        stream->position.after[place] = ++capture->issued[place];
        sim_add_to_graph(capture->graph, operation);
        *captured = true;
    }
    return OK;
}

void sim_capture_reuse(void *block, size_t size)
{
    if (none_under_way())
        return;
    LOCKED;
    EACH_CAPTURE(capture)
        sim_clear_in_graph(capture->graph, block, size);
}

int sim_capture_record(struct event *event, struct stream *stream)
{
    if (none_under_way()) {
        event->position.capture = 0;
        return OK;
    }
    LOCKED;
    struct capture *capture;
    TRY(destination(stream, &capture));
    event->position = stream->position;
    return OK;
}

static int join(struct capture *capture, struct stream *stream)
{
    if (is_legacy(stream))
        return invalidate(capture, CAPTURE_IMPLICIT);
    if (capture->member_count == MAX_MEMBERS)
        return invalidate(capture, NOT_SUPPORTED);
    capture->members[capture->member_count++] = stream;
    stream->position = (struct position){capture->id};
    return OK;
}

int sim_capture_wait(struct stream *stream, const struct event *event, bool *captured)
{
    *captured = false;
    if (none_under_way())
        return OK;
    LOCKED;
    struct capture *own, *awaited = capture_of(&event->position);
    TRY(destination(stream, &own));
    *captured = own || awaited;
    if (!awaited)
        return own && event->done_at ? invalidate(own, CAPTURE_ISOLATION) : OK;
    if (awaited->invalidated)
        return CAPTURE_INVALIDATED;
    if (own && own != awaited)
        return invalidate(own, invalidate(awaited, CAPTURE_MERGE));
    if (!own)
        TRY(join(awaited, stream));
    for (int place = 0; place < awaited->member_count; place++)
        stream->position.after[place] = MAX(stream->position.after[place], event->position.after[place]);
    return OK;
}

/* What is forbidden */

int sim_check_unsafe_call(void)
{
    if (none_under_way() || thread_mode == RELAXED)
        return OK;
    LOCKED;
    int status = OK;
    EACH_CAPTURE(capture) {
        bool own = pthread_equal(capture->thread, pthread_self());
        if (own ? capture->mode != RELAXED : capture->mode == GLOBAL && thread_mode == GLOBAL)
            status = invalidate(capture, CAPTURE_UNSUPPORTED);
    }
    return status;
}

int sim_check_stream(const struct stream *stream)
{
    if (none_under_way())
        return OK;
    LOCKED;
    struct capture *capture;
    TRY(destination(stream, &capture));
    return capture ? invalidate(capture, CAPTURE_UNSUPPORTED) : OK;
}

int sim_check_event(const struct event *event)
{
    if (!event->position.capture)
        return OK;
    LOCKED;
    struct capture *capture = capture_of(&event->position);
    return capture ? invalidate(capture, CAPTURED_EVENT) : INVALID_VALUE;
}

int sim_check_device(const struct device *device)
{
    if (none_under_way())
        return OK;
    LOCKED;
    int status = OK;
    EACH_CAPTURE(capture)
        if (involves(capture, device, false))
            status = invalidate(capture, CAPTURE_UNSUPPORTED);
    return status;
}
