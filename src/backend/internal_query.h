/*
 * internal_query.h - statements that the pooler runs for itself, within a client's session.
 * They use a statement and a portal of their own, so the client's unnamed ones survive. All
 * statements of one internal query are one transaction, unless the client has one open.
 * Start one only between the client's groups of messages.
 */
#pragma once

#include "backend/backend.h"

#define INTERNAL_NAME OWN_NAME_PREFIX "internal"

/* An equals sign that no search_path can change. */
#define SQL_IS " OPERATOR(pg_catalog.=) "

/* Adds a statement. Results are in binary. */
void internal_query_add(struct backend *backend, const char *sql);

/* The same from a buffer, which may have failed, and which is freed. */
void internal_query_add_buffer(struct backend *backend, struct buffer *sql);

/* Likewise for several, which each have their terminator. */
void internal_query_add_all(struct backend *backend, struct buffer *statements);

/*
 * First, outside a transaction: under the client's default isolation a query might wait for other
 * transactions, or be refused by a standby.
 */
#define INTERNAL_ISOLATION "SET transaction_isolation TO 'read committed'"

/* A Describe that the server is sure to fail, and with it the transaction. */
void internal_query_write_failure(struct backend *backend);

/* Ends an internal query. `done` may be NULL. */
void internal_query_send(struct backend *backend, internal_query_handler *done, void *context);

/* The same for one that may have many rows, and whose `done` also hears if the backend is lost. */
void internal_query_send_job(struct backend *backend, internal_query_handler *done, void *context);

/*
 * A prologue is a transaction of its own that has no Sync, so the server goes on to the client's
 * request without a word, and skips that if the prologue fails. `done` is then called at the error,
 * and must have the backend closed. `statements` each have their terminator. They replace the
 * unnamed statement.
 */
void internal_query_send_prologue(struct backend *backend, struct span statements,
                                  internal_query_handler *done, void *context);

/* In place of internal_query_send(): the last `count` statements join that session's open group. */
void internal_query_join_group(struct backend *backend, void *session, size_t count);

/* One simple Query, which does destroy the unnamed statement. `done` gets the backend. */
void internal_query_simple(struct backend *backend, const char *sql, internal_query_handler *done);

/*
 * The same after `first`, which must commit by itself; the server answers both at once. After an
 * error it may never be ready again, so `done` is called at the error and must close the backend.
 */
void internal_query_simple_after(struct backend *backend, const char *first, const char *sql,
                                 internal_query_handler *done);

/* Takes a reply that belongs to the internal query at the head of the queue. */
void internal_query_take_reply(struct backend *backend, const struct message *reply);

/* Takes more of a reply that was too large to be handled whole. */
void internal_query_take_rest(struct backend *backend, struct span part);

/* The text as a literal that means the same bytes under any settings and client encoding. */
void write_sql_literal(struct buffer *sql, const char *text);
