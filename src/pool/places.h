/*
 * places.h - a pool's state, and what becomes of each of its places.
 *
 * A lease is one place in the pool, from the decision to create its resource until that is
 * destroyed; so no more than max_size resources ever exist, even while the callbacks run.
 *
 * The drover__ functions here are called with the lock held. Those that say so drop it meanwhile.
 */
#pragma once

#include "pool/fair_queue.h"
#include "pool/thread.h"

#include <drover/pool.h>

enum {
    POOL_STAT_COUNT = DROVER_POOL_DESTROYED + 1,
    POOL_WAIT_BUCKETS = 64,
};

struct drover_lease {
    struct fair_resource idle;
    drover_pool *pool;
    void *resource;
    uintptr_t serial;             /* for affinity: unlike an address, it is not used again */
    int64_t born;                 /* when its creation ended */
    bool fresh;                   /* on its way from creation to its first user */
    drover_pool_request *orderer; /* the waiter for whom it is being created, if that still waits */
};

/* A waiter: on the stack of a thread that sleeps, or on the heap for an event loop. */
struct drover_pool_request {
    struct fair_waiter queued;
    drover_pool *pool;
    drover_pool_notify_fn *notify; /* an event loop's, which creates by itself; NULL for a thread */
    void *context;
    uint32_t asleep;       /* a thread's futex */
    bool defers_creation;  /* counts on a spare creation for now, and orders none */
    drover_lease *ordered; /* being created for it */
    drover_lease *granted; /* the answer, */
    int error;             /* or this */
};

struct drover_pool {
    drover_pool_create_fn *create;
    drover_pool_destroy_fn *destroy;
    void *context;
    unsigned fork_depth; /* of the process that made it */

    pthread_mutex_t lock; /* guards all below */
    struct fair_queue queue;
    bool closed;

    size_t min_size, max_size;
    int64_t idle_limit, lifetime_limit; /* microseconds; 0: none */
    drover_pool_check_fn *check;
    bool affinity, has_last_used;
    pthread_key_t last_used; /* each thread's last serial */
    uintptr_t serials;

    size_t size;            /* all leases, of which: */
    size_t creating;        /* in the create callback, */
    size_t spare_creations; /* (those of them that nobody ordered, or waits for any more) */
    size_t destroying;      /* in the destroy callback */
    int64_t refill_at;      /* after a failed creation, when to try for min_size again */

    bool has_keeper;
    int64_t keeper_due;
    pthread_cond_t keeper_wake;

    size_t users;          /* requests, and the keeper: who may yet touch the pool with no lease */
    pthread_cond_t unused; /* for drover_pool_free() */

    uint64_t stats[POOL_STAT_COUNT];
    uint64_t waits[POOL_WAIT_BUCKETS];
};

/* How many forks lie between this process and the first that made a pool. Unlike getpid(), it
 * needs no system call. */
unsigned drover__fork_depth(void);

/* Call it before a pool is made. Returns 0 or -ENOMEM. */
int drover__count_forks(void);

/* The pool's threads stayed with the parent, and one of them may have held the lock. */
static inline bool pool_is_inherited(const drover_pool *pool)
{
    return pool->fork_depth != drover__fork_depth();
}

/* Fails, without the lock, in a process that inherited the pool. */
static inline bool pool_enter(drover_pool *pool)
{
    return !pool_is_inherited(pool) && pthread_mutex_lock(&pool->lock) == 0;
}

/* The size once the destructions under way have ended. */
static inline size_t pool_lasting_size(const drover_pool *pool)
{
    return pool->size - pool->destroying;
}

static inline bool pool_has_surplus(const drover_pool *pool)
{
    return pool->closed || pool_lasting_size(pool) > pool->max_size;
}

static inline int64_t lease_expiry(const drover_lease *lease)
{
    int64_t limit = lease->pool->lifetime_limit;
    return limit ? lease->born + limit : NEVER;
}

static inline drover_lease *lease_of(struct fair_resource *idle)
{
    return idle ? container_of(idle, drover_lease, idle) : NULL;
}

static inline drover_pool_request *request_of(struct fair_waiter *queued)
{
    return queued ? container_of(queued, drover_pool_request, queued) : NULL;
}

/* Takes a request out of the queue. A creation that it ordered becomes a spare one. */
void drover__pool_withdraw(drover_pool_request *request);

/* Ends a request's wait with a lease or an error, and tells it. */
void drover__pool_answer(drover_pool_request *request, drover_lease *lease, int error);

/* Gives free places to the oldest waiters that have none, then fills up to the minimum. */
void drover__pool_grow(drover_pool *pool);

/*
 * Hands a lease on, lets it idle, or retires it if it is not wanted. May drop the lock. Pass the
 * result to futex_wake(), at best without the lock.
 */
uint32_t *drover__pool_put(drover_lease *lease, int64_t now);

/* Destroys the resource and frees the place; the caller lets the pool grow. May drop the lock. */
void drover__pool_destroy(drover_lease *lease);

/* drover__pool_destroy(), and the place goes to the oldest waiter. May drop the lock. */
void drover__pool_retire(drover_lease *lease);

void drover__pool_end_use(drover_pool *pool);

/* Starts the keeper unless it has been started. Returns 0 or -ENOMEM. */
int drover__pool_need_keeper(drover_pool *pool);
