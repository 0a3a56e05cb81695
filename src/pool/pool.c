/*
 * pool.c - a pool's beginning and end, its settings and its statistics.
 *
 * Invariant: the pool is freed only when it has no place and no user, and every thread that
 * touches it is one of those until it lets go of the lock for the last time.
 */
#include "pool/places.h"

#include <stdlib.h>

int drover_pool_new(drover_pool **pool, size_t max_size, drover_pool_create_fn *create,
                    drover_pool_destroy_fn *destroy, void *context)
{
    if (max_size == 0 || !create || !destroy)
        return -EINVAL;
    drover_pool *made = drover__count_forks() == 0 ? malloc(sizeof *made) : NULL;
    if (!made)
        return -ENOMEM;
    *made = (drover_pool){
        .create = create,
        .destroy = destroy,
        .context = context,
        .fork_depth = drover__fork_depth(),
        .max_size = max_size,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .keeper_wake = PTHREAD_COND_INITIALIZER,
        .unused = PTHREAD_COND_INITIALIZER,
    };
    drover__fair_init(&made->queue);
    *pool = made;
    return 0;
}

/* Destroys idle resources while there are too many. Drops the lock meanwhile. */
static void shed_surplus(drover_pool *pool)
{
    struct fair_resource *idle;
    while (pool_has_surplus(pool) && (idle = drover__fair_longest_idle(&pool->queue))) {
        drover__fair_take(&pool->queue, idle);
        drover__pool_retire(lease_of(idle));
    }
}

/* The keeper works out its next task anew, once the caller has let go of the lock. */
static void alert_keeper(drover_pool *pool)
{
    pthread_cond_signal(&pool->keeper_wake);
}

void drover_pool_close(drover_pool *pool)
{
    if (!pool_enter(pool))
        return;
    pool->closed = true;
    struct fair_waiter *waiter;
    while ((waiter = drover__fair_oldest(&pool->queue)))
        drover__pool_answer(request_of(waiter), NULL, -ESHUTDOWN);
    alert_keeper(pool);
    shed_surplus(pool);
    pthread_mutex_unlock(&pool->lock);
}

void drover_pool_free(drover_pool *pool)
{
    if (!pool)
        return;
    drover_pool_close(pool);
    if (!pool_enter(pool))
        return;
    while (pool->size > 0 || pool->users > 0)
        thread_wait_until(&pool->unused, &pool->lock, NEVER);
    pthread_mutex_unlock(&pool->lock);

    if (pool->has_last_used)
        pthread_key_delete(pool->last_used);
    pthread_cond_destroy(&pool->unused);
    pthread_cond_destroy(&pool->keeper_wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

int drover_pool_resize(drover_pool *pool, size_t min_size, size_t max_size)
{
    if (max_size == 0 || max_size < min_size)
        return -EINVAL;
    if (!pool_enter(pool))
        return -ECHILD;
    int error = min_size > 0 ? drover__pool_need_keeper(pool) : 0;
    if (!error) {
        pool->min_size = min_size;
        pool->max_size = max_size;
        alert_keeper(pool);
        drover__pool_grow(pool);
        shed_surplus(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return error;
}

static int set_limit(drover_pool *pool, int64_t *limit, int ms)
{
    if (ms < 0)
        return -EINVAL;
    if (!pool_enter(pool))
        return -ECHILD;
    int error = ms > 0 ? drover__pool_need_keeper(pool) : 0;
    if (!error) {
        *limit = ms * US_PER_MS;
        alert_keeper(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return error;
}

int drover_pool_set_idle_limit(drover_pool *pool, int ms)
{
    return set_limit(pool, &pool->idle_limit, ms);
}

int drover_pool_set_lifetime_limit(drover_pool *pool, int ms)
{
    return set_limit(pool, &pool->lifetime_limit, ms);
}

void drover_pool_set_check(drover_pool *pool, drover_pool_check_fn *check)
{
    if (!pool_enter(pool))
        return;
    pool->check = check;
    pthread_mutex_unlock(&pool->lock);
}

int drover_pool_set_affinity(drover_pool *pool, bool on)
{
    if (!pool_enter(pool))
        return -ECHILD;
    if (on && !pool->has_last_used)
        pool->has_last_used = pthread_key_create(&pool->last_used, NULL) == 0;
    pool->affinity = on && pool->has_last_used;
    int error = pool->affinity == on ? 0 : -ENOMEM;
    pthread_mutex_unlock(&pool->lock);
    return error;
}

void drover_pool_stats(drover_pool *pool, uint64_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = 0;
    if (!pool_enter(pool))
        return;
    pool->stats[DROVER_POOL_SIZE] = pool->size;
    pool->stats[DROVER_POOL_IDLE] = pool->queue.idle_count;
    pool->stats[DROVER_POOL_IN_USE] =
        pool_lasting_size(pool) - pool->creating - pool->queue.idle_count;
    pool->stats[DROVER_POOL_WAITING] = pool->queue.waiter_count;
    for (size_t i = 0; i < count && i < POOL_STAT_COUNT; i++)
        values[i] = pool->stats[i];
    pthread_mutex_unlock(&pool->lock);
}

void drover_pool_wait_histogram(drover_pool *pool, uint64_t *counts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        counts[i] = 0;
    if (count == 0 || !pool_enter(pool))
        return;
    for (size_t i = 0; i < POOL_WAIT_BUCKETS; i++)
        counts[i < count ? i : count - 1] += pool->waits[i];
    pthread_mutex_unlock(&pool->lock);
}
