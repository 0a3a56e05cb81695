/*
 * drover/pool.h - a fair pool of any kind of resource, for any number of threads.
 *
 * Waiters are served first come, first served: a released resource is handed straight to the
 * oldest, and only that thread wakes. Nothing is idle while somebody waits.
 *
 * Every function may be called from any thread, but not from a signal handler. The pool starts
 * threads of its own, with all signals blocked: one for each creation while it lasts, and one that
 * keeps the minimum size and the time limits once any of those is set.
 *
 * A pool belongs to the process that made it: in a preforked server make it in the child. In a
 * process that inherited it over fork(), whatever can fail fails with -ECHILD, the statistics are
 * 0, and all else does nothing, to the pool and to its leases and requests.
 *
 * No function is a cancellation point: callbacks run with cancellation disabled.
 *
 * Functions that can fail return 0 or a negative errno value; on failure they change no setting and
 * store nothing through their arguments. Times are milliseconds. No pointer but a `context` may be
 * NULL, unless it says so.
 */
#ifndef DROVER_POOL_H
#define DROVER_POOL_H

#include <drover/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct drover_pool drover_pool;

/* The loan of one resource. It ends with drover_lease_release() or drover_lease_discard(). */
typedef struct drover_lease drover_lease;

/*
 * The three callbacks run without the pool's lock, possibly in several threads at once. `context`
 * is the one given to drover_pool_new(). They must not acquire from the pool or free it.
 */

/*
 * Stores a new resource, which is not NULL, and returns 0; or returns a negative errno value.
 * Runs in one of the pool's threads, so that it can take its time and break no deadline.
 */
typedef int drover_pool_create_fn(void *context, void **resource);

/* Runs in whichever thread retires the resource, and should be quick. */
typedef void drover_pool_destroy_fn(void *context, void *resource);

/*
 * Says whether a resource still works. Runs in the thread that is about to get it, unless it comes
 * straight from its creation. Should return within `timeout_ms`, which is what remains of that
 * thread's deadline (negative: there is none), and say true if that is too short to tell.
 */
typedef bool drover_pool_check_fn(void *context, void *resource, int timeout_ms);

/*
 * Makes an empty pool that grows on demand to `max_size` resources. Free it with
 * drover_pool_free().
 *   -EINVAL  max_size is 0, or a callback is NULL
 *   -ENOMEM
 */
int drover_pool_new(drover_pool **pool, size_t max_size, drover_pool_create_fn *create,
                    drover_pool_destroy_fn *destroy, void *context);

/*
 * Fails all waiters and all later acquires with -ESHUTDOWN, and destroys the idle resources. Those
 * on loan are destroyed as they come back. May be called more than once.
 */
void drover_pool_close(drover_pool *pool);

/*
 * Closes the pool, waits until every lease has ended, every request is freed, every waiter has left
 * and every creation has returned, and frees it. So the calling thread must hold no lease or
 * request, and no new call may begin. No callback runs afterwards. Accepts NULL.
 */
void drover_pool_free(drover_pool *pool);

/* Settings. Each may be changed at any time. */

/*
 * Keeps at least `min_size` resources (at first 0), creating them in the background, and at most
 * `max_size`. A larger maximum serves waiters at once. Under a smaller one, idle resources are
 * destroyed now, and the rest of the surplus as it comes back.
 *   -EINVAL  max_size is 0 or less than min_size
 *   -ENOMEM  the pool's thread could not be started
 */
int drover_pool_resize(drover_pool *pool, size_t min_size, size_t max_size);

/*
 * Destroys a resource that has been idle for this long, unless the minimum size needs it.
 * 0, the default, means never.
 *   -EINVAL  the time is negative
 *   -ENOMEM  the pool's thread could not be started
 */
int drover_pool_set_idle_limit(drover_pool *pool, int ms);

/*
 * Destroys a resource this long after its creation or, if it is on loan then, when it comes back.
 * 0, the default, means never. Fails as drover_pool_set_idle_limit() does.
 */
int drover_pool_set_lifetime_limit(drover_pool *pool, int ms);

/*
 * Sets the health check (NULL, the default: none). A resource that fails it is destroyed, and its
 * waiter keeps its place in the queue.
 */
void drover_pool_set_check(drover_pool *pool, drover_pool_check_fn *check);

/*
 * With affinity a thread gets the resource that it acquired last, if that is idle, and otherwise
 * any: it never waits for its own. Without, the default, it gets the one released last.
 *   -ENOMEM  the process has no thread-specific key left
 */
int drover_pool_set_affinity(drover_pool *pool, bool on);

/* Loans */

#define DROVER_POOL_NO_WAIT 0
#define DROVER_POOL_FOREVER (-1)

/*
 * Borrows a resource, waiting up to `timeout_ms` (negative: for ever). If none is idle and the pool
 * has room, one is created; the caller gets that or a released one, whichever comes first. A
 * creation that outlasts its caller goes on, and serves the next. A caller that is served just as
 * its time runs out succeeds.
 *   -EAGAIN     none is idle, and timeout_ms is DROVER_POOL_NO_WAIT
 *   -ETIMEDOUT  the time ran out
 *   -ESHUTDOWN  the pool is closed
 *   -ENOMEM     there was no memory or thread for a creation
 *   -EINVAL     the create callback returned a positive number, or 0 and no resource
 *   or the error that the create callback returned for this caller
 */
int drover_pool_acquire(drover_pool *pool, int timeout_ms, drover_lease **lease);

/* The resource, which is the caller's until the lease ends; NULL if the lease is empty (below). */
void *drover_lease_resource(const drover_lease *lease);

/* Ends the lease, which frees it, and gives the resource back. Any thread may do so, once. */
void drover_lease_release(drover_lease *lease);

/* The same, but destroys the resource. Its place goes to the oldest waiter. */
void drover_lease_discard(drover_lease *lease);

/* Waiting from an event loop, in the same queue as the threads */

typedef struct drover_pool_request drover_pool_request;

/*
 * Says that drover_pool_request_take() is worth calling. Runs under the pool's lock in any thread,
 * possibly within drover_pool_request_new() or drover_pool_request_take(). It must only pass the
 * word on, by writing to an eventfd for instance, and must not call the pool.
 */
typedef void drover_pool_notify_fn(void *context);

/*
 * Joins the queue without blocking. Free the request with drover_pool_request_free(). It is for one
 * thread at a time, which must not wait in drover_pool_acquire() meanwhile: what the request is
 * given serves nobody else until it is taken.
 *   -EINVAL  notify is NULL
 *   -ENOMEM
 */
int drover_pool_request_new(drover_pool_request **request, drover_pool *pool,
                            drover_pool_notify_fn *notify, void *context);

/*
 * Takes what the request was given, after a health check with a timeout of 0. The lease may be
 * empty: it is then a place in the pool, whose resource the caller creates in its own way and
 * passes to drover_lease_fill(). If that fails, discard the lease.
 *   -EAGAIN     nothing yet; `notify` will be called
 *   -ESHUTDOWN  the pool is closed
 *   -EALREADY   the lease has been taken
 *   -ENOMEM     there was no memory for an empty lease; the request has left the queue
 */
int drover_pool_request_take(drover_pool_request *request, drover_lease **lease);

/*
 * Leaves the queue. What was given but not taken goes to the next waiter; a lease that was taken
 * stays the caller's. `notify` is not called afterwards. Accepts NULL.
 */
void drover_pool_request_free(drover_pool_request *request);

/* Gives an empty lease its resource, which is not NULL and which the pool will destroy. */
void drover_lease_fill(drover_lease *lease, void *resource);

/* Statistics */

/* A later release may add values at the end. */
enum drover_pool_stat {
    /* Now. */
    DROVER_POOL_SIZE, /* idle, on loan, or being created or destroyed */
    DROVER_POOL_IDLE,
    DROVER_POOL_IN_USE,
    DROVER_POOL_WAITING,
    /* Since the pool was made. */
    DROVER_POOL_ACQUIRED,
    DROVER_POOL_WAIT_US,     /* the sum of the waits of those acquires */
    DROVER_POOL_MAX_WAIT_US, /* and the longest */
    DROVER_POOL_GAVE_UP,     /* timeouts, refusals to wait, and requests freed while waiting */
    DROVER_POOL_WAKEUPS,     /* times that a sleeping waiter woke, for any reason */
    DROVER_POOL_CREATED,
    DROVER_POOL_CREATE_FAILURES,
    DROVER_POOL_CHECK_FAILURES,
    DROVER_POOL_DESTROYED,
};

/*
 * Stores the first `count` statistics, all of one instant, indexed by enum drover_pool_stat. One
 * that this version does not know is 0.
 */
void drover_pool_stats(drover_pool *pool, uint64_t *values, size_t count);

/*
 * Stores how long the successful acquires waited. counts[0] is those under 1 microsecond, counts[i]
 * those of at least 2^(i-1) and under 2^i, and the last of `count` takes in all longer ones too.
 */
void drover_pool_wait_histogram(drover_pool *pool, uint64_t *counts, size_t count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
