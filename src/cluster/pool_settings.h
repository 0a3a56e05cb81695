/*
 * pool_settings.h - what identifies a pool, and the settings that apply to it. They are resolved
 * when the pool is made and after a reload, so nothing above asks where a value came from.
 */
#pragma once

#include "config/settings.h"
#include "wire/message.h"

/* It is hashed and compared as bytes, so make one with pool_key_of(). */
struct pool_key {
    char user[NAME_SIZE], database[NAME_SIZE];
    bool replication; /* each client of such a pool gets a backend of its own */
};

/* What pool_mode stands for. */
struct pool_policy {
    /* A lease ends with the client's transaction. Otherwise it ends when the client leaves. */
    bool releases_after_transaction;
    /* Settings and prepared statements are recorded, so that they follow a client that moves. */
    bool tracks_state;
};

/* Times are microseconds, and 0 means "never". The lists belong to the process's configuration. */
struct pool_settings {
    struct pool_policy policy;
    uint32_t size, min_size; /* in all workers together */
    int64_t max_waiting;     /* or -1, if nothing but max_client_conn limits the queue */
    int64_t wait_timeout, idle_backend_timeout, backend_life_time;
    int64_t idle_client_timeout, idle_transaction_timeout;
    size_t max_prepared_statements;
    bool caches_backends, batch_reads;
    const struct string_list *reset_queries, *suspect_functions, *harmless_functions;
};

struct pool_key pool_key_of(const char *user, const char *database, bool replication);

/* The same in every process, and never 0. */
uint64_t pool_key_hash(const struct pool_key *key);

struct pool_settings pool_settings_resolve(const struct settings *settings,
                                           const struct pool_key *key);
