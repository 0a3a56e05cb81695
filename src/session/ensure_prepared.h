/* ensure_prepared.h - sees to it that a backend has the statement that its client is about to use.
 */
#pragma once

#include "session/prepared.h"
#include "session/tracker.h"

/* Sends the client's own Parse of a named statement, under its shared name. */
void ensure_prepared_new(struct tracker *tracker, const char *name, struct statement *statement);

/* The backend's copy, if it has one with the result that the client expects. */
struct server_statement *ensure_prepared_find(const struct session *session,
                                              const struct backend *backend,
                                              bool settings_are_known,
                                              const struct prepared *prepared);

enum readiness { STATEMENT_READY, STATEMENT_LATER, STATEMENT_REFUSED };

/* READY gives the key. After REFUSED an error is on its way to the client. */
enum readiness ensure_prepared_named(struct tracker *tracker, const struct prepared *prepared,
                                     uint64_t *key);

/* READY gives the statement, or NULL if the client has none: then the server will say so. */
enum readiness ensure_prepared_unnamed(struct tracker *tracker, bool for_describe,
                                       const struct statement **statement);

/*
 * Before a Describe, after READY. Our Parse has taken a snapshot, which the Describe would not:
 * where it can, this drops that, so that the client may still choose its isolation level.
 */
void ensure_prepared_end_group(struct tracker *tracker);

/* The client has parsed an unnamed statement, or with NULL closed it. */
static inline void ensure_prepared_note_unnamed(struct tracker *tracker,
                                                struct statement *statement)
{
    statement_assign(&tracker->preparing.group_unnamed, statement);
}

/* The client's message has been taken, so what was done for it does not count for the next. */
static inline void ensure_prepared_note_taken(struct tracker *tracker)
{
    tracker->preparing.is_again = false;
}
