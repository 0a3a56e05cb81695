/*
 * drover/pq.h - libpq connections for preforked children, a fair pool of them, and concurrent
 * queries over that pool. Link with drover-pq.
 *
 * Throughout:
 *  - A function that returns int gives 0 or a negative errno value, unless it says otherwise.
 *  - Times are milliseconds. No pointer but a `context` may be NULL, unless it says so.
 *  - Strings and values that are passed in are copied. Pointers that are returned are borrowed:
 *    never pass a PGconn from here to PQfinish() or PQreset(), nor a PGresult to PQclear().
 *  - `conninfo` is a libpq connection string or URI; "" leaves all to the PG* variables. A fault in
 *    it shows at the first connection. connect_timeout is 10 seconds, unless it or
 *    PGCONNECT_TIMEOUT says otherwise.
 *  - Notices are dropped, except that libpq prints those of a blocking login to stderr.
 *  - Undo what you set on a PGconn, such as a notice processor, before you give it back.
 *  - Nothing here may be called from a signal handler. Do not cancel a thread that is inside a
 *    drover_pq_own or drover_pq_group function; the others are no cancellation points.
 */
#ifndef DROVER_PQ_H
#define DROVER_PQ_H

#include <drover/pool.h>

#include <libpq-fe.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct event_base;

/*
 * Prepares a connection that has logged in, with SET or PREPARE for instance. It may block, and
 * must leave no transaction open. If it returns false the connection is closed, and its login
 * counts as failed, with PQerrorMessage() for the reason. `is_new` is false when a drover_pq_own
 * calls it again after its reset query, which may have undone the work.
 */
typedef bool drover_pq_setup_fn(void *context, PGconn *conn, bool is_new);

/* ---- A child's own connection --------------------------------------------------------------- */

/*
 * One connection for each process that uses this object, and for one thread at a time. It may be
 * made before a fork. A process that inherits an open connection drops its copy without a word to
 * the server, and opens its own.
 */
typedef struct drover_pq_own drover_pq_own;

/* Opens nothing yet. Free it with drover_pq_own_free(). Fails with -ENOMEM. */
int drover_pq_own_new(drover_pq_own **own, const char *conninfo);

/* As drover_pq_own_close(), and frees this process's copy of the object. Accepts NULL. */
void drover_pq_own_free(drover_pq_own *own);

/* Sets the SQL that clears a session: at first "DISCARD ALL"; "" for none. Fails with -ENOMEM. */
int drover_pq_own_set_reset_query(drover_pq_own *own, const char *sql);

/* Sets the hook for later logins and resets; NULL, the default: none. It runs in the calling
 * thread, within drover_pq_own_get() and drover_pq_own_reset(), and must not use `own`. */
void drover_pq_own_set_setup(drover_pq_own *own, drover_pq_setup_fn *setup, void *context);

/*
 * Returns the connection, opening it (and blocking meanwhile) if there is none or it has broken.
 * One that breaks inside a transaction is replaced only after a query has failed on it, so that the
 * rest of the transaction cannot run by itself. The pointer lasts until the next call on `own`.
 * Returns NULL if no connection could be opened.
 */
PGconn *drover_pq_own_get(drover_pq_own *own);

/* Why drover_pq_own_get() last returned NULL, or "". Lasts until the next call on `own`. */
const char *drover_pq_own_error(const drover_pq_own *own);

/*
 * Call between clients: rolls back, runs the reset query and drops notifications. If a query still
 * runs, it is cancelled. Then, or if the reset fails or takes over 5 seconds, the connection is
 * closed. Costs nothing if drover_pq_own_get() was not called since the last reset.
 */
void drover_pq_own_reset(drover_pq_own *own);

/*
 * Closes the connection, as in a child's exit hook or after a long idle time. The next
 * drover_pq_own_get() opens one. Waits up to a second for the cancel of a query that still ran, so
 * the process may end right afterwards.
 */
void drover_pq_own_close(drover_pq_own *own);

/* ---- A fair pool of connections ------------------------------------------------------------- */

/*
 * For any number of threads, in the process that made it. In any other process, acquiring and
 * running a group fail with -ECHILD, releasing and freeing do nothing, and the base must not be
 * used.
 */
typedef struct drover_pq_pool drover_pq_pool;

/*
 * Opens nothing yet; the pool grows on demand. Free it with drover_pq_pool_free().
 *   -EINVAL  max_size is 0
 *   -ENOMEM
 */
int drover_pq_pool_new(drover_pq_pool **pool, const char *conninfo, size_t max_size);

/*
 * As drover_pool_free(): waits for connections that are on loan or being opened, so release yours
 * and free your running groups first. Also waits up to a second for cancels that are still on their
 * way to the server. Accepts NULL.
 */
void drover_pq_pool_free(drover_pq_pool *pool);

/*
 * Sets the hook for each new connection; NULL, the default: none. Call it before the pool is used
 * or given a minimum size. The hook runs in threads of the pool's own, perhaps several at once, so
 * it breaks no deadline; it must not use the pool. drover_pq_pool_free() waits for it.
 */
void drover_pq_pool_set_setup(drover_pq_pool *pool, drover_pq_setup_fn *setup, void *context);

/*
 * The pool underneath, whose resources are PGconn: for its sizes, limits, affinity, statistics and
 * drover_pool_close(). Do not acquire from it, make requests to it or free it. Its health check
 * costs no round trip: it refuses a connection on which the server has spoken or hung up. You may
 * replace that with one that ignores its `context`, and leaves the connection as it found it.
 */
drover_pool *drover_pq_pool_base(drover_pq_pool *pool);

/*
 * Borrows a connection, in blocking mode and outside a transaction. Waits and fails as
 * drover_pool_acquire() does, and with
 *   -ECONNREFUSED  no connection could be opened; see drover_pq_pool_error()
 */
int drover_pq_pool_acquire(drover_pq_pool *pool, int timeout_ms, PGconn **conn);

/*
 * Gives a borrowed connection back, once, from any thread. An open transaction is rolled back. If
 * that takes over a second, or the connection is broken, busy or in pipeline mode, it is replaced;
 * a query that still runs is cancelled. Session state, such as SET, stays. Accepts a NULL `conn`.
 */
void drover_pq_pool_release(drover_pq_pool *pool, PGconn *conn);

/* Copies the reason for the latest -ECONNREFUSED, or "", cut to `size` bytes with the NUL. */
void drover_pq_pool_error(drover_pq_pool *pool, char *text, size_t size);

/* ---- Concurrent queries --------------------------------------------------------------------- */

/*
 * Queries that run at the same time, each on a connection of its own, and so in a transaction and
 * snapshot of its own. They join the pool's queue in order. A group runs once, in one thread.
 */
typedef struct drover_pq_group drover_pq_group;

/* Called once, when every query has ended and every connection is back. May free the group. */
typedef void drover_pq_reduce_fn(drover_pq_group *group, void *context);

/* The pool must last until the group has ended or is freed, with drover_pq_group_free(). Fails with
 * -ENOMEM. */
int drover_pq_group_new(drover_pq_group **group, drover_pq_pool *pool);

/*
 * Frees the group and its results. If it still runs, its queries are cancelled, their connections
 * closed, and there is no reduce step; in a process that inherited it running, this does nothing.
 * Accepts NULL.
 */
void drover_pq_group_free(drover_pq_group *group);

/*
 * Adds one SQL statement, with `count` parameters in text form (a NULL value is SQL's NULL), for a
 * result in text form. Returns its index, which counts from 0, or
 *   -EINVAL    sql is NULL, or count is not from 0 to 65535, or there are no values for it
 *   -EALREADY  the group has been started
 *   -ENOMEM
 */
int drover_pq_group_add(drover_pq_group *group, const char *sql, int count,
                        const char *const *values);

/*
 * The same with all the arguments of PQsendQueryParams(), for typed or binary parameters and binary
 * results; as there, `types`, `lengths` and `formats` may be NULL. Also fails with -EINVAL for a
 * format other than 0 and 1, or a binary value that has no length.
 */
int drover_pq_group_add_params(drover_pq_group *group, const char *sql, int count, const Oid *types,
                               const char *const *values, const int *lengths, const int *formats,
                               int result_format);

/*
 * Runs the queries and then `reduce`, which may be NULL. After `timeout_ms` (negative: never) what
 * has not begun is dropped and what runs is cancelled; a server that does not answer the cancel
 * adds at most half a second. libpq blocks while it looks up a host name: `hostaddr` avoids that.
 * In a process of a drover_server, a fast stop acts as drover_pq_group_cancel(), in every thread.
 * Returns the number of queries that failed. Or, with nothing run and no reduce step:
 *   -EALREADY  the group has been started
 *   -ECHILD, -ENOMEM, -EMFILE, -ENFILE
 */
int drover_pq_group_run(drover_pq_group *group, int timeout_ms, drover_pq_reduce_fn *reduce,
                        void *context);

/*
 * The same on a libevent base, which must last until the group has ended or is freed. Returns 0 at
 * once, or fails as above, or with -EINVAL if `base` is NULL. `reduce` is called from the loop,
 * never from here. Call it, and whatever follows on the group, in the base's thread. That thread
 * must not wait for the same pool meanwhile: the group's connections come back only as it loops.
 */
int drover_pq_group_start(drover_pq_group *group, struct event_base *base, int timeout_ms,
                          drover_pq_reduce_fn *reduce, void *context);

/* Acts as if the deadline had come, with -ECANCELED. Does nothing unless the group is running. */
void drover_pq_group_cancel(drover_pq_group *group);

/* The number of queries. */
int drover_pq_group_count(const drover_pq_group *group);

/*
 * How a query ended: 0, or
 *   -EIO           the server reported an error, which is in the result with its SQLSTATE
 *   -ETIMEDOUT     the group's deadline came first
 *   -ECANCELED     drover_pq_group_cancel() or a fast stop came first
 *   -ECONNREFUSED  no connection could be opened
 *   -ECONNRESET    the connection broke
 *   -ENOTSUP       the statement was a COPY to or from the client
 *   -ESHUTDOWN     the pool is closed
 *   -ENOMEM
 *   -EINPROGRESS   it has not ended
 *   -EINVAL        there is no such index
 * A write may have taken effect all the same if its connection broke or its cancel went unanswered.
 */
int drover_pq_group_status(const drover_pq_group *group, int index);

/* The rows, or the server's error; else NULL. Lasts as long as the group. */
const PGresult *drover_pq_group_result(const drover_pq_group *group, int index);

/* The status in words; "" for 0. Lasts as long as the group. */
const char *drover_pq_group_error(const drover_pq_group *group, int index);

/* ---- Columns -------------------------------------------------------------------------------- */

/*
 * Stores a column of any result, text or binary, in `values`, which has room for `capacity`. Takes
 * smallint, integer, bigint, oid and numeric. Allocates nothing; any thread may call it. Unless
 * `rows` is NULL it gets the number of values stored, which on failure is the row at fault.
 *   -ENODATA     a value is NULL
 *   -ERANGE      a value does not fit in int64_t
 *   -EDOM        a value is no whole number
 *   -EPROTOTYPE  the column has another type
 *   -ENOBUFS     capacity is less than PQntuples(result)
 *   -EINVAL      result is NULL, or has no such column
 */
int drover_pq_column_int64(const PGresult *result, int column, int64_t *values, size_t capacity,
                           size_t *rows);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
