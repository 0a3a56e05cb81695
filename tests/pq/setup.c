/* The hook that sets up a new connection. */
#include "fixture.h"

#include <stdatomic.h>

static atomic_int calls, new_calls;
static atomic_bool stalled;

static bool run_sql(void *sql, PGconn *conn, bool is_new)
{
    calls++;
    new_calls += is_new;
    while (stalled)
        usleep(500);
    PGresult *result = PQexec(conn, sql);
    bool done = PQresultStatus(result) == PGRES_COMMAND_OK;
    PQclear(result);
    return done;
}

#define SET "SET work_mem = '77kB'"
#define SHOW "SHOW work_mem"

START_TEST(an_own_connection_is_set_up_at_each_login_and_after_each_reset)
{
    drover_pq_own *own;
    ok(drover_pq_own_new(&own, ""));
    drover_pq_own_set_setup(own, run_sql, SET);
    ck_assert_str_eq(ask(drover_pq_own_get(own), SHOW), "77kB");
    drover_pq_own_reset(own);
    ck_assert_str_eq(ask(drover_pq_own_get(own), SHOW), "77kB");
    ck_assert_int_eq(new_calls, 1);
    terminate(PQbackendPID(drover_pq_own_get(own)));
    ck_assert_str_eq(ask(drover_pq_own_get(own), SHOW), "77kB");
    ck_assert_int_eq(new_calls, 2);
    ck_assert_int_eq(calls, 3);
    drover_pq_own_free(own);
}

START_TEST(a_pool_sets_each_connection_up_once_for_threads_and_groups_alike)
{
    open_pool("", 3);
    drover_pq_pool_set_setup(pool, run_sql, SET);
    PGconn *conn;
    ok(drover_pq_pool_acquire(pool, LONG_MS, &conn));
    ck_assert_str_eq(ask(conn, SHOW), "77kB");
    drover_pq_pool_release(pool, conn);
    for (int i = 0; i < 8; i++)
        add(SHOW);
    ok(drover_pq_group_run(group, LONG_MS, NULL, NULL));
    for (int i = 0; i < 8; i++)
        ck_assert_str_eq(PQgetvalue(drover_pq_group_result(group, i), 0, 0), "77kB");
    ck_assert_int_eq(calls, 3);
}

START_TEST(a_setup_that_fails_is_a_failed_login_that_says_why)
{
    static char *const failures[][2] = {
        { "SET no_such = 1",
          "the setup hook failed: ERROR:  unrecognized configuration parameter" },
        { "BEGIN", "the setup hook failed: it left a transaction" },
    };
    drover_pq_own *own;
    ok(drover_pq_own_new(&own, ""));
    drover_pq_own_set_setup(own, run_sql, failures[_i][0]);
    ck_assert_ptr_null(drover_pq_own_get(own));
    assert_contains(drover_pq_own_error(own), failures[_i][1]);
    drover_pq_own_free(own);

    open_pool("", 1);
    drover_pq_pool_set_setup(pool, run_sql, failures[_i][0]);
    PGconn *conn;
    char reason[256];
    ck_assert_int_eq(drover_pq_pool_acquire(pool, LONG_MS, &conn), -ECONNREFUSED);
    drover_pq_pool_error(pool, reason, sizeof reason);
    assert_contains(reason, failures[_i][1]);
    add(SHOW);
    ck_assert_int_eq(drover_pq_group_run(group, LONG_MS, NULL, NULL), 1);
    ck_assert_int_eq(drover_pq_group_status(group, 0), -ECONNREFUSED);
    assert_contains(drover_pq_group_error(group, 0), failures[_i][1]);
    await(pool_stat(DROVER_POOL_SIZE) == 0);
}

START_TEST(a_slow_setup_breaks_no_deadline_and_its_connection_serves_later)
{
    open_pool("", 1);
    drover_pq_pool_set_setup(pool, run_sql, SET);
    stalled = true;
    while (calls == 0) { /* a deadline may come even before the login is done */
        renew_group();
        add(SHOW);
        ck_assert_int_eq(drover_pq_group_run(group, 200, NULL, NULL), 1);
        ck_assert_int_eq(drover_pq_group_status(group, 0), -ETIMEDOUT);
    }
    stalled = false;
    renew_group();
    add(SHOW);
    ok(drover_pq_group_run(group, LONG_MS, NULL, NULL));
    ck_assert_str_eq(PQgetvalue(drover_pq_group_result(group, 0), 0, 0), "77kB");
    ck_assert_int_eq(calls, 1);
}

void add_setup_tests(TCase *tcase)
{
    tcase_add_test(tcase, an_own_connection_is_set_up_at_each_login_and_after_each_reset);
    tcase_add_test(tcase, a_pool_sets_each_connection_up_once_for_threads_and_groups_alike);
    tcase_add_loop_test(tcase, a_setup_that_fails_is_a_failed_login_that_says_why, 0, 2);
    tcase_add_test(tcase, a_slow_setup_breaks_no_deadline_and_its_connection_serves_later);
}
