/* traffic.h - counts what clients send and get, in their pool's record, for SHOW STATS. */
#pragma once

#include "relay/client.h"
#include "session/prepared.h"

/* The client is in a pool. */
static inline void traffic_add(const struct client *client, enum traffic kind, uint64_t amount)
{
    shared_add(client->pool->owner.record->traffic[kind], amount);
}

/* The client has been sent a ReadyForQuery, that long after its request. */
static inline void traffic_note_query(const struct client *client, int64_t us)
{
    enum { READY_FOR_QUERY_SIZE = 6 };
    traffic_add(client, TRAFFIC_QUERIES, 1);
    traffic_add(client, TRAFFIC_QUERY_US, (uint64_t)us);
    traffic_add(client, TRAFFIC_BYTES_SENT, READY_FOR_QUERY_SIZE);
    shared_set(client->record->statements, HASH_COUNT(client->session.prepared));
    if (client->backend)
        shared_set(client->backend->record->statements,
                   (uint32_t)client->backend->statements.count);
}
