/* life_cycle.c - reloads and stops. */
#include <stdio.h>
#include <string.h>

#include "harness.h"

/* Not the watchdog's, which any child earns that the machine holds up for 100 ms. */
static int complaints(void)
{
    return count_in_log("warning") + count_in_log("error") - count_in_log("holds the accept gate");
}

START_TEST(idle_processes_reload_in_place_and_busy_children_after_their_client)
{
    start(_i, "children=5 marker=1");
    pid_t busy;
    int fd = occupy(&busy);
    amend("marker=2 padding=3000000");
    kill(subject.pid, SIGHUP);
    WAIT_UNTIL(tally()->reloads[DROVER_ROLE_CHILD] == (_i == EVENTED ? 5 : 4) &&
               board.tally.reloads[DROVER_ROLE_LOBBY] == (_i != EVENTED) &&
               board.helper_marker == 2);
    ck_assert_int_eq(board.tally.reloads[DROVER_ROLE_SUPERVISOR], 1);
    ck_assert_int_eq(ask(fd, ASK_WHO).marker, _i == EVENTED ? 2 : 1);
    hang_up(fd);
    WAIT_UNTIL(tally()->reloads[DROVER_ROLE_CHILD] == 5);
    ck_assert_int_eq(board.tally.child_starts, 5);
    ck_assert(row_of(busy));
}
END_TEST

START_TEST(a_client_that_comes_after_a_reload_gets_the_new_settings)
{
    start(_i, "children=4 max_connections=25");
    load_start(3, ASK_WHO);
    for (int marker = 1; marker <= 40; marker++) {
        reload("marker=%d", marker);
        ck_assert_int_eq(visit().marker, marker);
    }
    load_stop_unharmed();
}
END_TEST

START_TEST(a_bad_reload_changes_nothing_and_says_why)
{
    static const char *const bad[][2] = {
        { "colour=blue", "unknown setting colour" },
        { "children=0", "num_init_children is 0, but must be 1 to 16384" },
        { "dynamic=1 min_spare=9 max_spare=3", "min_spare_children (9) is above" },
    };
    start(POSIX, "children=2 marker=1");
    amend("marker=2 %s", bad[_i][0]);
    ck_assert_int_eq(command(DROVER_COMMAND_RELOAD), -ECANCELED);
    assert_contains(answer, bad[_i][1]);
    char heard[sizeof answer + 32];
    snprintf(heard, sizeof heard, "refusal heard: %s\n", answer);
    ck_assert_int_eq(count_in_log(heard), 1);
    ck_assert_int_eq(count_in_log(answer), 2); /* the library logs it too */
    ck_assert_int_eq(visit().marker, 1);
    ck_assert_int_eq(tally()->reloads[DROVER_ROLE_SUPERVISOR], 0);
}
END_TEST

START_TEST(a_setting_that_needs_a_restart_says_so)
{
    start(POSIX, "children=2");
    reload("marker=2 evented=1 pid_file=other needs_restart=1");
    ck_assert_str_eq(
        answer, "settings reloaded, except for what needs a restart: colour, evented, pid_file");
    assert_contains(log_text(), "warning: settings reloaded, except");
    configure(POSIX, "children=2 marker=2");
    assert_reloads();
    ck_assert_str_eq(answer, "settings reloaded");
    ck_assert_int_eq(visit().marker, 2);
}
END_TEST

START_TEST(the_number_of_children_changes_under_load)
{
    start(_i, "children=3");
    int fds[] = { occupy(NULL), occupy(NULL), occupy(NULL) };
    reload("children=12");
    load_start(4, ASK_WHO);
    WAIT_UNTIL(children(ANY_STATE) == 12);
    load_await(50);
    reload("children=2");
    WAIT_UNTIL(children(ANY_STATE) <= 5);
    for (int i = 0; i < 3; i++) {
        ask(fds[i], ASK_WHO);
        hang_up(fds[i]);
    }
    load_await(50);
    WAIT_UNTIL(children(ANY_STATE) == 2);
    load_stop_unharmed();
}
END_TEST

START_TEST(every_gate_changes_to_every_other_under_load)
{
    static const char *const gates[] = { "serialize=1 lock=0", "serialize=1 lock=1",
                                         "serialize=1 lock=2", "serialize=2" };
    start(POSIX, "children=8");
    load_start(4, ASK_WHO);
    for (int pair = 0; pair < 2 * 16; pair++) {
        reload("%s", gates[pair % 2 ? pair / 2 % 4 : pair / 8]);
        load_await(30);
    }
    load_stop_unharmed();
    look();
    ck_assert_int_eq(find_semaphore(), -1);
    ck_assert_int_eq(board.tally.child_starts, 8);
    for (int i = 0; i < 8; i++)
        occupy(NULL);
}
END_TEST

START_TEST(a_smart_stop_waits_for_clients_and_for_nobody_else)
{
    start(_i, "children=5");
    pid_t busy, idle[4];
    int fd = occupy(&busy);
    for (int i = 0, count = 0; i < 5; i++) {
        if (pid_of(DROVER_ROLE_CHILD, i) != busy)
            idle[count++] = pid_of(DROVER_ROLE_CHILD, i);
    }
    kill(subject.pid, SIGTERM);
    for (int i = 0; i < 4; i++)
        WAIT_UNTIL(has_ended(idle[i]));
    ck_assert_int_eq(try_dial("127.0.0.1", subject.port), -ECONNREFUSED);
    ck_assert_int_eq(command(DROVER_COMMAND_RELOAD), -EBUSY);
    ck_assert_int_eq(count_in_log("refusal heard"), 1);
    ck_assert_int_eq(command(DROVER_COMMAND_UPGRADE), -EBUSY);
    ck_assert_int_eq(ask(fd, ASK_WHO).pid, busy);
    hang_up(fd);
    ck_assert_int_eq(exit_status_of(subject.pid), 0);
    ck_assert_int_eq(complaints(), 2); /* the two commands */
}
END_TEST

START_TEST(a_smart_stop_ends_at_its_deadline)
{
    start(_i, "children=3 shutdown_timeout=200 grace=100");
    int unaware = occupy(NULL);
    reload("watch_phase=1");
    int aware = occupy(NULL);
    int64_t start_us = clock_now_us();
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_SMART), 0);
    ck_assert_int_ge(clock_now_us() - start_us, 300 * US_PER_MS);
    ck_assert(has_ended(subject.pid));
    assert_closed(unaware);
    if (_i == EVENTED) {
        assert_contains(log_text(), "phase 1, reason 3");
        assert_contains(log_text(), "phase 3, reason 3");
    } else {
        ck_assert_int_eq(hear(aware).outcome, CLOSED_AT_DEADLINE);
    }
}
END_TEST

START_TEST(a_fast_stop_waits_for_nobody)
{
    start(_i, "children=6");
    int fd = occupy(NULL);
    load_start(3, ASK_WHO);
    load_await(30);
    if (_i == POSIX) { /* it overtakes a smart stop, too */
        kill(subject.pid, SIGTERM);
        WAIT_UNTIL(count_in_log("stopping once") == 1);
    }
    kill(subject.pid, _i % 2 ? SIGQUIT : SIGINT);
    ck_assert_int_eq(exit_status_of(subject.pid), 0);
    ck_assert_int_eq(count_in_log("child exits"), 6); /* so without SIGKILL */
    load_stop();
    assert_closed(fd);
    ck_assert_int_eq(complaints(), 0);
}
END_TEST

START_TEST(a_fast_stop_kills_a_child_that_does_not_end)
{
    start(POSIX, "children=2");
    pid_t child = holder();
    kill(child, SIGSTOP);
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_FAST), 0);
    ck_assert(has_ended(child));
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_FAST), -ESRCH);
    assert_contains(answer, "no server is running");
}
END_TEST

START_TEST(sigterm_to_one_child_recycles_it_after_its_client)
{
    start(_i, "children=2");
    pid_t child;
    int fd = occupy(&child);
    kill(child, SIGTERM);
    ck_assert_int_eq(ask(fd, ASK_WHO).pid, child);
    hang_up(fd);
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 2 && !row_of(child));
    ck_assert_int_eq(board.totals[DROVER_TOTAL_CRASHED], 0);
    visit();
}
END_TEST

Suite *life_cycle_suite(void)
{
    Suite *suite = suite_create("life_cycle");
    TCase *tests = add_case(suite, "reload");
    tcase_add_loop_test(tests, idle_processes_reload_in_place_and_busy_children_after_their_client,
                        0, KINDS);
    tcase_add_loop_test(tests, a_client_that_comes_after_a_reload_gets_the_new_settings, 0, KINDS);
    tcase_add_loop_test(tests, a_bad_reload_changes_nothing_and_says_why, 0, 3);
    tcase_add_test(tests, a_setting_that_needs_a_restart_says_so);
    tcase_add_loop_test(tests, the_number_of_children_changes_under_load, 0, KINDS);
    tcase_add_test(tests, every_gate_changes_to_every_other_under_load);

    tests = add_case(suite, "stop");
    tcase_add_loop_test(tests, a_smart_stop_waits_for_clients_and_for_nobody_else, 0, KINDS);
    tcase_add_loop_test(tests, a_smart_stop_ends_at_its_deadline, 0, KINDS);
    tcase_add_loop_test(tests, a_fast_stop_waits_for_nobody, 0, KINDS);
    tcase_add_test(tests, a_fast_stop_kills_a_child_that_does_not_end);
    tcase_add_loop_test(tests, sigterm_to_one_child_recycles_it_after_its_client, 0, KINDS);
    return suite;
}
