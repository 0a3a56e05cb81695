/*
 * pool_settings.h - what identifies a pool, and the settings that apply to it. They are resolved
 * when the pool is made and after a reload, so nothing above asks where a value came from.
 */
#pragma once

#include "config/settings.h"
#include "wire/message.h"

/*
 * It is hashed and compared as bytes, so make one with the functions below. A client stays in its
 * pool, so what a reload must not change under it is part of the key.
 */
struct pool_key {
    char user[NAME_SIZE];     /* on the server */
    char database[NAME_SIZE]; /* as clients ask for it: the name of the route */
    bool replication;         /* each client of such a pool gets a backend of its own */
    bool is_forced;           /* its clients have logged in as other users */
    uint8_t mode;             /* enum pool_mode */
    bool is_balanced_session; /* so its state is tracked */
    uint8_t standby;          /* for reads: that node's number plus one; 0 for the primary */
};

/* What pool_mode stands for. */
struct pool_policy {
    /* A lease ends with the client's transaction. Otherwise it ends when the client leaves. */
    bool releases_after_transaction;
    /* Settings and prepared statements are recorded, so that they follow a client that moves. */
    bool tracks_state;
    bool forbids_transaction_blocks;
    /* A client has its backend from its login on. Otherwise its first request asks for one. */
    bool leases_at_login;
};

/* Times are microseconds, and 0 means "never". The lists belong to the process's configuration. */
struct pool_settings {
    struct pool_policy policy;
    uint64_t cluster; /* the id of its route's; or 0 */
    /* In all workers together. The last two are the most that it may grow beyond `size`. */
    uint32_t size, min_size, max_pinned, reserve_size;
    uint32_t max_database_backends, max_user_backends; /* with the other pools'; or 0 */
    int64_t reserve_timeout, query_timeout, transaction_timeout;
    int64_t max_waiting; /* or -1, if nothing but max_client_conn limits the queue */
    int64_t wait_timeout, idle_backend_timeout, backend_life_time;
    int64_t idle_client_timeout, idle_transaction_timeout;
    size_t max_prepared_statements;
    bool caches_backends, batch_reads, balances_reads;
    enum read_consistency read_consistency;
    bool is_warm_from_start; /* it needs no client to open its min_size backends */
    bool is_superseded;      /* new clients go to another pool, or nowhere */
    const struct string_list *reset_queries, *suspect_functions, *harmless_functions;
    const struct string_list *write_functions, *read_only_functions;
};

/* The pool that serves that client: with its route's forced user, if there is one. */
struct pool_key pool_key_for(const struct settings *settings, const char *user,
                             const char *database, bool replication);

/* The pool that would, were no user forced. The server's word on the client's own login is its. */
struct pool_key pool_key_as_user(const struct settings *settings, const char *user,
                                 const char *database, bool replication);

/* False once a reload has removed its route, or changed whether and which user is forced. */
bool pool_key_is_served(const struct pool_key *key, const struct route_entry *entry);

/* The most clients of that route, and of that user; 0 for no limit. */
uint32_t max_clients_of_route(const struct settings *settings, const char *database);
uint32_t max_clients_of_user(const struct settings *settings, const char *user);

/* The same in every process, and never 0. */
uint64_t pool_key_hash(const struct pool_key *key);

struct pool_settings pool_settings_resolve(const struct settings *settings,
                                           const struct pool_key *key);
