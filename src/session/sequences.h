/*
 * sequences.h - keeps lastval() and currval() from giving a number that another client drew.
 * Discarding between all clients would cost every transaction a statement, and waste the values
 * that backends have cached. So a pool does it only once one of its clients has named either
 * function, and the leases that had begun by then are checked statement by statement.
 *
 * A client that draws a number outside a transaction, and reads it with its next request, must find
 * the same backend. So such a pool keeps a backend for a moment after a draw. A new pool does both
 * for its first draws, to find out whether it is one.
 */
#pragma once

#include "session/tracker.h"

/* Whether the backend may have another client's values, and this one's too. */
static inline bool sequences_are_mixed(const struct tracker *tracker)
{
    return tracker->backend->state.sequences_are_stale && tracker->changes.wrote &&
           tracker_tracks_state(tracker);
}

/* Makes the backend forget all values, unless they are this client's or it may have drawn one. */
void sequences_discard_stale(struct tracker *tracker);

/* Appends to a lease's prologue the statement that does so, if the pool has come to need it. */
void sequences_list_on_arrival(struct backend *backend, struct buffer *statements);

/* The same for a member of a batch. */
void sequences_discard_on_arrival(struct backend *backend);

/* Ahead of a statement that may draw a number. */
void sequences_prepare_draw(struct tracker *tracker);

/* After a transaction that may have drawn one: for how long its backend is kept. */
int64_t sequences_time_to_keep(struct tracker *tracker);

static inline bool sequences_need_check(const struct tracker *tracker, uint32_t scan_flags)
{
    return scan_flags & SQL_LASTVAL && tracker->backend->state.sequences_are_stale &&
           tracker_tracks_state(tracker);
}

/* Ahead of a statement that names either function. `bind` is its Bind, or NULL if it is a Query. */
void sequences_check(struct tracker *tracker, const struct sql_result *scan,
                     const struct message *bind);

/* After a transaction that was checked: a client that stays on its backend needs no more checks. */
void sequences_end_checks(struct tracker *tracker);
