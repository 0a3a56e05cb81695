/*
 * lease.h - one client's use of a backend: begins it, takes the replies, and releases the backend.
 *
 * A lease is its state (lease_state.h), the backend's position in the protocol (pending.h) and what
 * is being tracked of the session (tracker.h). The pool's policy says when it ends: when the client
 * leaves, or as soon as it is outside a transaction and nothing pins it.
 */
#pragma once

#include "relay/begin_retry.h"
#include "relay/client.h"
#include "relay/lease_state.h"
#include "session/tracker.h"

struct lease {
    enum lease_state state; /* changed by lease_step() alone */
    struct client *client;
    struct tracker tracker;
    struct statement_run run; /* its fingerprint is set only if the statement could be batched */
    /* For extended.c: portals whose Execute must be answered before more is sent, as for COPY. */
    struct blocking_portals {
        uint64_t latest; /* the hash of its name */
        bool any, several;
    } blocking;
    int64_t request_at; /* of the request that the next ReadyForQuery will end; or 0 */
    /* For suitability.c. */
    struct fitting {
        struct atom *begin;    /* its text, if that is all that the transaction has run */
        int64_t checked_since; /* a check of the catalog was made for this Query or group; or 0 */
        bool has_fixed_temp_buffers;
        bool is_past_begin;    /* it has had a request other than its first BEGIN */
        bool has_unknown_past; /* it began in another process, or was not judged at first */
        bool is_stuck;         /* its state is not tracked, and has been found to pin it */
    } fitting;
    bool has_prologue;  /* it has been sent, or found to be empty */
    int64_t kept_until; /* after a transaction that has drawn from a sequence; or 0 */
    int64_t first_kept_at;
    struct lease *next_spare;
    struct begin_retry retry;
};

/* The backend has just been granted. */
void lease_begin(struct client *client, struct backend *backend);

static inline void lease_step(struct lease *lease, enum lease_event event)
{
    enum lease_state next = lease_next_state(lease->state, event);
    assert(next != LEASE_STATES);
    if (next != LEASE_STATES)
        lease->state = next;
}

/* A statement is about to run. Only one that is alone in its lease shows if it suits a batch. */
static inline void lease_note_statement(struct lease *lease, const struct sql_result *scan)
{
    bool counts = !lease->tracker.changes.has_run && scan->flags & SQL_BATCHABLE;
    lease->run.fingerprint = counts ? scan->fingerprint : 0;
}

/* A Query or a Sync has been sent. */
static inline void lease_note_sync(struct lease *lease)
{
    lease->fitting.checked_since = 0;
    if (tracker_note_sync(&lease->tracker))
        lease_step(lease, LEASE_HOLD_REQUESTS);
}

/* The client has logged in on its backend, and keeps it. */
void lease_keep_after_login(struct lease *lease);

/* Both have come from another process, between transactions. False if memory ran out. */
bool lease_resume(struct client *client, struct backend *backend);

/* Parts the client from its backend, which the caller must now release, clean or close. */
struct backend *lease_end(struct lease *lease);

/* The client is leaving: its backend is reset or closed, or released as it is if it is unused. */
void lease_abandon(struct lease *lease);

void lease_free_spares(struct relay *relay);
