/*
 * places.c - the life of a place in the pool: created, handed on, destroyed.
 *
 * Each creation has a thread of its own, while the waiter that ordered it stays in the queue. That
 * is how a slow creation breaks no deadline and lets nothing idle. The result goes to that waiter
 * even if an older one's creation is slower, which would otherwise hold it up.
 *
 * Invariant: while the pool has room, every waiter has ordered a creation or counts on a spare.
 */
#include "pool/places.h"

#include <assert.h>
#include <stdlib.h>

/* After a failed creation, so that a minimum size does not hammer a server that is down. */
#define REFILL_PAUSE_US (500 * US_PER_MS)

static unsigned fork_depth;
static int atfork_error;

static void count_fork(void)
{
    fork_depth++;
}

static void register_count_fork(void)
{
    atfork_error = pthread_atfork(NULL, NULL, count_fork);
}

int drover__count_forks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_count_fork);
    return -atfork_error;
}

unsigned drover__fork_depth(void)
{
    return fork_depth;
}

/* When the resource that has idled longest passes the idle limit, or NEVER. */
static int64_t idle_expiry(const drover_pool *pool)
{
    struct fair_resource *longest = drover__fair_longest_idle(&pool->queue);
    if (!pool->idle_limit || !longest || pool_lasting_size(pool) - pool->creating <= pool->min_size)
        return NEVER;
    return longest->idle_since + pool->idle_limit;
}

static void wake_keeper_by(drover_pool *pool, int64_t due)
{
    if (pool->has_keeper && due < pool->keeper_due) {
        pool->keeper_due = due;
        pthread_cond_signal(&pool->keeper_wake);
    }
}

void drover__pool_withdraw(drover_pool_request *request)
{
    drover__fair_leave(&request->pool->queue, &request->queued);
    if (request->ordered) {
        request->ordered->orderer = NULL;
        request->ordered = NULL;
        request->pool->spare_creations++;
    }
}

/* Returns the futex to wake, if the request's thread sleeps. */
static uint32_t *settle(drover_pool_request *request, drover_lease *lease, int error)
{
    drover__pool_withdraw(request);
    request->granted = lease;
    request->error = error;
    if (request->notify) {
        int cancel_state = thread_shield();
        request->notify(request->context);
        thread_unshield(cancel_state);
    }
    if (!request->asleep)
        return NULL;
    request->asleep = 0;
    return &request->asleep;
}

void drover__pool_answer(drover_pool_request *request, drover_lease *lease, int error)
{
    futex_wake(settle(request, lease, error));
}

static void signal_if_unused(drover_pool *pool)
{
    if (pool->closed && pool->size == 0 && pool->users == 0)
        pthread_cond_signal(&pool->unused);
}

void drover__pool_end_use(drover_pool *pool)
{
    pool->users--;
    signal_if_unused(pool);
}

static drover_lease *new_place(drover_pool *pool)
{
    assert(pool->size < pool->max_size);
    drover_lease *lease = calloc(1, sizeof *lease);
    if (!lease)
        return NULL;
    fair_resource_init(&lease->idle);
    lease->pool = pool;
    lease->serial = ++pool->serials;
    pool->size++;
    return lease;
}

void drover__pool_destroy(drover_lease *lease)
{
    drover_pool *pool = lease->pool;
    if (lease->resource) {
        pool->destroying++;
        pthread_mutex_unlock(&pool->lock);
        int cancel_state = thread_shield();
        pool->destroy(pool->context, lease->resource);
        thread_unshield(cancel_state);
        pthread_mutex_lock(&pool->lock);
        pool->destroying--;
        pool->stats[DROVER_POOL_DESTROYED]++;
    }
    assert(pool->size > pool->creating + pool->destroying);
    free(lease);
    pool->size--;
    signal_if_unused(pool);
}

void drover__pool_retire(drover_lease *lease)
{
    drover_pool *pool = lease->pool;
    drover__pool_destroy(lease);
    drover__pool_grow(pool);
}

uint32_t *drover__pool_put(drover_lease *lease, int64_t now)
{
    drover_pool *pool = lease->pool;
    if (!lease->resource || pool_has_surplus(pool) || now >= lease_expiry(lease)) {
        drover__pool_retire(lease);
        return NULL;
    }
    struct fair_waiter *due = drover__fair_release(&pool->queue, &lease->idle, now);
    if (due)
        return settle(request_of(due), lease, 0);
    lease->fresh = false;
    wake_keeper_by(pool, min64(lease_expiry(lease), idle_expiry(pool)));
    return NULL;
}

static void note_failed_creation(drover_pool *pool, drover_pool_request *orderer, int error)
{
    pool->stats[DROVER_POOL_CREATE_FAILURES]++;
    pool->refill_at = clock_now_us() + REFILL_PAUSE_US;
    if (orderer)
        drover__pool_answer(orderer, NULL, error);
}

static void finish_creation(drover_lease *lease, void *resource, int error)
{
    drover_pool *pool = lease->pool;
    drover_pool_request *orderer = lease->orderer;
    lease->orderer = NULL;
    pool->creating--;
    if (orderer)
        orderer->ordered = NULL;
    else
        pool->spare_creations--;

    if (error) {
        note_failed_creation(pool, orderer, error);
        drover__pool_retire(lease);
        return;
    }
    pool->stats[DROVER_POOL_CREATED]++;
    lease->resource = resource;
    lease->born = clock_now_us();
    lease->fresh = true;
    if (orderer && !pool_has_surplus(pool))
        drover__pool_answer(orderer, lease, 0);
    else
        futex_wake(drover__pool_put(lease, lease->born));
}

static void *run_creation(void *argument)
{
    drover_lease *lease = argument;
    drover_pool *pool = lease->pool;
    void *resource = NULL;
    int error = pool->create(pool->context, &resource);
    if (error > 0 || (error == 0 && !resource))
        error = -EINVAL; /* the callback broke its contract */

    pthread_mutex_lock(&pool->lock);
    finish_creation(lease, resource, error);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* `orderer` may be NULL. */
static void start_creation(drover_pool *pool, drover_pool_request *orderer)
{
    drover_lease *lease = new_place(pool);
    if (!lease || thread_start(run_creation, lease) < 0) {
        if (lease)
            drover__pool_destroy(lease);
        note_failed_creation(pool, orderer, -ENOMEM);
        return;
    }
    pool->creating++;
    lease->orderer = orderer;
    if (orderer)
        orderer->ordered = lease;
    else
        pool->spare_creations++;
}

static void give_place(drover_pool *pool, drover_pool_request *request)
{
    if (request->notify) {
        drover_lease *empty = new_place(pool);
        drover__pool_answer(request, empty, empty ? 0 : -ENOMEM);
    } else {
        request->defers_creation = false;
        start_creation(pool, request);
    }
}

void drover__pool_grow(drover_pool *pool)
{
    if (pool->closed)
        return;
    struct fair_waiter *next = drover__fair_oldest(&pool->queue);
    size_t spares = pool->spare_creations;
    while (next && pool->size < pool->max_size) {
        drover_pool_request *request = request_of(next);
        next = drover__fair_next_waiter(&pool->queue, next);
        if (request->defers_creation && spares > 0)
            spares--;
        else if (!request->ordered)
            give_place(pool, request);
    }
    while (pool->size < pool->min_size && clock_now_us() >= pool->refill_at)
        start_creation(pool, NULL);
    if (pool->size < pool->min_size)
        wake_keeper_by(pool, pool->refill_at);
}

void *drover_lease_resource(const drover_lease *lease)
{
    return lease->resource;
}

void drover_lease_fill(drover_lease *lease, void *resource)
{
    drover_pool *pool = lease->pool;
    if (!pool_enter(pool))
        return;
    lease->resource = resource;
    lease->born = clock_now_us();
    pool->stats[DROVER_POOL_CREATED]++;
    pthread_mutex_unlock(&pool->lock);
}

void drover_lease_release(drover_lease *lease)
{
    drover_pool *pool = lease->pool;
    if (!pool_enter(pool))
        return;
    uint32_t *sleeper = drover__pool_put(lease, clock_now_us());
    pthread_mutex_unlock(&pool->lock);
    futex_wake(sleeper);
}

void drover_lease_discard(drover_lease *lease)
{
    drover_pool *pool = lease->pool;
    if (!pool_enter(pool))
        return;
    if (!lease->resource)
        note_failed_creation(pool, NULL, 0);
    drover__pool_retire(lease);
    pthread_mutex_unlock(&pool->lock);
}

/*
 * The keeper is the thread that keeps the time limits and the minimum size while nobody calls the
 * pool. It sleeps until the next of them is due. Invariant: whoever makes something due before
 * keeper_due wakes it, and nobody else does, so that a busy pool does not pay for it.
 */

/* Returns when the next idle resource must go, and which that is. */
static int64_t next_expiry(const drover_pool *pool, struct fair_resource **which)
{
    int64_t due = idle_expiry(pool);
    *which = drover__fair_longest_idle(&pool->queue);
    struct fair_resource *idle = NULL;
    while (pool->lifetime_limit && (idle = drover__fair_next_idle(&pool->queue, idle))) {
        if (lease_expiry(lease_of(idle)) < due) {
            due = lease_expiry(lease_of(idle));
            *which = idle;
        }
    }
    return due;
}

static void *run_keeper(void *argument)
{
    drover_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closed) {
        drover__pool_grow(pool);
        struct fair_resource *expiring;
        int64_t due = next_expiry(pool, &expiring);
        int64_t now = clock_now_us();
        if (due <= now) {
            drover__fair_take(&pool->queue, expiring);
            drover__pool_destroy(lease_of(expiring));
            continue;
        }
        if (pool->size < pool->min_size)
            due = min64(due, pool->refill_at);
        /* Though its reason may be on loan by now: or its next release would wake us again. */
        if (pool->keeper_due > now)
            due = min64(due, pool->keeper_due);
        pool->keeper_due = due;
        thread_wait_until(&pool->keeper_wake, &pool->lock, due);
    }
    drover__pool_end_use(pool);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

int drover__pool_need_keeper(drover_pool *pool)
{
    if (!pool->has_keeper) {
        int error = thread_start(run_keeper, pool);
        if (error)
            return error;
        pool->has_keeper = true;
        pool->users++;
    }
    return 0;
}
