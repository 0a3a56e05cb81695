/*
 * pq_pool.c - <drover/pool.h> with libpq connections for resources.
 *
 * Invariant: a connection in the pool is open, in blocking mode and in no transaction. One on loan
 * carries its lease as libpq instance data, so that callers deal in PGconn alone.
 */
#include "pq/pq_pool.h"

#include "pool/thread.h"

#include <errno.h>
#include <libpq-events.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROLLBACK_LIMIT_US US_PER_S

/* libpq files instance data under an event procedure, though we need no events. */
static int lease_key(PGEventId event, void *information, void *context)
{
    (void)event;
    (void)information;
    (void)context;
    return 1;
}

bool drover__pq_pool_enrol(PGconn *conn)
{
    return PQregisterEventProc(conn, lease_key, "drover", NULL);
}

void drover__pq_pool_set_error(drover_pq_pool *pool, const char *message)
{
    pthread_mutex_lock(&pool->error_lock);
    drover__pq_copy_message(pool->error, sizeof pool->error, message);
    pthread_mutex_unlock(&pool->error_lock);
}

static int create_connection(void *context, void **resource)
{
    drover_pq_pool *pool = context;
    char error[PQ_ERROR_SIZE];
    PGconn *conn = drover__pq_connect(pool->conninfo, error);
    if (!conn || !drover__pq_set_up(&pool->setup, conn, true, error)) {
        if (conn)
            drover__pq_close(conn);
        drover__pq_pool_set_error(pool, error);
        return -ECONNREFUSED;
    }
    if (!drover__pq_pool_enrol(conn)) {
        drover__pq_close(conn);
        return -ENOMEM;
    }
    *resource = conn;
    return 0;
}

static void destroy_connection(void *context, void *resource)
{
    (void)context;
    drover__pq_close(resource);
}

static bool check_connection(void *context, void *resource, int timeout_ms)
{
    (void)context;
    (void)timeout_ms;
    return drover__pq_is_quiet(resource);
}

int drover_pq_pool_new(drover_pq_pool **pool, const char *conninfo, size_t max_size)
{
    drover_pq_pool *made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (drover_pq_pool){ .conninfo = strdup(conninfo),
                              .owner = getpid(),
                              .error_lock = PTHREAD_MUTEX_INITIALIZER };
    int error = made->conninfo ? drover_pool_new(&made->base, max_size, create_connection,
                                                 destroy_connection, made)
                               : -ENOMEM;
    if (error) {
        free(made->conninfo);
        free(made);
        return error;
    }
    drover_pool_set_check(made->base, check_connection);
    *pool = made;
    return 0;
}

void drover_pq_pool_free(drover_pq_pool *pool)
{
    /* An inherited pool's sessions are the parent's, and its locks may be held for good. */
    if (!pool || pq_pool_is_inherited(pool))
        return;
    drover_pool_free(pool->base);
    drover__pq_await_cancels();
    pthread_mutex_destroy(&pool->error_lock);
    free(pool->conninfo);
    free(pool);
}

void drover_pq_pool_set_setup(drover_pq_pool *pool, drover_pq_setup_fn *setup, void *context)
{
    pool->setup = (struct pq_setup){ setup, context };
}

drover_pool *drover_pq_pool_base(drover_pq_pool *pool)
{
    return pool->base;
}

int drover_pq_pool_acquire(drover_pq_pool *pool, int timeout_ms, PGconn **conn)
{
    if (pq_pool_is_inherited(pool))
        return -ECHILD;
    drover_lease *lease;
    int error = drover_pool_acquire(pool->base, timeout_ms, &lease);
    if (error)
        return error;
    *conn = drover_lease_resource(lease);
    PQsetInstanceData(*conn, lease_key, lease);
    return 0;
}

void drover_pq_pool_release(drover_pq_pool *pool, PGconn *conn)
{
    drover_lease *lease = PQinstanceData(conn, lease_key);
    if (!lease || pq_pool_is_inherited(pool))
        return;
    PQsetInstanceData(conn, lease_key, NULL);
    int cancel_state = thread_shield();
    bool reusable = drover__pq_tidy(conn, clock_now_us() + ROLLBACK_LIMIT_US);
    thread_unshield(cancel_state);
    if (reusable)
        drover_lease_release(lease);
    else
        drover_lease_discard(lease);
}

void drover_pq_pool_error(drover_pq_pool *pool, char *text, size_t size)
{
    if (pq_pool_is_inherited(pool)) {
        (void)snprintf(text, size, "the pool belongs to another process");
        return;
    }
    pthread_mutex_lock(&pool->error_lock);
    (void)snprintf(text, size, "%s", pool->error);
    pthread_mutex_unlock(&pool->error_lock);
}
