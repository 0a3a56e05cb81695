/*
 * prepared.h - the statements that a client has prepared, by the names that it gave them.
 * In a pool that tracks state these are all of them, as far as the server has confirmed. In any
 * other they are only those that the relay must know of when they run.
 */
#pragma once

#include "backend/statement.h"
#include "session/session.h"

struct prepared {
    UT_hash_handle hh;
    struct statement *statement;
    uint64_t key; /* under which backends hold it; see server_statement.h */
    struct description description;
    char name[];
};

/* Names count as far as the server reads them. */
struct prepared *prepared_find(const struct session *session, const char *name);

/* Replaces any of that name. NULL if memory ran out. */
struct prepared *prepared_add(struct session *session, const char *name,
                              struct statement *statement, uint64_t key);
void prepared_remove(struct session *session, const char *name);
void prepared_set_unnamed(struct session *session, struct statement *statement);
void prepared_forget_named(struct session *session);

/* A Close that needs no backend, or whose answer is not waited for. "" is the unnamed one. */
void prepared_close(struct session *session, const char *name);

/* Where state is not tracked: a Parse has been sent. May take over `scan`. */
void prepared_remember_scan(struct session *session, const char *name, struct sql_result *scan);

enum prepared_limit { LIMIT_NONE, LIMIT_PER_CLIENT, LIMIT_OVERALL };

/* The limit on bytes that a Parse of that size would pass. */
enum prepared_limit prepared_limit_passed(const struct session *session, bool named, size_t size);
