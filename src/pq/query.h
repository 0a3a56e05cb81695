/* query.h - one query of a group. None of these functions blocks. */
#pragma once

#include "base/list.h"
#include "pq/pq_pool.h"
#include "pq/statement.h"

enum query_state {
    QUERY_WAITING,    /* for the group to start, then for the pool */
    QUERY_CONNECTING, /* its lease came empty */
    QUERY_SETTING_UP, /* a thread has its connection and its lease, for the setup hook */
    QUERY_RUNNING,
    QUERY_SETTLING, /* answered, but a cancel is under way that could hit the next user */
    QUERY_ENDED,
};

struct pq_query {
    drover_pq_group *group;
    struct pq_statement statement;
    enum query_state state;

    drover_pool_request *request; /* while waiting */
    struct list served;           /* in group->served; under group->served_lock */

    struct list active; /* in group->active, while it has a lease */
    drover_lease *lease;
    PGconn *conn;
    struct setup_job *setup; /* while it is setting up */
    int watched;             /* the socket that is in the epoll set, or -1 */
    int cancelling;          /* from drover__pq_cancel() and in the epoll set, or -1 */
    int64_t due;             /* when to look at it even if nothing happens */

    bool login_timed_out;
    int status;
    PGresult *result;
    char *message; /* NULL: the status says it all */
};

/* Gives up its request, if it has one, and whatever the pool has granted it. */
void drover__pq_query_leave_queue(struct pq_query *query);

/* The pool has word for it. */
void drover__pq_query_take(struct pq_query *query);

/* One of its descriptors is ready. */
void drover__pq_query_advance(struct pq_query *query);

/* Its `due` has come. */
void drover__pq_query_tick(struct pq_query *query);

/* The group is stopping: ends the query, or begins to cancel it. */
void drover__pq_query_stop(struct pq_query *query);

/* Ends it now, if need be by closing its connection. */
void drover__pq_query_abandon(struct pq_query *query);
