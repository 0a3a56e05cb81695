/*
 * own_queries.h - what droverd itself sends during a lease: the client's settings before its first
 * request, and the questions and repairs that a request calls for before its ReadyForQuery.
 */
#pragma once

#include "relay/lease.h"

/* For a lease that is still unused. Called again after each replay that the client waited for. */
void lease_prepare_backend(struct lease *lease);

/* The client's first message is about to be sent: what must come before it goes in the same write.
 */
void lease_send_prologue(struct lease *lease);

/*
 * After a prologue that has failed, the transaction is aborted and nothing runs. So a statement
 * that would end it waits until the prologue is known to have succeeded. `scan` is NULL if it is
 * unknown.
 */
static inline bool lease_must_await_prologue(struct lease *lease, const struct sql_result *scan)
{
    struct backend *backend = lease->tracker.backend;
    return (!scan || scan->ends_block) && pending_may_outrun_prologue(&backend->pending) &&
           !backend_await(backend);
}

/* The client has nothing more to send: the questions that its request raises go along with it. */
void lease_ask_ahead(struct lease *lease);

typedef void own_query(struct tracker *tracker);

/* What must run before the client hears ReadyForQuery; NULL if nothing is due. */
own_query *lease_next_own_query(struct tracker *tracker);

/* Starts a check of the catalog, or waits a little for whoever is reading it. */
void lease_check_catalog(struct tracker *tracker);
