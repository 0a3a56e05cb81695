#include "backend/linger.h"

#include <stdlib.h>

/* After this long it makes way for clients that wait. */
#define REVIEW_US (2 * US_PER_S)
enum { MAX_LINGERERS = 256 };

struct lingerer {
    struct stream stream;
    struct process *process;
    int64_t deadline;
    struct event *timer;
    struct list link;
};

static struct lingerer *lingerer_of(struct stream *stream)
{
    return container_of(stream, struct lingerer, stream);
}

static void let_go(struct lingerer *lingerer)
{
    stream_close(&lingerer->stream);
    loop_drop_event(&lingerer->timer);
    list_remove(&lingerer->link);
    loop_bury(&lingerer->process->loop, lingerer);
    process_release(lingerer->process);
}

/* With no input to come, nothing can make the kernel drop what it has been given. */
static void on_drained(struct stream *stream)
{
    if (stream->at_end && buffer_size(&stream->out) == 0)
        let_go(lingerer_of(stream));
}

static void on_ended(struct stream *stream, const char *error)
{
    if (error)
        let_go(lingerer_of(stream));
    else
        on_drained(stream);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct lingerer *lingerer = context;
    struct process *process = lingerer->process;
    if (clock_now_us() >= lingerer->deadline || process->expiring ||
        !stream_has_unsent(&lingerer->stream) || process_is_crowded(process) ||
        !loop_set_timer(&process->loop, &lingerer->timer, REVIEW_US, on_timer, lingerer))
        let_go(lingerer);
}

static bool has_room(const struct process *process)
{
    size_t count = 0;
    list_for_each (link, &process->lingerers)
        count++;
    return count < MAX_LINGERERS;
}

void linger_if_needed(struct process *process, struct stream *stream)
{
    static const struct stream_handler handler = { .input = stream_discard,
                                                   .ended = on_ended,
                                                   .drained = on_drained };
    struct lingerer *lingerer =
        stream_has_unsent(stream) && has_room(process) ? calloc(1, sizeof *lingerer) : NULL;
    if (!lingerer)
        return;
    lingerer->process = process;
    lingerer->deadline = clock_now_us() + LINGER_US;
    stream_init(&lingerer->stream, &process->loop, &handler);
    list_push_back(&process->lingerers, &lingerer->link);
    process_hold(process);
    if (stream_move(&lingerer->stream, stream) &&
        loop_set_timer(&process->loop, &lingerer->timer, REVIEW_US, on_timer, lingerer))
        stream_finish(&lingerer->stream);
    else
        let_go(lingerer);
}

void linger_close_all(struct process *process)
{
    list_for_each (link, &process->lingerers)
        let_go(container_of(link, struct lingerer, link));
}
