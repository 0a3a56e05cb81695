/*
 * query.c - one query of a group, from the pool's queue to its result.
 *
 * Every way out goes through end(), which gives the lease back. Invariant: the socket is out of the
 * epoll set during every call that may close it; libpq does so on errors and between hosts, and
 * may then open another with the same number.
 */
#include "pool/thread.h"
#include "pq/group.h"

#include <assert.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

/* A cancel that reaches the backend before the query does is ignored, so it is repeated. */
#define CANCEL_INTERVAL_US (100 * US_PER_MS)

/*
 * In all but recent libpq, PQconsumeInput() can leave the end of a TLS record of over 8 kB inside
 * OpenSSL, where no poll sees it; GSSAPI encryption has such a buffer too. An encrypted query
 * therefore reads once in a while, even if its socket is silent.
 */
#define REREAD_US (100 * US_PER_MS)

#define SQLSTATE_QUERY_CANCELED "57014"

static bool add_to_set(struct pq_query *query, int fd, uint32_t events)
{
    struct epoll_event event = { .events = events, .data.ptr = query };
    return epoll_ctl(query->group->epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void unwatch(struct pq_query *query)
{
    if (query->watched >= 0)
        epoll_ctl(query->group->epoll, EPOLL_CTL_DEL, query->watched, NULL);
    query->watched = -1;
}

static void forget_cancel(struct pq_query *query)
{
    if (query->cancelling < 0)
        return;
    epoll_ctl(query->group->epoll, EPOLL_CTL_DEL, query->cancelling, NULL);
    close(query->cancelling);
    query->cancelling = -1;
}

void drover__pq_query_leave_queue(struct pq_query *query)
{
    drover_pool_request_free(query->request);
    query->request = NULL;
    pthread_mutex_lock(&query->group->served_lock);
    list_remove(&query->served);
    pthread_mutex_unlock(&query->group->served_lock);
}

static void give_back(struct pq_query *query)
{
    if (!drover_lease_resource(query->lease)) {
        PQfinish(query->conn);
        drover_lease_discard(query->lease);
    } else if (query->cancelling < 0 && drover__pq_is_clean(query->conn) &&
               drover__pq_tidy(query->conn, 0)) {
        drover_lease_release(query->lease);
    } else {
        /* A statement that opens a transaction is a mistake, not worth a state for ROLLBACK. */
        drover_lease_discard(query->lease);
    }
    query->lease = NULL;
    query->conn = NULL;
}

/*
 * The setup hook blocks, so it runs in a thread, and breaks no deadline. The thread and the query
 * both leave the job, and the later one puts away whatever the query has not taken.
 */
struct setup_job {
    struct pq_setup setup;
    drover_lease *lease;
    PGconn *conn;
    int doorbell; /* an eventfd, for when `done` is set */
    bool succeeded;
    char error[PQ_ERROR_SIZE];
    atomic_bool done, one_left;
};

static void leave_setup(struct setup_job *job)
{
    if (!atomic_exchange(&job->one_left, true))
        return;
    if (job->lease && job->succeeded) {
        drover_lease_fill(job->lease, job->conn);
        drover_lease_release(job->lease);
    } else if (job->lease) {
        drover__pq_close(job->conn);
        drover_lease_discard(job->lease);
    }
    close(job->doorbell);
    free(job);
}

static void *run_setup(void *argument)
{
    struct setup_job *job = argument;
    job->succeeded = drover__pq_set_up(&job->setup, job->conn, true, job->error);
    job->done = true;
    eventfd_write(job->doorbell, 1);
    leave_setup(job);
    return NULL;
}

static void end(struct pq_query *query, int status)
{
    assert(query->state != QUERY_ENDED);
    unwatch(query);
    if (query->request)
        drover__pq_query_leave_queue(query);
    if (query->setup)
        leave_setup(query->setup);
    query->setup = NULL;
    if (query->lease)
        give_back(query);
    forget_cancel(query);
    list_remove(&query->active);
    drover__pq_statement_clear(&query->statement);
    query->state = QUERY_ENDED;
    query->status = status;
    query->group->ended++;
    query->group->failed += status != 0;
}

static void set_message(struct pq_query *query, const char *message)
{
    size_t size = strlen(message) + 1;
    query->message = size > 1 ? malloc(size) : NULL;
    if (query->message)
        drover__pq_copy_message(query->message, size, message);
}

static bool is_error(const PGresult *result)
{
    return result && PQresultStatus(result) == PGRES_FATAL_ERROR;
}

/* Rows count only with the server's word that their transaction ended well. */
static void fail(struct pq_query *query, int status, const char *message)
{
    if (is_error(query->result)) {
        message = PQresultErrorMessage(query->result);
    } else {
        PQclear(query->result);
        query->result = NULL;
    }
    set_message(query, message);
    end(query, status);
}

static void fail_connection(struct pq_query *query)
{
    fail(query, PQstatus(query->conn) == CONNECTION_BAD ? -ECONNRESET : -ENOMEM,
         PQerrorMessage(query->conn));
}

static void fail_login(struct pq_query *query)
{
    char reason[PQ_ERROR_SIZE];
    (void)snprintf(reason, sizeof reason, "%s%s",
                   query->login_timed_out ? "no answer within connect_timeout\n" : "",
                   PQerrorMessage(query->conn));
    drover__pq_pool_set_error(query->group->pool, reason);
    fail(query, -ECONNREFUSED, reason);
}

static void watch(struct pq_query *query, uint32_t events)
{
    if (add_to_set(query, PQsocket(query->conn), events))
        query->watched = PQsocket(query->conn);
    else
        fail(query, -ENOMEM, "could not watch the connection's socket");
}

/* Ends a query whose answer is complete. */
static void conclude(struct pq_query *query)
{
    if (!is_error(query->result)) {
        end(query, 0);
        return;
    }
    const char *sqlstate = PQresultErrorField(query->result, PG_DIAG_SQLSTATE);
    if (PQstatus(query->conn) == CONNECTION_BAD)
        fail_connection(query);
    else if (!sqlstate) /* libpq's own error, on a connection that works */
        fail(query, -ENOMEM, "");
    else if (query->group->stop_status && strcmp(sqlstate, SQLSTATE_QUERY_CANCELED) == 0)
        end(query, query->group->stop_status);
    else
        fail(query, -EIO, "");
}

/* An error replaces rows, as when a deferred constraint fails at the commit. */
static void keep_result(struct pq_query *query, PGresult *result)
{
    if (is_error(query->result)) {
        PQclear(result);
    } else {
        PQclear(query->result);
        query->result = result;
    }
}

static void await_answer(struct pq_query *query, bool unsent)
{
    bool encrypted = PQsslInUse(query->conn) || PQgssEncInUse(query->conn);
    if (!query->group->stop_status)
        query->due = encrypted ? clock_now_us() + REREAD_US : NEVER;
    watch(query, unsent ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

static void collect_results(struct pq_query *query)
{
    /* PQflush() reads too, and what it has read makes no socket ready: so it goes first. */
    int unsent = PQflush(query->conn);
    if (unsent < 0) {
        fail_connection(query);
        return;
    }
    while (!PQisBusy(query->conn)) {
        PGresult *result = PQgetResult(query->conn);
        if (!result) {
            query->state = QUERY_SETTLING;
            if (query->cancelling < 0)
                conclude(query);
            return;
        }
        ExecStatusType status = PQresultStatus(result);
        keep_result(query, result);
        if (status == PGRES_COPY_IN || status == PGRES_COPY_OUT || status == PGRES_COPY_BOTH) {
            fail(query, -ENOTSUP, "COPY to or from the client cannot run in a group");
            return;
        }
    }
    await_answer(query, unsent);
}

static void read_answer(struct pq_query *query)
{
    unwatch(query);
    if (!PQconsumeInput(query->conn))
        fail_connection(query);
    else
        collect_results(query);
}

static void send_query(struct pq_query *query)
{
    const struct pq_statement *s = &query->statement;
    query->state = QUERY_RUNNING;
    if (PQsetnonblocking(query->conn, 1) != 0 ||
        !PQsendQueryParams(query->conn, s->sql, s->count, s->types, (const char *const *)s->values,
                           s->lengths, s->formats, s->result_format))
        fail_connection(query);
    else
        collect_results(query);
}

static void begin_setup(struct pq_query *query)
{
    struct setup_job *job = malloc(sizeof *job);
    int doorbell = job ? eventfd(0, EFD_CLOEXEC) : -1;
    if (doorbell >= 0 && add_to_set(query, doorbell, EPOLLIN)) {
        query->watched = doorbell;
        *job = (struct setup_job){ .setup = query->group->pool->setup,
                                   .lease = query->lease,
                                   .conn = query->conn,
                                   .doorbell = doorbell };
        if (thread_start(run_setup, job) == 0) {
            query->state = QUERY_SETTING_UP;
            query->setup = job;
            query->lease = NULL;
            query->conn = NULL;
            query->due = NEVER;
            return;
        }
    }
    end(query, -ENOMEM);
    if (doorbell >= 0)
        close(doorbell);
    free(job);
}

static void finish_setup(struct pq_query *query)
{
    struct setup_job *job = query->setup;
    if (!job->done)
        return;
    if (!job->succeeded) {
        drover__pq_pool_set_error(query->group->pool, job->error);
        fail(query, -ECONNREFUSED, job->error);
        return;
    }
    unwatch(query);
    query->lease = job->lease;
    query->conn = job->conn;
    query->setup = NULL;
    job->lease = NULL;
    leave_setup(job);
    drover_lease_fill(query->lease, query->conn);
    send_query(query);
}

static void continue_login(struct pq_query *query)
{
    unwatch(query);
    PostgresPollingStatusType need = PQconnectPoll(query->conn);
    if (need == PGRES_POLLING_READING || need == PGRES_POLLING_WRITING) {
        watch(query, need == PGRES_POLLING_READING ? EPOLLIN : EPOLLOUT);
    } else if (need != PGRES_POLLING_OK) {
        fail_login(query);
    } else if (!drover__pq_pool_enrol(query->conn)) {
        end(query, -ENOMEM);
    } else if (query->group->pool->setup.hook) {
        begin_setup(query);
    } else {
        drover_lease_fill(query->lease, query->conn);
        send_query(query);
    }
}

static void begin_login(struct pq_query *query)
{
    query->state = QUERY_CONNECTING;
    query->conn = drover__pq_connect_start(query->group->pool->conninfo);
    if (!query->conn) {
        end(query, -ENOMEM);
    } else if (PQstatus(query->conn) == CONNECTION_BAD) {
        fail_login(query);
    } else {
        query->due = drover__pq_connect_deadline(query->conn);
        watch(query, EPOLLOUT);
    }
}

/*
 * libpq cannot be told to give up on an address. But if the TCP handshake is what hangs, aborting
 * that makes it try the next, as its blocking form would.
 */
static void time_out_login(struct pq_query *query)
{
    query->login_timed_out = true;
    if (PQstatus(query->conn) == CONNECTION_STARTED &&
        shutdown(PQsocket(query->conn), SHUT_RDWR) == 0)
        query->due = drover__pq_connect_deadline(query->conn);
    else
        fail_login(query);
}

void drover__pq_query_take(struct pq_query *query)
{
    int error = drover_pool_request_take(query->request, &query->lease);
    if (error) {
        if (error != -EAGAIN)
            end(query, error);
        return;
    }
    drover__pq_query_leave_queue(query);
    list_push_back(&query->group->active, &query->active);
    query->conn = drover_lease_resource(query->lease);
    if (query->conn)
        send_query(query);
    else
        begin_login(query);
}

void drover__pq_query_advance(struct pq_query *query)
{
    struct pollfd cancelled = { .fd = query->cancelling };
    if (query->cancelling >= 0 && poll(&cancelled, 1, 0) > 0)
        forget_cancel(query);

    if (query->state == QUERY_CONNECTING)
        continue_login(query);
    else if (query->state == QUERY_SETTING_UP)
        finish_setup(query);
    else if (query->state == QUERY_RUNNING)
        read_answer(query);
    else if (query->state == QUERY_SETTLING && query->cancelling < 0)
        conclude(query);
}

static void cancel(struct pq_query *query)
{
    query->due = clock_now_us() + CANCEL_INTERVAL_US;
    if (query->state != QUERY_RUNNING || query->cancelling >= 0)
        return;
    query->cancelling = drover__pq_cancel(query->conn);
    /* If this fails, the next tick sees the hang-up. */
    if (query->cancelling >= 0)
        (void)add_to_set(query, query->cancelling, EPOLLIN);
}

void drover__pq_query_tick(struct pq_query *query)
{
    if (query->state == QUERY_CONNECTING) {
        time_out_login(query);
        return;
    }
    drover__pq_query_advance(query);
    if (query->group->stop_status)
        cancel(query);
}

void drover__pq_query_stop(struct pq_query *query)
{
    if (query->state == QUERY_RUNNING)
        cancel(query);
    else
        drover__pq_query_abandon(query);
}

void drover__pq_query_abandon(struct pq_query *query)
{
    if (query->state == QUERY_SETTLING)
        conclude(query);
    else if (query->state != QUERY_ENDED)
        fail(query, query->group->stop_status, "");
}
