/*
 * growth.h - decides when waiting has gone on for long enough to be worth a login.
 * Pure: times and counts are arguments. Pressure builds while anybody waits, and leaks away more
 * slowly while nobody does. A hiccup adds one backend at most; a queue that never empties doubles
 * the number added each time, and quickly if no backend comes free at all.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct growth {
    int64_t pressure;   /* microseconds, as of `changed_at` */
    int64_t changed_at; /* when the queue last filled or emptied, or the pool grew */
    int64_t opened_at;
    uint32_t step; /* how many were added last, if the queue has not been empty since */
    bool waiting;
};

struct pool_totals {
    uint32_t open, opening, waiting; /* in all workers */
    uint32_t spare;                  /* of the open ones: idle, or on their way to a waiter */
    int64_t last_release;
};

void growth_note_change(struct growth *growth, bool waiting, int64_t now);

static inline void growth_note_queue(struct growth *growth, bool waiting, int64_t now)
{
    if (growth->waiting != waiting)
        growth_note_change(growth, waiting, now);
}

/* An attempt to open a backend has ended. */
void growth_note_opened(struct growth *growth, int64_t now);

/* How many backends to open now. */
uint32_t growth_decide(struct growth *growth, const struct pool_totals *totals, int64_t now);
