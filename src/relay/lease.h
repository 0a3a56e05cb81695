/*
 * lease.h - one client's use of a backend: begins it, takes the replies, and releases the backend.
 *
 * A lease is its state (lease_state.h), the backend's position in the protocol (pending.h) and what
 * is being tracked of the session (tracker.h). The pool's policy says when it ends: when the client
 * leaves, or as soon as it is outside a transaction and nothing pins it.
 */
#pragma once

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
    struct lease *next_spare;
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

/* A statement is about to run. Only one that is alone in its lease shows whether it suits a batch.
 */
static inline void lease_note_statement(struct lease *lease, const struct sql_result *scan)
{
    bool counts = !lease->tracker.changes.has_run && scan->flags & SQL_BATCHABLE;
    lease->run.fingerprint = counts ? scan->fingerprint : 0;
}

/* The client has logged in on its backend, and keeps it. */
void lease_keep_after_login(struct lease *lease);

/* Parts the client from its backend, which the caller must now release, clean or close. */
struct backend *lease_end(struct lease *lease);

/* The client is leaving: its backend is reset or closed. */
void lease_abandon(struct lease *lease);

void lease_free_spares(struct relay *relay);
