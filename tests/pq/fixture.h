/* fixture.h - for tests against the PostgreSQL that PG* names. Each test is a process. */
#pragma once

#include "support.h"

#include <drover/pq.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern PGconn *admin; /* a plain libpq connection */
extern drover_pq_pool *pool;
extern drover_pq_group *group;

/* A test case that has `admin`, and that ends by checking that all connections came back. */
TCase *add_pq_case(Suite *suite, const char *name);

/* Makes `pool` and an empty `group`. */
void open_pool(const char *conninfo, size_t max_size);
void renew_group(void);
void add(const char *sql);
uint64_t pool_stat(enum drover_pool_stat which);

/* Runs SQL that must succeed. Returns its first value, or "", until the next call. */
__attribute__((format(printf, 2, 3))) const char *ask(PGconn *conn, const char *format, ...);

/* How many of this test's backends, `admin` apart, match a condition on pg_stat_activity. */
int backends(const char *condition);

/* Ends a backend, and waits until it is gone. */
void terminate(int pid);

/* Runs `action`, which must return 0, in a process that ends at once afterwards. */
void in_child(int (*action)(void));

/* Starts a long query, and waits until the server runs it. For in_child(): returns 0 if it does. */
int start_sleeping(PGconn *conn);

/* Listens on loopback and never answers. Returns the socket, and a conninfo that leads to it. */
int silent_server(char conninfo[100]);

#define NO_SERVER "host=/nonexistent"
#define SLEEPING "wait_event = 'PgSleep'"

#define assert_contains(text, part)                                         \
    do {                                                                    \
        const char *whole = (text);                                         \
        ck_assert_msg(strstr(whole, part), "no '%s' in '%s'", part, whole); \
    } while (0)

void add_own_tests(TCase *tcase);
void add_pool_tests(TCase *tcase);
void add_group_tests(TCase *tcase);
void add_group_stop_tests(TCase *tcase);
void add_setup_tests(TCase *tcase);
void add_server_tests(TCase *tcase);
void add_column_tests(TCase *tcase);
