#include "balance/standby_pools.h"

#include "backend_pool/login_cache.h"
#include "balance/node_draw.h"

#define SHUN_US US_PER_S

static struct pool **pools_of(const struct read_client *reader, size_t *count)
{
    *count = buffer_size(&reader->pools) / sizeof(struct pool *);
    return (struct pool **)(void *)reader->pools.data;
}

static struct pool *join(struct read_client *reader, const struct pool_key *key)
{
    struct pool *pool = pool_get(reader->client->relay->pools, key);
    size_t count;
    for (struct pool **joined = pools_of(reader, &count); count > 0;)
        if (joined[--count] == pool)
            return pool;
    if (!pool || !buffer_reserve(&reader->pools, sizeof(struct pool *)))
        return NULL;
    buffer_append(&reader->pools, (const void *)&pool, sizeof(struct pool *));
    pool_join(pool);
    return pool;
}

struct pool *standby_pools_get(struct read_client *reader, const struct node *standby)
{
    const struct pool *home = reader->client->pool;
    struct pool_key key = standby_pool_key(home, standby);
    struct pool *pool = join(reader, &key);
    if (pool && !pool->queue.idle_count)
        pool_learn_credentials(pool, home->looked_up.text ? &home->looked_up : NULL,
                               home->password);
    return pool;
}

void standby_pools_leave(struct read_client *reader)
{
    struct waiter none = { 0 };
    size_t count;
    fair_waiter_init(&none.place);
    for (struct pool **joined = pools_of(reader, &count); count > 0;) {
        struct pool *pool = joined[--count];
        while (!pool->settings.caches_backends && pool->client_count == 1 && pool_newest_idle(pool))
            backend_close(pool_newest_idle(pool), "connection_cache is off");
        pool_leave(pool, &none);
    }
    buffer_free(&reader->pools);
}

void standby_pool_shun(struct pool *pool, enum fallback reason)
{
    pool->shunned_until = clock_now_us() + SHUN_US;
    pool->shunned_for = (uint8_t)reason;
}

static void note_difference(struct pool *pool, const char *what)
{
    const struct pool_key *key = &pool->owner.key;
    log_about(&(struct log_subject){ .user = key->user, .database = key->database }, LEVEL_WARNING,
              "node %d takes no reads of this user and database: %s", key->standby - 1, what);
    standby_pool_shun(pool, FALLBACK_SETTINGS);
}

bool standby_backend_has_same_defaults(const struct pool *home, struct backend *backend)
{
    struct cached_login primary = login_cache_find(backend->process->shared, &home->owner.key);
    uint64_t hash = backend->record->defaults_hash;
    if (hash && hash == primary.defaults_hash && !backend->login.has_login_trigger)
        return true;
    if (backend->login.destination.dialed_at < primary.checked_at)
        backend_close_on_release(backend, "the primary's defaults have changed since its login");
    else
        note_difference(pool_of(backend),
                        "a default that shapes results, such as TimeZone or search_path, is not "
                        "the primary's, or transactions are serializable by default");
    return false;
}

bool standby_backend_has_same_parameters(struct read_client *reader, const struct backend *backend)
{
    struct atom *told = reader->client->session.parameters;
    if (backend->parameters == reader->agreed[0] && told == reader->agreed[1])
        return true;
    if (server_statement_key(0, NULL, backend->parameters) != server_statement_key(0, NULL, told))
        return false;
    atom_assign(&reader->agreed[0], backend->parameters);
    atom_assign(&reader->agreed[1], told);
    return true;
}
