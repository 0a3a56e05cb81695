/* pq_pool.h - what groups need of the pool of connections. */
#pragma once

#include "pq/connection.h"

#include <drover/pq.h>

#include <pthread.h>
#include <unistd.h>

struct drover_pq_pool {
    drover_pool *base;
    char *conninfo;
    struct pq_setup setup;
    pid_t owner;
    pthread_mutex_t error_lock;
    char error[PQ_ERROR_SIZE];
};

static inline bool pq_pool_is_inherited(const drover_pq_pool *pool)
{
    return pool->owner != getpid();
}

/* Notes a failed login for drover_pq_pool_error(). */
void drover__pq_pool_set_error(drover_pq_pool *pool, const char *message);

/* Prepares a new connection for life in a pool. False if memory is short. */
bool drover__pq_pool_enrol(PGconn *conn);
