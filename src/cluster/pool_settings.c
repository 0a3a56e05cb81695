#include "cluster/pool_settings.h"

#include "base/hash.h"

#include <stdio.h>
#include <sys/param.h>

static struct pool_overrides overrides_of_route(const struct settings *settings, const char *name)
{
    const struct route_entry *entry = settings_find_route(settings, name);
    return entry ? entry->overrides : routes_no_overrides();
}

static struct pool_overrides overrides_of_user(const struct settings *settings, const char *name)
{
    const struct user_entry *entry = settings_find_user(settings, name);
    return entry ? entry->overrides : routes_no_overrides();
}

static int64_t first_set(int64_t value, int64_t otherwise)
{
    return value != NOT_SET ? value : otherwise;
}

/* With `user` and `route` in scope: the user's value, or the route's, or the global one. */
#define RESOLVE(field) first_set(user.field, first_set(route.field, settings->field))

/* A cached connection to a template would make CREATE DATABASE fail. */
static bool is_template(const struct route_entry *entry, const char *database)
{
    const char *dbname = route_entry_dbname(entry, database);
    return !strcmp(dbname, "template0") || !strcmp(dbname, "template1");
}

static bool is_balanced(const struct settings *settings, const struct pool_key *key)
{
    const struct route_entry *entry = settings_find_route(settings, key->database);
    struct pool_overrides user = overrides_of_user(settings, key->user),
                          route = overrides_of_route(settings, key->database);
    return RESOLVE(load_balance_mode) && entry && cluster_has_standbys(settings, entry->cluster) &&
           !key->replication && !is_template(entry, key->database);
}

struct pool_key pool_key_as_user(const struct settings *settings, const char *user_name,
                                 const char *database, bool replication)
{
    struct pool_overrides user = overrides_of_user(settings, user_name),
                          route = overrides_of_route(settings, database);
    struct pool_key key = { .replication = replication, .mode = (uint8_t)RESOLVE(pool_mode) };
    name_copy(key.user, user_name);
    name_copy(key.database, database);
    key.is_balanced_session = key.mode == POOL_MODE_SESSION && is_balanced(settings, &key);
    return key;
}

struct pool_key pool_key_for(const struct settings *settings, const char *user,
                             const char *database, bool replication)
{
    const struct route_entry *entry = settings_find_route(settings, database);
    bool is_forced = entry && *entry->user;
    struct pool_key key =
        pool_key_as_user(settings, is_forced ? entry->user : user, database, replication);
    key.is_forced = is_forced;
    return key;
}

bool pool_key_is_served(const struct pool_key *key, const struct route_entry *entry)
{
    return entry && strncmp(entry->user, key->is_forced ? key->user : "", NAME_SIZE - 1) == 0;
}

uint32_t max_clients_of_route(const struct settings *settings, const char *database)
{
    return (uint32_t)first_set(overrides_of_route(settings, database).max_client_connections,
                               settings->max_db_client_connections);
}

uint32_t max_clients_of_user(const struct settings *settings, const char *user)
{
    return (uint32_t)first_set(overrides_of_user(settings, user).max_client_connections,
                               settings->max_user_client_connections);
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
    const struct route_entry *entry = settings_find_route(settings, key->database);
    struct pool_overrides user = overrides_of_user(settings, key->user),
                          route = overrides_of_route(settings, key->database);
    /* A standby's backend is lent for one request, in any mode. */
    bool by_transaction = key->mode != POOL_MODE_SESSION || key->standby;
    bool is_tracked = by_transaction || key->is_balanced_session;
    bool balances = is_balanced(settings, key);
    bool is_superseded = !pool_key_is_served(key, entry) || key->mode != RESOLVE(pool_mode) ||
                         (key->mode == POOL_MODE_SESSION && key->is_balanced_session != balances) ||
                         (key->standby && !balances);
    int64_t size = RESOLVE(pool_size), min_size = MIN(RESOLVE(min_pool_size), size);
    return (struct pool_settings){
        .policy = { .releases_after_transaction = by_transaction,
                    .tracks_state = is_tracked,
                    /* PgBouncer's users count on idle new clients taking no room in a pool. */
                    .leases_at_login = !by_transaction && !settings->is_pgbouncer,
                    .forbids_transaction_blocks = key->mode == POOL_MODE_STATEMENT },
        .cluster = entry ? entry->cluster->id : 0,
        .size = (uint32_t)size,
        .min_size = min_size ? (uint32_t)min_size : is_prewarmed(settings, key),
        .max_pinned = (uint32_t)RESOLVE(max_pinned_backends),
        .reserve_size = (uint32_t)RESOLVE(reserve_pool_size),
        .max_database_backends =
            (uint32_t)first_set(route.max_connections, settings->max_db_connections),
        .max_user_backends =
            (uint32_t)first_set(user.max_connections, settings->max_user_connections),
        .reserve_timeout = settings->reserve_pool_timeout,
        .query_timeout = RESOLVE(query_timeout),
        .transaction_timeout = RESOLVE(transaction_timeout),
        .is_warm_from_start =
            !key->standby && ((key->is_forced && min_size) || is_prewarmed(settings, key)),
        .is_superseded = is_superseded,
        .max_waiting = settings->max_waiting_clients < settings->max_client_conn && !key->standby
                           ? settings->max_waiting_clients
                           : -1,
        .wait_timeout = settings->pool_wait_timeout,
        .idle_backend_timeout = settings->connection_life_time,
        .backend_life_time = RESOLVE(backend_life_time),
        .idle_client_timeout = RESOLVE(client_idle_limit),
        .idle_transaction_timeout = RESOLVE(client_idle_in_transaction_limit),
        .max_prepared_statements = (size_t)settings->max_prepared_statements,
        .caches_backends = settings->connection_cache && !is_template(entry, key->database),
        .batch_reads = settings->batch_reads && by_transaction && !key->standby,
        .balances_reads = balances && is_tracked && !key->standby,
        .read_consistency = (enum read_consistency)RESOLVE(read_consistency),
        .write_functions = &settings->write_function_list,
        .read_only_functions = &settings->read_only_function_list,
        .reset_queries = &settings->reset_query_list,
        .suspect_functions = &settings->suspect_functions,
        .harmless_functions = &settings->harmless_functions,
    };
}
