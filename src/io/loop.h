/*
 * loop.h - what happens at the end of each turn of the event loop, once all ready sockets have
 * been read: held-back input is offered again, output is written, and dead objects are freed.
 * Putting these off keeps handlers from calling each other, and gathers a turn's writes.
 */
#pragma once

#include "base/buffer.h"
#include "base/list.h"

#include <event2/event.h>
#include <stdlib.h>

/* The most that one read takes, and the room before it for what the last one left over. */
enum { LOOP_SCRATCH_SIZE = 64 * 1024, LOOP_HEADROOM = 16 * 1024 };

struct loop {
    struct event_base *base;
    struct event *turn_end; /* NULL if the host calls loop_end_turn() after each turn */
    bool turn_end_due;
    uint32_t turn;              /* counts the turns that had an end */
    struct list resumed, dirty; /* of streams */
    struct ring *ring;          /* may be NULL */
    struct buffer graveyard;    /* of what is to be freed */
    uint8_t *scratch;           /* every read lands here first, so a quiet socket holds no buffer */
};

bool loop_init(struct loop *loop, struct event_base *base);
void loop_destroy(struct loop *loop);

static inline void loop_schedule_turn_end(struct loop *loop)
{
    if (!loop->turn_end_due) {
        loop->turn_end_due = true;
        if (loop->turn_end)
            event_active(loop->turn_end, 0, 0);
    }
}

/* Does that work at once; for a caller that is about to leave the loop. */
void loop_end_turn(struct loop *loop);

/* Frees `object` at the end of the turn: callers up the stack may still look at it. */
void loop_bury(struct loop *loop, void *object);

/* The same, but it is left in *spare if that is empty, so that the next one needs no allocation. */
void loop_bury_as_spare(struct loop *loop, void *object, void **spare);

/* That spare, or else new memory; in either case not initialized. */
static inline void *loop_take_spare(void **spare, size_t size)
{
    void *object = *spare ? *spare : malloc(size);
    *spare = NULL;
    return object;
}

/* As event_new(), but it uses one that was dropped, if there is one. */
struct event *loop_new_event(struct loop *loop, int fd, short what, event_callback_fn fire,
                             void *context);

/* (Re)starts a timer, creating it if *timer is NULL. False if memory ran out. */
bool loop_set_timer(struct loop *loop, struct event **timer, int64_t delay_us,
                    event_callback_fn fire, void *context);

/* Frees an event or timer, if there is one, and forgets it. */
void loop_drop_event(struct event **event);
