/* connection.h - opening, cleaning and closing one libpq connection. */
#pragma once

#include <drover/pq.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PQ_ERROR_SIZE = 1024 };

/* Blocks. On failure returns NULL, with the reason in `error`. */
PGconn *drover__pq_connect(const char *conninfo, char error[PQ_ERROR_SIZE]);

struct pq_setup {
    drover_pq_setup_fn *hook; /* may be NULL */
    void *context;
};

/* Calls the hook, which blocks. If false, the reason is in `error`: close the connection. */
bool drover__pq_set_up(const struct pq_setup *setup, PGconn *conn, bool is_new,
                       char error[PQ_ERROR_SIZE]);

/* As PQconnectStart(), with the same defaults as drover__pq_connect(). */
PGconn *drover__pq_connect_start(const char *conninfo);

/* When a connection that starts now runs out of connect_timeout, which PQconnectPoll() ignores. */
int64_t drover__pq_connect_deadline(PGconn *conn);

/* Copies one of libpq's messages without the final newline. */
void drover__pq_copy_message(char *out, size_t size, const char *message);

/* Whether there is nothing to read. A server that ends a session says so, or hangs up. */
bool drover__pq_is_quiet(const PGconn *conn);

/* Whether the connection is open, has no query under way and is in no transaction. */
bool drover__pq_is_clean(const PGconn *conn);

/* Runs SQL on a connection that is not busy, and drops the results. If false, close it. */
bool drover__pq_execute(PGconn *conn, const char *sql, int64_t deadline);

/* Leaves a connection clean, in blocking mode and without notifications. If false, close it. */
bool drover__pq_tidy(PGconn *conn, int64_t deadline);

/*
 * Asks the server to cancel, from a thread of its own: PQcancel() can block for good. Returns a
 * descriptor, yours to close, that hangs up when the server has taken the request; or -1.
 */
int drover__pq_cancel(PGconn *conn);

/* Waits a little for this process's cancels that are under way: they would end with it. */
void drover__pq_await_cancels(void);

/* Closes without blocking. A running query is cancelled, since a hang-up does not end it. */
void drover__pq_close(PGconn *conn);
