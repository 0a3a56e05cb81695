/*
 * group.c - a group of queries: building it, the loop that drives it, and its results.
 *
 * Invariant: after each turn the timer is set for the next thing that is due, and the doorbell is
 * readable while the pool has word for any query. The epoll set alone thus says when to turn again.
 */
#include "pq/group.h"

#include "pool/thread.h"

#include <drover/server.h>

#include <event2/event.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#define CANCEL_GRACE_US (500 * US_PER_MS)

/* What one turn may do, so that a large group does not starve the rest of the caller's loop. */
enum { STEPS_PER_TURN = 64 };

int drover_pq_group_new(drover_pq_group **group, drover_pq_pool *pool)
{
    drover_pq_group *made = malloc(sizeof *made);
    if (!made)
        return -ENOMEM;
    *made = (drover_pq_group){
        .pool = pool,
        .epoll = -1,
        .timer = -1,
        .doorbell = -1,
        .served_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    list_init(&made->active);
    list_init(&made->served);
    *group = made;
    return 0;
}

static void free_query(struct pq_query *query)
{
    drover__pq_statement_clear(&query->statement);
    PQclear(query->result);
    free(query->message);
    free(query);
}

static bool make_room(drover_pq_group *group)
{
    if (group->count < group->capacity)
        return true;
    if (group->capacity > INT_MAX / 2)
        return false;
    int capacity = group->capacity ? 2 * group->capacity : 8;
    struct pq_query **queries =
        reallocarray(group->queries, (size_t)capacity, sizeof(struct pq_query *));
    if (!queries)
        return false;
    group->queries = queries;
    group->capacity = capacity;
    return true;
}

int drover_pq_group_add_params(drover_pq_group *group, const char *sql, int count, const Oid *types,
                               const char *const *values, const int *lengths, const int *formats,
                               int result_format)
{
    if (group->state != GROUP_NEW)
        return -EALREADY;
    struct pq_query *query = make_room(group) ? malloc(sizeof *query) : NULL;
    if (!query)
        return -ENOMEM;
    *query = (struct pq_query){
        .group = group, .watched = -1, .cancelling = -1, .due = NEVER, .status = -EINPROGRESS
    };
    list_init(&query->served);
    list_init(&query->active);
    int error = drover__pq_statement_copy(&query->statement, sql, count, types, values, lengths,
                                          formats, result_format);
    if (error) {
        free_query(query);
        return error;
    }
    group->queries[group->count] = query;
    return group->count++;
}

int drover_pq_group_add(drover_pq_group *group, const char *sql, int count,
                        const char *const *values)
{
    return drover_pq_group_add_params(group, sql, count, NULL, values, NULL, NULL, 0);
}

/* The loop */

/* Runs in any thread, under the pool's lock. */
static void note_served(void *context)
{
    struct pq_query *query = context;
    drover_pq_group *group = query->group;
    pthread_mutex_lock(&group->served_lock);
    if (list_empty(&group->served))
        eventfd_write(group->doorbell, 1);
    list_push_back(&group->served, &query->served);
    pthread_mutex_unlock(&group->served_lock);
}

static struct pq_query *next_served(drover_pq_group *group)
{
    pthread_mutex_lock(&group->served_lock);
    struct list *link = list_pop_front(&group->served);
    eventfd_t rings;
    if (!link)
        eventfd_read(group->doorbell, &rings);
    pthread_mutex_unlock(&group->served_lock);
    return link ? container_of(link, struct pq_query, served) : NULL;
}

static void set_timer(drover_pq_group *group)
{
    int64_t due = group->stop_status ? group->abandon_at : group->deadline;
    list_for_each (link, &group->active)
        due = min64(due, container_of(link, struct pq_query, active)->due);
    if (group->ended == group->count)
        due = clock_now_us();
    /* Setting it also clears an expiry that has not been read. */
    struct itimerspec setting = { .it_value = timespec_from_us(due == NEVER ? 0 : due) };
    timerfd_settime(group->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

/* From the last, so that no connection is handed along queries that are about to leave. */
static void for_each_query(drover_pq_group *group, void (*action)(struct pq_query *))
{
    for (int i = group->count - 1; i >= 0; i--)
        action(group->queries[i]);
}

static void stop(drover_pq_group *group, int status)
{
    group->stop_status = status;
    group->abandon_at = clock_now_us() + CANCEL_GRACE_US;
    for_each_query(group, drover__pq_query_stop);
}

static void do_what_is_due(drover_pq_group *group)
{
    int64_t now = clock_now_us();
    if (!group->stop_status && now >= group->deadline)
        stop(group, -ETIMEDOUT);
    if (group->stop_status && now >= group->abandon_at)
        for_each_query(group, drover__pq_query_abandon);
    list_for_each (link, &group->active) {
        struct pq_query *query = container_of(link, struct pq_query, active);
        if (now >= query->due)
            drover__pq_query_tick(query);
    }
}

/* Waits as epoll_wait() does, and then does what can be done. True when all queries have ended. */
static bool turn(drover_pq_group *group, int timeout_ms)
{
    int cancel_state = thread_shield();
    struct epoll_event events[STEPS_PER_TURN];
    int ready = epoll_wait(group->epoll, events, STEPS_PER_TURN, timeout_ms);
    bool server_stops = false;
    for (int i = 0; i < ready; i++) {
        if (events[i].data.ptr == group)
            server_stops = true;
        else if (events[i].data.ptr)
            drover__pq_query_advance(events[i].data.ptr);
    }
    if (server_stops && !group->stop_status)
        stop(group, -ECANCELED);
    do_what_is_due(group);
    struct pq_query *served;
    for (int i = 0; i < STEPS_PER_TURN && (served = next_served(group)); i++)
        drover__pq_query_take(served);
    set_timer(group);
    thread_unshield(cancel_state);
    return group->ended == group->count;
}

static void close_loop(drover_pq_group *group)
{
    if (group->event)
        event_free(group->event);
    group->event = NULL;
    int *descriptors[] = { &group->epoll, &group->timer, &group->doorbell };
    for (size_t i = 0; i < sizeof descriptors / sizeof *descriptors; i++) {
        if (*descriptors[i] >= 0)
            close(*descriptors[i]);
        *descriptors[i] = -1;
    }
}

/* The reduce step may free the group. */
static void finish(drover_pq_group *group)
{
    close_loop(group);
    group->state = GROUP_ENDED;
    if (group->reduce)
        group->reduce(group, group->context);
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    drover_pq_group *group = context;
    /* If the base was carried over a fork, the answers are the parent's. */
    if (pq_pool_is_inherited(group->pool))
        event_del(group->event);
    else if (turn(group, 0))
        finish(group);
}

/* `base` may be NULL. */
static int open_loop(drover_pq_group *group, struct event_base *base)
{
    group->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (group->epoll < 0)
        return -errno;
    group->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (group->timer < 0)
        return -errno;
    group->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (group->doorbell < 0)
        return -errno;
    struct epoll_event readable = { .events = EPOLLIN, .data.ptr = NULL };
    if (epoll_ctl(group->epoll, EPOLL_CTL_ADD, group->timer, &readable) < 0 ||
        epoll_ctl(group->epoll, EPOLL_CTL_ADD, group->doorbell, &readable) < 0)
        return -ENOMEM;
    /* It stays readable, so once is enough. */
    struct epoll_event once = { .events = EPOLLIN | EPOLLONESHOT, .data.ptr = group };
    int stop_fd = drover_stop_fd();
    if (stop_fd < 0 && stop_fd != -ESRCH)
        return stop_fd;
    if (stop_fd >= 0 && epoll_ctl(group->epoll, EPOLL_CTL_ADD, stop_fd, &once) < 0)
        return -ENOMEM;
    if (!base)
        return 0;
    group->event = event_new(base, group->epoll, EV_READ | EV_PERSIST, on_ready, group);
    return group->event && event_add(group->event, NULL) == 0 ? 0 : -ENOMEM;
}

static int join_queue(drover_pq_group *group)
{
    int error = 0;
    for (int i = 0; i < group->count && !error; i++) {
        struct pq_query *query = group->queries[i];
        error = drover_pool_request_new(&query->request, group->pool->base, note_served, query);
    }
    if (error)
        for_each_query(group, drover__pq_query_leave_queue);
    return error;
}

static int begin(drover_pq_group *group, struct event_base *base, int timeout_ms,
                 drover_pq_reduce_fn *reduce, void *context)
{
    if (group->state != GROUP_NEW)
        return -EALREADY;
    if (pq_pool_is_inherited(group->pool))
        return -ECHILD;
    group->deadline = deadline_after_ms(clock_now_us(), timeout_ms);
    int error = open_loop(group, base);
    if (!error)
        error = join_queue(group);
    if (error) {
        close_loop(group);
        return error;
    }
    group->state = GROUP_RUNNING;
    group->reduce = reduce;
    group->context = context;
    set_timer(group);
    return 0;
}

int drover_pq_group_start(drover_pq_group *group, struct event_base *base, int timeout_ms,
                          drover_pq_reduce_fn *reduce, void *context)
{
    return base ? begin(group, base, timeout_ms, reduce, context) : -EINVAL;
}

int drover_pq_group_run(drover_pq_group *group, int timeout_ms, drover_pq_reduce_fn *reduce,
                        void *context)
{
    int error = begin(group, NULL, timeout_ms, reduce, context);
    if (error)
        return error;
    while (!turn(group, -1))
        continue;
    int failed = group->failed;
    finish(group);
    return failed;
}

static bool runs_here(const drover_pq_group *group)
{
    return group->state == GROUP_RUNNING && !pq_pool_is_inherited(group->pool);
}

void drover_pq_group_cancel(drover_pq_group *group)
{
    if (!runs_here(group) || group->stop_status)
        return;
    stop(group, -ECANCELED);
    set_timer(group);
}

void drover_pq_group_free(drover_pq_group *group)
{
    if (!group)
        return;
    if (group->state == GROUP_RUNNING) {
        if (!runs_here(group))
            return; /* its connections and its epoll set are the parent's */
        group->stop_status = -ECANCELED;
        for_each_query(group, drover__pq_query_abandon);
        close_loop(group);
    }
    for_each_query(group, free_query);
    pthread_mutex_destroy(&group->served_lock);
    free(group->queries);
    free(group);
}

/* Results */

static const struct pq_query *query_at(const drover_pq_group *group, int index)
{
    return index >= 0 && index < group->count ? group->queries[index] : NULL;
}

int drover_pq_group_count(const drover_pq_group *group)
{
    return group->count;
}

int drover_pq_group_status(const drover_pq_group *group, int index)
{
    const struct pq_query *query = query_at(group, index);
    return query ? query->status : -EINVAL;
}

const PGresult *drover_pq_group_result(const drover_pq_group *group, int index)
{
    const struct pq_query *query = query_at(group, index);
    return query && query->state == QUERY_ENDED ? query->result : NULL;
}

const char *drover_pq_group_error(const drover_pq_group *group, int index)
{
    const struct pq_query *query = query_at(group, index);
    if (query && query->message)
        return query->message;
    switch (drover_pq_group_status(group, index)) {
    case 0:
        return "";
    case -ETIMEDOUT:
        return "the group's deadline passed";
    case -ECANCELED:
        return "the group was cancelled";
    case -ESHUTDOWN:
        return "the pool is closed";
    case -EINPROGRESS:
        return "the query has not ended";
    case -EINVAL:
        return "the group has no such query";
    default: /* any other status has a message, unless that could not be stored */
        return "out of memory";
    }
}
