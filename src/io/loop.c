#include "io/loop.h"

#include "base/clock.h"
#include "io/ring.h"
#include "io/stream.h"

enum { MAX_SPARE_EVENTS = 8 };

struct grave {
    void *object, **spare;
};

static struct event *spare_events[MAX_SPARE_EVENTS];
static size_t spare_event_count;

static void empty_graveyard(struct loop *loop)
{
    struct span graves = buffer_span(&loop->graveyard);
    for (size_t at = 0; at < graves.size; at += sizeof(struct grave)) {
        struct grave grave;
        memcpy(&grave, graves.data + at, sizeof grave);
        if (KEEPS_SPARES && grave.spare && !*grave.spare)
            *grave.spare = grave.object;
        else
            free(grave.object);
    }
    buffer_free(&loop->graveyard);
}

void loop_end_turn(struct loop *loop)
{
    loop->turn_end_due = true;
    while (!list_empty(&loop->resumed) || !list_empty(&loop->dirty)) {
        for (struct list *link; (link = list_pop_front(&loop->resumed));)
            stream_offer_input(container_of(link, struct stream, resumed_link));
        if (loop->ring)
            ring_write(loop->ring, &loop->dirty);
        for (struct list *link; (link = list_pop_front(&loop->dirty));)
            stream_flush(container_of(link, struct stream, dirty_link));
    }
    empty_graveyard(loop);
    loop->turn_end_due = false;
    loop->turn++;
}

static void on_turn_end(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    loop_end_turn(context);
}

bool loop_init(struct loop *loop, struct event_base *base)
{
    *loop = (struct loop){ .base = base };
    list_init(&loop->resumed);
    list_init(&loop->dirty);
    loop->turn_end = event_new(base, -1, 0, on_turn_end, loop);
    loop->scratch = malloc(LOOP_HEADROOM + LOOP_SCRATCH_SIZE);
    return loop->turn_end && loop->scratch;
}

void loop_destroy(struct loop *loop)
{
    empty_graveyard(loop);
    loop_drop_event(&loop->turn_end);
    ring_free(loop->ring);
    free(loop->scratch);
}

void loop_bury_as_spare(struct loop *loop, void *object, void **spare)
{
    buffer_append(&loop->graveyard, &(struct grave){ object, spare }, sizeof(struct grave));
    loop_schedule_turn_end(loop);
}

void loop_bury(struct loop *loop, void *object)
{
    loop_bury_as_spare(loop, object, NULL);
}

struct event *loop_new_event(struct loop *loop, int fd, short what, event_callback_fn fire,
                             void *context)
{
    if (!spare_event_count)
        return event_new(loop->base, fd, what, fire, context);
    struct event *event = spare_events[--spare_event_count];
    event_assign(event, loop->base, fd, what, fire, context);
    return event;
}

bool loop_set_timer(struct loop *loop, struct event **timer, int64_t delay_us,
                    event_callback_fn fire, void *context)
{
    if (!*timer)
        *timer = loop_new_event(loop, -1, 0, fire, context);
    struct timeval delay = timeval_from_us(delay_us > 0 ? delay_us : 0);
    return *timer && evtimer_add(*timer, &delay) == 0;
}

void loop_drop_event(struct event **event)
{
    if (!*event)
        return;
    if (KEEPS_SPARES && spare_event_count < MAX_SPARE_EVENTS) {
        event_del(*event);
        spare_events[spare_event_count++] = *event;
    } else {
        event_free(*event);
    }
    *event = NULL;
}
