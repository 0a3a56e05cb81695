/*
 * catalog_sql.h - the queries that read a database's catalog, and the rows that they return.
 * Any role may run them, and none takes a lock on a user's table: expressions are read as the trees
 * that the server stores, not deparsed. Each call adds statements to an internal query.
 */
#pragma once

#include "backend/backend.h"

/* A row is a kind, a route_to_code, a name and a text. */
enum catalog_row_kind {
    CATALOG_SOURCE,
    CATALOG_NATIVE,         /* a function that may do anything that the server can be asked about */
    CATALOG_OTHER_LANGUAGE, /* one that may also keep state in its interpreter */
    CATALOG_UNREAD,         /* one of which only the name is known */
    CATALOG_VOLATILE,       /* one that is built in */
    CATALOG_LISTED,         /* in suspect_functions */
    CATALOG_CALL,           /* a built-in function, a space, and the bytes of its first argument */
    CATALOG_READS,          /* the text is the name that is used */
    CATALOG_WRITES,
    CATALOG_UPDATES_SETTINGS, /* pg_settings, that is */
    CATALOG_NEEDS_PRIMARY,    /* for these two, see catalog_reads.h */
    CATALOG_TRANSACTION_TIME,
};

/* Rows that change whenever the answers to the other two may have. */
void catalog_sql_ask_fingerprint(struct backend *backend);

/* Where routines are looked up. pg_depend has their names alone, so all count as unreadable. */
enum catalog_source { FROM_PG_PROC, FROM_PG_DEPEND };

/* All routines, and the expressions that call a built-in function with effects. */
void catalog_sql_ask_code(struct backend *backend, enum catalog_source source,
                          const struct string_list *listed);

/* Whatever uses an object with one of those names, which each have their terminator. */
void catalog_sql_ask_users(struct backend *backend, enum catalog_source source, struct span names);
