/*
 * acquire.c - a waiter's way through the pool: join the queue, get an answer, check it.
 *
 * Threads and event loops differ only in how they are told. Invariant: an answer is given under the
 * lock, and a waiter leaves under the lock only if it has none; so a lease cannot be lost between.
 */
#include "pool/places.h"

#include <stdlib.h>

/*
 * How long a newcomer counts on a spare creation before it orders its own. With no such time, two
 * threads that take turns on one resource would order a creation at every turn, until the first is
 * done; with no end to it, one creation that hangs would stop the pool from growing.
 */
#define SPARE_CREATION_WAIT_US (50 * US_PER_MS)

enum { STILL_WAITING = 1 };

static drover_lease *take_idle(drover_pool *pool)
{
    uintptr_t own = pool->affinity ? (uintptr_t)pthread_getspecific(pool->last_used) : 0;
    struct fair_resource *idle = NULL;
    while (own && (idle = drover__fair_next_idle(&pool->queue, idle))) {
        if (lease_of(idle)->serial == own) {
            drover__fair_take(&pool->queue, idle);
            return lease_of(idle);
        }
    }
    return lease_of(drover__fair_take_newest(&pool->queue));
}

/* For a request that has just entered the queue. If anything is idle, nobody else is in it. */
static void seek(drover_pool_request *request)
{
    drover_pool *pool = request->pool;
    drover_lease *idle = pool->closed ? NULL : take_idle(pool);
    if (pool->closed)
        drover__pool_answer(request, NULL, -ESHUTDOWN);
    else if (idle)
        drover__pool_answer(request, idle, 0);
    else
        request->defers_creation =
            !request->notify && pool->spare_creations >= pool->queue.waiter_count;
    drover__pool_grow(pool);
}

static void join(drover_pool_request *request, int64_t now)
{
    drover_pool *pool = request->pool;
    pool->users++;
    drover__fair_enqueue(&pool->queue, &request->queued, now);
    seek(request);
}

static void record_loan(drover_lease *lease, int64_t waited_us)
{
    drover_pool *pool = lease->pool;
    uint64_t waited = (uint64_t)waited_us;
    pool->stats[DROVER_POOL_ACQUIRED]++;
    pool->stats[DROVER_POOL_WAIT_US] += waited;
    if (waited > pool->stats[DROVER_POOL_MAX_WAIT_US])
        pool->stats[DROVER_POOL_MAX_WAIT_US] = waited;
    pool->waits[waited ? POOL_WAIT_BUCKETS - __builtin_clzll(waited) : 0]++;
    /* If this fails for want of memory, the thread merely has no preference next time. */
    if (pool->affinity)
        (void)pthread_setspecific(pool->last_used, (void *)lease->serial);
    lease->fresh = false;
}

/* Drops the lock for the health check. */
static bool is_usable(drover_lease *lease, int64_t now, int64_t deadline)
{
    drover_pool *pool = lease->pool;
    drover_pool_check_fn *check = pool->check;
    if (!lease->resource || lease->fresh)
        return true;
    if (now >= lease_expiry(lease))
        return false;
    if (!check)
        return true;
    pthread_mutex_unlock(&pool->lock);
    int cancel_state = thread_shield();
    bool healthy = check(pool->context, lease->resource, ms_until(deadline));
    thread_unshield(cancel_state);
    pthread_mutex_lock(&pool->lock);
    pool->stats[DROVER_POOL_CHECK_FAILURES] += !healthy;
    return healthy;
}

/*
 * Returns 0 with the lease that the request was given, its error, or STILL_WAITING. If the lease is
 * of no use, the request is back in its old place before that lease's place is given away.
 */
static int claim(drover_pool_request *request, int64_t now, int64_t deadline, drover_lease **out)
{
    drover_lease *lease = request->granted;
    if (!lease)
        return request->error ? request->error : STILL_WAITING;
    request->granted = NULL;
    if (is_usable(lease, now, deadline)) {
        record_loan(lease, now - request->queued.since);
        *out = lease;
        return 0;
    }
    drover__pool_destroy(lease);
    drover__fair_requeue(&request->pool->queue, &request->queued);
    seek(request);
    return STILL_WAITING;
}

/* May drop the lock. */
static void leave(drover_pool_request *request)
{
    drover_pool *pool = request->pool;
    pool->stats[DROVER_POOL_GAVE_UP] += fair_waiter_is_queued(&request->queued);
    drover__pool_withdraw(request);
    if (request->granted)
        futex_wake(drover__pool_put(request->granted, clock_now_us()));
    drover__pool_end_use(pool);
}

/* Sleeps until the request has an answer or the deadline has passed. Returns the time. */
static int64_t sleep_in_queue(drover_pool_request *request, int64_t deadline)
{
    drover_pool *pool = request->pool;
    int64_t now = clock_now_us();
    int64_t deferral_ends = now + SPARE_CREATION_WAIT_US;
    while (fair_waiter_is_queued(&request->queued) && now < deadline) {
        if (request->defers_creation && now >= deferral_ends) {
            request->defers_creation = false;
            drover__pool_grow(pool);
            continue;
        }
        int64_t until = request->defers_creation ? min64(deferral_ends, deadline) : deadline;
        request->asleep = 1;
        pthread_mutex_unlock(&pool->lock);
        futex_sleep(&request->asleep, until);
        pthread_mutex_lock(&pool->lock);
        request->asleep = 0;
        pool->stats[DROVER_POOL_WAKEUPS]++;
        now = clock_now_us();
    }
    return now;
}

int drover_pool_acquire(drover_pool *pool, int timeout_ms, drover_lease **lease)
{
    drover_pool_request request = { .pool = pool };

    if (!pool_enter(pool))
        return -ECHILD;
    int64_t now = clock_now_us();
    int64_t deadline = deadline_after_ms(now, timeout_ms);
    join(&request, now);
    int result;
    while ((result = claim(&request, now, deadline, lease)) == STILL_WAITING) {
        now = sleep_in_queue(&request, deadline);
        if (fair_waiter_is_queued(&request.queued)) {
            result = timeout_ms == DROVER_POOL_NO_WAIT ? -EAGAIN : -ETIMEDOUT;
            break;
        }
    }
    leave(&request);
    pthread_mutex_unlock(&pool->lock);
    return result;
}

int drover_pool_request_new(drover_pool_request **request, drover_pool *pool,
                            drover_pool_notify_fn *notify, void *context)
{
    if (!notify)
        return -EINVAL;
    if (pool_is_inherited(pool))
        return -ECHILD;
    drover_pool_request *made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (drover_pool_request){ .pool = pool, .notify = notify, .context = context };
    *request = made;
    pthread_mutex_lock(&pool->lock);
    join(made, clock_now_us());
    pthread_mutex_unlock(&pool->lock);
    return 0;
}

int drover_pool_request_take(drover_pool_request *request, drover_lease **lease)
{
    drover_pool *pool = request->pool;
    if (!pool_enter(pool))
        return -ECHILD;
    int64_t now = clock_now_us();
    int result = claim(request, now, now, lease);
    if (result == 0)
        request->error = -EALREADY;
    pthread_mutex_unlock(&pool->lock);
    return result == STILL_WAITING ? -EAGAIN : result;
}

void drover_pool_request_free(drover_pool_request *request)
{
    if (!request)
        return;
    drover_pool *pool = request->pool;
    if (!pool_enter(pool))
        return;
    leave(request);
    pthread_mutex_unlock(&pool->lock);
    free(request);
}
