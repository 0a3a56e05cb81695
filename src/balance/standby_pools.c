#include "balance/standby_pools.h"

#include "backend_pool/login_cache.h"
#include "balance/node_draw.h"

#define SHUN_US US_PER_S
/* A backend with other defaults than the primary's is kept for this long, as proof of that. */
#define DIFFERENCE_TRUST_US (10 * US_PER_S)

/* A login to the primary, to learn its defaults anew while no new client has that done. */
struct login_check {
    struct stream stream;
    struct dial *dial;
    struct read_client *reader;
    struct pool *pool;
    int64_t claim;
};

static void end_login_check(struct read_client *reader)
{
    struct login_check *check = reader->login_check;
    if (!check)
        return;
    reader->login_check = NULL;
    dial_abandon(&check->dial);
    dial_hang_up(&check->stream);
    loop_bury(check->stream.loop, check);
}

/* After a failure the claim is left to lapse, so that there is one attempt a second. */
static void on_login_checked(void *context, const struct dial_result *result)
{
    struct login_check *check = context;
    const struct backend_owner *owner = &check->pool->owner;
    check->dial = NULL;
    if (result->outcome == DIAL_READY) {
        login_cache_note_check(owner->process, &owner->key, result, NULL);
        login_cache_release_check(owner->process->shared, check->pool->hash, &check->claim);
    }
    end_login_check(check->reader);
}

static void check_login(struct read_client *reader)
{
    struct pool *home = reader->client->pool;
    struct process *process = home->owner.process;
    int64_t claim = 0;
    if (reader->login_check || !login_cache_claim_check(process->shared, home->hash, &claim))
        return;
    struct login_check *check = reader->login_check = malloc(sizeof *check);
    if (!check)
        return;
    *check = (struct login_check){ .reader = reader, .pool = home, .claim = claim };
    struct dial_request request = pool_dial_request(home);
    stream_init(&check->stream, &process->loop, NULL);
    if (!(check->dial = dial_start(process, &check->stream, &request, on_login_checked, check)))
        end_login_check(reader);
}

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
    end_login_check(reader);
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

bool standby_backend_has_same_defaults(struct read_client *reader, struct backend *backend)
{
    struct pool *home = reader->client->pool, *pool = pool_of(backend);
    struct shared *shared = backend->process->shared;
    const struct node *node = route_now(&home->owner.route)->primary;
    struct cached_login primary = login_cache_find(shared, &home->owner.key);
    int64_t dialed_at = backend->login.destination.dialed_at;
    uint64_t hash = backend->record->defaults_hash;
    bool is_outdated =
        !node || primary.checked_at <= standbys_record(shared, node_address(node))->reloaded_at;
    if (!is_outdated && hash && hash == primary.defaults_hash && !backend->login.has_login_trigger)
        return true;

    /* Whichever of the two logins is the older may be from before a change to both nodes. */
    if (is_outdated || primary.checked_at < dialed_at) {
        check_login(reader);
        return false;
    }
    if (dialed_at < primary.defaults_since || clock_now_us() - dialed_at > DIFFERENCE_TRUST_US)
        backend_close_on_release(backend, "its default settings differ from the primary's");
    if (dialed_at >= primary.defaults_since)
        note_difference(pool,
                        "a default setting that affects results, such as TimeZone or search_path, "
                        "differs from the primary's, connect_query has failed there, or "
                        "transactions are serializable by default");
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
