#include "cluster/pool_settings.h"

#include "base/hash.h"

#include <stdio.h>
#include <sys/param.h>

struct pool_key pool_key_of(const char *user, const char *database, bool replication)
{
    struct pool_key key = { .replication = replication };
    name_copy(key.user, user);
    name_copy(key.database, database);
    return key;
}

uint64_t pool_key_hash(const struct pool_key *key)
{
    return hash_bytes(span_of(key, sizeof *key)) | 1;
}

static bool is_prewarmed(const struct settings *settings, const struct pool_key *key)
{
    char name[2 * NAME_SIZE];
    (void)snprintf(name, sizeof name, "%s/%s", key->user, key->database);
    return string_list_has(&settings->prewarm, name);
}

struct pool_settings pool_settings_resolve(const struct settings *settings,
                                           const struct pool_key *key)
{
    bool by_transaction = settings->pool_mode == POOL_MODE_TRANSACTION;
    /* A cached connection to a template would make CREATE DATABASE fail. */
    bool is_template = !strcmp(key->database, "template0") || !strcmp(key->database, "template1");
    int min_size = MIN(settings->min_pool_size, settings->pool_size);
    return (struct pool_settings){
        .policy = { .releases_after_transaction = by_transaction, .tracks_state = by_transaction },
        .size = (uint32_t)settings->pool_size,
        .min_size = min_size ? (uint32_t)min_size : is_prewarmed(settings, key),
        .max_waiting = settings->max_waiting_clients < settings->max_client_conn
                           ? settings->max_waiting_clients
                           : -1,
        .wait_timeout = settings->pool_wait_timeout,
        .idle_backend_timeout = settings->connection_life_time,
        .backend_life_time = settings->backend_life_time,
        .idle_client_timeout = settings->client_idle_limit,
        .idle_transaction_timeout = settings->client_idle_in_transaction_limit,
        .max_prepared_statements = (size_t)settings->max_prepared_statements,
        .caches_backends = settings->connection_cache && !is_template,
        .batch_reads = settings->batch_reads && by_transaction,
        .reset_queries = &settings->reset_query_list,
        .suspect_functions = &settings->suspect_functions,
        .harmless_functions = &settings->harmless_functions,
    };
}
