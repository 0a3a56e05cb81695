/*
 * pacer.h - a timer for pauses of less than a millisecond, which the event loop's own would round
 * up to several.
 */
#pragma once

#include "io/loop.h"

/* All zero is none. */
struct pacer {
    struct event *event;
    int64_t due_at; /* or 0 */
    void (*fire)(struct pacer *pacer);
};

/* False on failure. Close it in either case. */
bool pacer_open(struct pacer *pacer, struct loop *loop, void (*fire)(struct pacer *pacer));
void pacer_close(struct pacer *pacer);

/* Fires once, at that time or at an earlier one that has been asked for. */
void pacer_fire_by(struct pacer *pacer, int64_t when);
