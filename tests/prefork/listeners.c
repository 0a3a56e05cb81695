/* listeners.c - the names of listeners, and reloads that add and drop them. */
#include <stdio.h>

#include "harness.h"

static int free_port(void)
{
    int port;
    close(listen_anywhere(&port));
    return port;
}

static void assert_named(int fd, const char *name)
{
    ck_assert_int_ge(fd, 0);
    struct reply reply = ask(fd, ASK_WHO);
    ck_assert_str_eq(reply.listener, name);
    hang_up(fd);
}

START_TEST(a_client_says_which_listener_took_it)
{
    start(_i, "children=2 unix=admin name=admin");
    for (int generation = 1; generation <= 2; generation++) {
        assert_named(dial(), "");
        assert_named(dial_unix(SOCKET_FILE), "");
        assert_named(dial_unix("admin"), "admin");
        ck_assert_int_eq(command(DROVER_COMMAND_UPGRADE), 0);
    }
}
END_TEST

START_TEST(a_reload_adds_renames_and_drops_listeners_under_load)
{
    start(_i, "children=6 max_waiting=0");
    int port = free_port(), fd = occupy(NULL);
    load_start(2, ASK_WHO);
    for (int round = 0; round < 2; round++) {
        load_await(20);
        reload("unix=admin name=local tcp=%d name=admin", port);
        ck_assert_str_eq(answer, "settings reloaded");
        assert_named(dial_unix("admin"), "local");
        assert_named(try_dial("127.0.0.1", port), "admin");

        configure(_i, "children=6 max_waiting=0 tcp=%d name=other", port);
        assert_reloads();
        ck_assert_int_eq(access("admin", F_OK), -1);
        int busy = try_dial("127.0.0.1", port);
        struct reply reply = ask(busy, ASK_WHO);
        ck_assert_str_eq(reply.listener, "other");

        /* The busy child still has the socket. */
        configure(_i, "children=6 max_waiting=0");
        assert_reloads();
        ck_assert_int_eq(try_dial("127.0.0.1", port), -ECONNREFUSED);
        assert_named(busy, "other");
    }
    load_stop_unharmed();
    assert_named(fd, "");
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 6 && children(ANY_STATE) == 6);
    ck_assert_int_eq(board.totals[DROVER_TOTAL_CRASHED], 0);
    ck_assert_int_eq(count_in_log("error"), 0);
    ck_assert_int_eq(count_in_log("no longer listening"), 4);
}
END_TEST

START_TEST(a_waiter_keeps_its_place_and_its_name_when_its_listener_is_dropped)
{
    start(POSIX, "children=1 unix=admin name=admin");
    int busy = occupy(NULL), first = dial_unix("admin");
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 1);
    configure(POSIX, "children=1 unix=new name=new");
    assert_reloads();
    int second = dial_unix("new");
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 2 && children(ANY_STATE) == 1);
    hang_up(busy);
    assert_named(first, "admin");
    assert_named(second, "new");
}
END_TEST

START_TEST(a_reload_that_cannot_bind_changes_nothing)
{
    int taken, port = free_port();
    listen_anywhere(&taken);
    start(POSIX, "children=1 marker=1 unix=admin name=admin");
    pid_t child = visit().pid;
    configure(POSIX, "children=1 marker=2 unix=new tcp=%d tcp=%d", port, taken);
    ck_assert_int_eq(command(DROVER_COMMAND_RELOAD), -ECANCELED);
    assert_contains(answer, "Address already in use");
    ck_assert_int_eq(access("new", F_OK), -1);
    ck_assert_int_eq(try_dial("127.0.0.1", port), -ECONNREFUSED);
    ck_assert_int_eq(visit().marker, 1);
    ck_assert_int_eq(visit().pid, child);
    kill(child, SIGTERM); /* its replacement has what the supervisor has */
    WAIT_UNTIL(visit().pid != child);
    assert_named(dial_unix("admin"), "admin");
}
END_TEST

START_TEST(a_reload_that_widens_an_address_says_what_is_in_the_way)
{
    start(POSIX, "children=1 port=%d", free_port());
    amend("host=0.0.0.0");
    ck_assert_int_eq(command(DROVER_COMMAND_RELOAD), -ECANCELED);
    assert_contains(answer, "this server has that port at another address");
    visit();
}
END_TEST

START_TEST(port_0_does_not_take_over_a_port_that_is_dropped)
{
    int port = free_port();
    start(POSIX, "children=1 tcp=%d", port);
    configure(POSIX, "children=1");
    assert_reloads();
    ck_assert_int_eq(try_dial("127.0.0.1", port), -ECONNREFUSED);
}
END_TEST

START_TEST(a_reload_moves_the_socket_of_a_helper_and_leaves_the_children_be)
{
    start(POSIX, "children=1");
    pid_t child = visit().pid;
    int old = subject.status_port;
    subject.status_port = free_port();
    reload("status_port=%d", subject.status_port);
    ck_assert_int_eq(try_dial("127.0.0.1", old), -ECONNREFUSED);
    ck_assert_int_eq(total(DROVER_TOTAL_CRASHED), 0);
    ck_assert_int_eq(visit().pid, child);
}
END_TEST

START_TEST(a_reload_says_that_an_adopted_socket_stays)
{
    int port;
    subject.passed_fd = listen_anywhere(&port);
    start(POSIX, "children=1 adopt=3");
    reload("adopt=0");
    assert_contains(answer, "needs a restart: closing an adopted socket");
    assert_named(dial(), "adopted");
}
END_TEST

Suite *listeners_suite(void)
{
    Suite *suite = suite_create("listeners");
    TCase *tests = add_case(suite, "listeners");
    tcase_add_loop_test(tests, a_client_says_which_listener_took_it, 0, KINDS);
    tcase_add_loop_test(tests, a_reload_adds_renames_and_drops_listeners_under_load, 0, KINDS);
    tcase_add_test(tests, a_waiter_keeps_its_place_and_its_name_when_its_listener_is_dropped);
    tcase_add_test(tests, a_reload_that_cannot_bind_changes_nothing);
    tcase_add_test(tests, a_reload_that_widens_an_address_says_what_is_in_the_way);
    tcase_add_test(tests, port_0_does_not_take_over_a_port_that_is_dropped);
    tcase_add_test(tests, a_reload_moves_the_socket_of_a_helper_and_leaves_the_children_be);
    tcase_add_test(tests, a_reload_says_that_an_adopted_socket_stays);
    return suite;
}
