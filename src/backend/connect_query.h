/*
 * connect_query.h - runs a route's connect_query on a new connection. Bytes in, bytes out.
 *
 * What it sets would be gone after the first RESET or DISCARD ALL, for whichever client came next.
 * So the first connection only learns which settings it makes, and from then on each one logs in
 * with those as its defaults. If that cannot be done, as for SET SESSION AUTHORIZATION, the query
 * counts as a login trigger: each client gets a backend of its own.
 */
#pragma once

#include "ipc/shared.h"

/* Zeroed, it has nothing to run. */
struct connect_query {
    const char *text;
    struct cache *cache;
    struct cache_key key;
    bool is_learned, has_just_learned;
    bool needs_own_backend;
    struct buffer defaults; /* pairs */
    struct buffer before, after;
    uint8_t step;
    char error[256]; /* of the query itself, for the log */
};

enum connect_query_outcome { CONNECT_QUERY_RUNS, CONNECT_QUERY_DONE, CONNECT_QUERY_LOG_IN_AGAIN };

/* Recalls what has been learned for that target and user. It borrows `text`, which may be "". */
void connect_query_prepare(struct connect_query *query, struct shared *shared, const char *text,
                           uint64_t target, const char *user);

void connect_query_begin(struct connect_query *query, struct buffer *out);
enum connect_query_outcome connect_query_take_reply(struct connect_query *query,
                                                    const struct message *reply,
                                                    struct buffer *out);

/* The server has refused a login. True if the defaults were the cause, and have been given up. */
bool connect_query_give_up_defaults(struct connect_query *query);

void connect_query_free(struct connect_query *query);
