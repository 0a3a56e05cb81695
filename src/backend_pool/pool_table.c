/* pool_table.c - makes, finds and frees a process's pools, and tells them all of a change. */
#include "backend_pool/maintenance.h"
#include "backend_pool/pool.h"
#include "backend_pool/transfer.h"

static void on_turn_for_slot(struct slot_claim *claim)
{
    maintenance_soon(container_of(claim, struct pool, claim));
}

struct pool *pool_find(const struct pools *pools, const struct pool_key *key)
{
    struct pool *pool;
    HASH_FIND(hh, pools->by_key, key, sizeof *key, pool);
    return pool;
}

/* When it is made, and after each reload. */
static void configure(struct pool *pool)
{
    struct backend_owner *owner = &pool->owner;
    const struct route_entry *entry = route_now(&owner->route)->entry;
    pool->settings = pool_settings_resolve(owner->process->settings, &owner->key);
    if (entry) {
        name_copy(owner->record->dbname, route_entry_dbname(entry, owner->key.database));
        owner->record->cluster = entry->cluster->id;
    }
    catalog_configure(&pool->catalog, owner->process, owner->record->dbname, &pool->settings);
    slot_claim_configure(&pool->claim, &owner->key, &pool->settings);
}

/* False if memory ran out. */
static bool enter(struct pools *pools, struct pool *pool)
{
    HASH_ADD(hh, pools->by_key, owner.key, sizeof pool->owner.key, pool);
    if (pool->hh.tbl)
        HASH_ADD(index_hh, pools->by_index, owner.index, sizeof pool->owner.index, pool);
    if (pool->hh.tbl && !pool->index_hh.tbl)
        HASH_DEL(pools->by_key, pool);
    return pool->index_hh.tbl != NULL;
}

static struct pool *pool_new(struct pools *pools, const struct pool_key *key)
{
    struct process *process = pools->process;
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    struct backend_owner *owner = &pool->owner;
    *owner = (struct backend_owner){ .ops = &pool_owner_ops, .process = process, .key = *key };
    pool->hash = pool_key_hash(key);
    owner->index =
        shared_claim_pool(process->shared, process->pid, pool->hash, key->user, key->database);
    if (owner->index < 0 || !enter(pools, pool)) {
        if (owner->index >= 0)
            shared_release_pool(process->shared, owner->index);
        free(pool);
        return NULL;
    }
    pool->pools = pools;

    route_init(&owner->route, process, key->database);
    owner->record = &process->shared->pools.records[owner->index];
    owner->record->process = process->index;
    owner->record->transfers = pool_is_shared(pool);
    owner->route.standby = key->standby;
    owner->record->standby = key->standby;
    owner->record->mode = key->mode;
    list_init(&owner->backends);
    peers_init(&pool->peers, process->shared, owner->record);
    slot_claim_init(&pool->claim, &pools->slots, pool->hash, owner->index, on_turn_for_slot);
    drover__fair_init(&pool->queue);
    configure(pool);
    return pool;
}

struct pool *pool_get(struct pools *pools, const struct pool_key *key)
{
    struct pool *pool = pool_find(pools, key);
    return pool ? pool : pool_new(pools, key);
}

struct pool *pool_at(const struct pools *pools, int64_t index)
{
    int32_t key = index >= 0 && index < SHARED_POOLS ? (int32_t)index : -1;
    struct pool *pool;
    HASH_FIND(index_hh, pools->by_index, &key, sizeof key, pool);
    return pool;
}

void pool_free(struct pool *pool)
{
    struct process *process = pool->owner.process;
    assert(!pool->client_count && !pool->queue.waiter_count);
    backend_for_each (backend, &pool->owner)
        backend_free(backend);
    standby_check_stop(&pool->standby_check);
    catalog_clear(&pool->catalog);
    slot_claim_withdraw(&pool->claim);
    HASH_DEL(pool->pools->by_key, pool);
    HASH_DELETE(index_hh, pool->pools->by_index, pool);
    shared_release_pool(process->shared, pool->owner.index);
    loop_drop_event(&pool->timer);
    loop_drop_event(&pool->dealing);
    secret_free(&pool->looked_up);
    credentials_keep_password(&pool->password, NULL);
    free(pool->last_failure);
    peers_free(&pool->peers);
    loop_bury(&process->loop, pool);
}

void pool_join(struct pool *pool)
{
    pool->client_count++;
    /* A child's host wakes it only between clients. */
    for (struct pool *other = pool->pools->by_key; other && !pool_is_shared(pool);
         other = other->hh.next)
        if (other != pool)
            maintenance_review_names(other);
}

void pool_leave(struct pool *pool, struct waiter *waiter)
{
    assert(pool->client_count > 0);
    pool_give_up(pool, waiter);
    /* Between clients a child runs no loop, in which a login to the server could go on. */
    if (!pool_is_shared(pool) && pool->owner.record->opening) {
        struct backend *opening =
            container_of(pool->owner.backends.prev, struct backend, owner_link);
        /* No read waits that long, so short sessions would otherwise never get one on a standby. */
        if (pool->owner.key.standby)
            backend_set_held(opening, true);
        else
            backend_free(opening);
    }
    if (!pool_is_shared(pool))
        standby_check_stop(&pool->standby_check);
    else
        maintenance_review_names(pool);
    if (--pool->client_count == 0 && list_empty(&pool->owner.backends))
        maintenance_soon(pool);
}

void pools_init(struct pools *pools, struct process *process)
{
    *pools = (struct pools){ .process = process, .node_epoch = process->shared->node_epoch };

    slot_queue_init(&pools->slots, process);
}

void pools_destroy(struct pools *pools)
{
    while (pools->by_key)
        pool_free(pools->by_key);
    transfer_close_channels(pools);
}

void pools_reload(struct pools *pools)
{
    for (struct pool *pool = pools->by_key; pool; pool = pool->hh.next) {
        configure(pool);
        pool->backoff.until_us = 0;
        if (pool_is_shared(pool))
            slot_enforce_limits(&pool->claim, maintenance_ceiling(pool, clock_now_us()));
    }
}

void pools_follow_nodes(struct pools *pools)
{
    uint32_t epoch = pools->process->shared->node_epoch;
    if (pools->node_epoch == epoch)
        return;
    pools->node_epoch = epoch;
    dial_review_all(pools->process);
    for (struct pool *pool = pools->by_key; pool; pool = pool->hh.next) {
        /* Whoever loses a backend here may be given another, so the walk begins again each time. */
        for (bool has_cut = true; has_cut;) {
            has_cut = false;
            list_for_each (link, &pool->owner.backends)
                if ((has_cut =
                         backend_cut_if_fenced(container_of(link, struct backend, owner_link))))
                    break;
        }
        backend_for_each (backend, &pool->owner)
            if (backend->borrower_ops && backend->fence != FENCE_USABLE)
                backend_check_rest_after(backend, 0);
        backoff_reset(&pool->backoff);
        maintenance_soon(pool);
    }
}

void pool_note_write_refused(struct pool *pool)
{
    pool->standby_check.write_refused_at = clock_now_us();
    maintenance_soon(pool);
}

void pools_catch_up(struct pools *pools)
{
    for (struct pool *pool = pools->by_key; pool; pool = pool->hh.next)
        backend_for_each (backend, &pool->owner)
            while (stream_read(&backend->stream))
                continue;
}
