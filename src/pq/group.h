/*
 * group.h - a group, as its queries see it.
 *
 * All that a running group waits for is in one epoll set: sockets, a timer, and word from the pool.
 * The blocking form sleeps on that set, and the evented form hands it to libevent as one
 * descriptor. So both are the same code, and the blocking form needs no event base, whose
 * constructor ends the process when descriptors run out.
 */
#pragma once

#include "pq/query.h"

enum group_state { GROUP_NEW, GROUP_RUNNING, GROUP_ENDED };

struct drover_pq_group {
    drover_pq_pool *pool;
    enum group_state state;
    struct pq_query **queries;
    int count, capacity, ended, failed;

    int epoll, timer, doorbell; /* while running; else -1 */
    struct event *event;
    int64_t deadline;
    int stop_status;    /* 0 until the deadline or a cancel */
    int64_t abandon_at; /* then: when the server has had its chance */
    struct list active;

    pthread_mutex_t served_lock; /* taken inside the pool's lock, never around it */
    struct list served;          /* queries for which the pool has word */

    drover_pq_reduce_fn *reduce;
    void *context;
};
