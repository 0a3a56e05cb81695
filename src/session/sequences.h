/*
 * sequences.h - keeps lastval() and currval() from giving a number that another client drew.
 * Discarding between all clients would cost every transaction a statement, and waste the values
 * that backends have cached. So a pool does it only once one of its clients has named either
 * function, and the leases that had begun by then are checked statement by statement.
 */
#pragma once

#include "session/tracker.h"

/* Makes the backend forget all values, unless they are this client's or it may have drawn one. */
void sequences_discard_stale(struct tracker *tracker);

/* The same at the start of a lease, if the pool has come to need it. */
void sequences_discard_on_arrival(struct backend *backend);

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
