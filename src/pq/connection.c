/*
 * connection.c - see connection.h.
 *
 * Invariant: no wait here is without a limit. libpq's blocking calls have none, so all but the
 * login, which has connect_timeout, go through its non-blocking ones.
 */
#include "pq/connection.h"

#include "pool/thread.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define DEFAULT_CONNECT_TIMEOUT "10"
#define CANCEL_WAIT_US US_PER_S
enum { LEAST_CONNECT_TIMEOUT_S = 2 }; /* as in libpq */

static void drop_notice(void *context, const char *message)
{
    (void)context;
    (void)message;
}

typedef PGconn *open_fn(const char *const *keywords, const char *const *values, int expand_dbname);

static PGconn *open_with(open_fn *opener, const char *conninfo)
{
    /* What conninfo says overrides the keywords before it. */
    const char *keywords[] = { "connect_timeout", "dbname", NULL };
    const char *values[] = { getenv("PGCONNECT_TIMEOUT") ? NULL : DEFAULT_CONNECT_TIMEOUT, conninfo,
                             NULL };
    PGconn *conn = opener(keywords, values, 1);
    if (conn)
        PQsetNoticeProcessor(conn, drop_notice, NULL);
    return conn;
}

PGconn *drover__pq_connect(const char *conninfo, char error[PQ_ERROR_SIZE])
{
    PGconn *conn = open_with(PQconnectdbParams, conninfo);
    if (PQstatus(conn) == CONNECTION_OK)
        return conn;
    drover__pq_copy_message(error, PQ_ERROR_SIZE, conn ? PQerrorMessage(conn) : "out of memory");
    PQfinish(conn);
    return NULL;
}

PGconn *drover__pq_connect_start(const char *conninfo)
{
    return open_with(PQconnectStartParams, conninfo);
}

int64_t drover__pq_connect_deadline(PGconn *conn)
{
    long seconds = 0;
    PQconninfoOption *options = PQconninfo(conn);
    for (const PQconninfoOption *option = options; option && option->keyword; option++)
        if (option->val && strcmp(option->keyword, "connect_timeout") == 0)
            seconds = strtol(option->val, NULL, 10);
    PQconninfoFree(options);
    if (seconds <= 0 || seconds > INT32_MAX)
        return NEVER;
    if (seconds < LEAST_CONNECT_TIMEOUT_S)
        seconds = LEAST_CONNECT_TIMEOUT_S;
    return clock_now_us() + seconds * US_PER_S;
}

void drover__pq_copy_message(char *out, size_t size, const char *message)
{
    size_t length = strlen(message);
    if (length > 0 && message[length - 1] == '\n')
        length--;
    (void)snprintf(out, size, "%.*s", (int)length, message);
}

/* Returns 1 when the socket is ready, 0 at the deadline, or -1. */
static int await_socket(const PGconn *conn, short events, int64_t deadline)
{
    struct pollfd socket = { .fd = PQsocket(conn), .events = events };
    int ready = -1;
    while (socket.fd >= 0 && (ready = poll(&socket, 1, ms_until(deadline))) < 0 && errno == EINTR)
        continue;
    return ready;
}

bool drover__pq_is_quiet(const PGconn *conn)
{
    return await_socket(conn, POLLIN, 0) == 0;
}

bool drover__pq_is_clean(const PGconn *conn)
{
    return PQtransactionStatus(conn) == PQTRANS_IDLE && PQpipelineStatus(conn) == PQ_PIPELINE_OFF;
}

static bool await_result(PGconn *conn, int64_t deadline)
{
    while (PQisBusy(conn)) {
        int unsent = PQflush(conn);
        if (unsent < 0 || clock_now_us() >= deadline ||
            await_socket(conn, unsent ? POLLIN | POLLOUT : POLLIN, deadline) <= 0 ||
            !PQconsumeInput(conn))
            return false;
    }
    return true;
}

bool drover__pq_execute(PGconn *conn, const char *sql, int64_t deadline)
{
    int was_nonblocking = PQisnonblocking(conn);
    if (PQsetnonblocking(conn, 1) != 0 || !PQsendQuery(conn, sql))
        return false;
    while (await_result(conn, deadline)) {
        PGresult *result = PQgetResult(conn);
        if (!result)
            return PQsetnonblocking(conn, was_nonblocking) == 0;
        ExecStatusType status = PQresultStatus(result);
        PQclear(result);
        if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK && status != PGRES_EMPTY_QUERY)
            break;
    }
    return false;
}

bool drover__pq_tidy(PGconn *conn, int64_t deadline)
{
    PGTransactionStatusType status = PQtransactionStatus(conn);
    if ((status == PQTRANS_INTRANS || status == PQTRANS_INERROR) &&
        !drover__pq_execute(conn, "ROLLBACK", deadline))
        return false;
    if (!drover__pq_is_clean(conn))
        return false;
    PGnotify *notification;
    while ((notification = PQnotifies(conn)))
        PQfreemem(notification);
    return PQsetnonblocking(conn, 0) == 0;
}

bool drover__pq_set_up(const struct pq_setup *setup, PGconn *conn, bool is_new,
                       char error[PQ_ERROR_SIZE])
{
    if (!setup->hook)
        return true;
    bool accepted = setup->hook(setup->context, conn, is_new);
    if (accepted && drover__pq_is_clean(conn) && drover__pq_tidy(conn, 0))
        return true;
    const char *cause = PQerrorMessage(conn);
    if (accepted && PQstatus(conn) == CONNECTION_OK)
        cause = "it left a transaction, a query or a pipeline open";
    int length = snprintf(error, PQ_ERROR_SIZE, "the setup hook failed%s", *cause ? ": " : "");
    drover__pq_copy_message(error + length, PQ_ERROR_SIZE - (size_t)length, cause);
    return false;
}

struct cancellation {
    PGcancel *key;
    int done; /* a pipe's writing end */
};

static atomic_int cancels_under_way;

static void forget_cancels(void)
{
    cancels_under_way = 0;
}

/* Their threads stay with the parent. */
static void forget_cancels_at_fork(void)
{
    (void)pthread_atfork(NULL, NULL, forget_cancels);
}

void drover__pq_await_cancels(void)
{
    int64_t deadline = clock_now_us() + CANCEL_WAIT_US;
    struct timespec pause = timespec_from_us(US_PER_MS);
    int cancel_state = thread_shield();
    while (cancels_under_way > 0 && clock_now_us() < deadline)
        nanosleep(&pause, NULL);
    thread_unshield(cancel_state);
}

static void end_cancellation(struct cancellation *cancellation)
{
    PQfreeCancel(cancellation->key);
    close(cancellation->done);
    free(cancellation);
    cancels_under_way--;
}

static void *run_cancellation(void *argument)
{
    struct cancellation *cancellation = argument;
    char error[256];
    /* A failure shows as a query that goes on. */
    (void)PQcancel(cancellation->key, error, sizeof error);
    end_cancellation(cancellation);
    return NULL;
}

int drover__pq_cancel(PGconn *conn)
{
    int ends[2];
    struct cancellation *cancellation = malloc(sizeof *cancellation);
    if (!cancellation || pipe2(ends, O_CLOEXEC) < 0) {
        free(cancellation);
        return -1;
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, forget_cancels_at_fork);
    cancels_under_way++;
    *cancellation = (struct cancellation){ .key = PQgetCancel(conn), .done = ends[1] };
    if (!cancellation->key || thread_start(run_cancellation, cancellation) < 0) {
        end_cancellation(cancellation);
        close(ends[0]);
        return -1;
    }
    return ends[0];
}

void drover__pq_close(PGconn *conn)
{
    if (PQtransactionStatus(conn) == PQTRANS_ACTIVE) {
        int done = drover__pq_cancel(conn);
        if (done >= 0)
            close(done);
        /* A COPY or a pipeline may have left output, which even PQsetnonblocking() would flush. */
        shutdown(PQsocket(conn), SHUT_WR);
    }
    /* PQfinish() would otherwise wait until the server has room for its goodbye. */
    (void)PQsetnonblocking(conn, 1);
    PQfinish(conn);
}
