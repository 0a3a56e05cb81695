/* limits.c - children that hang, grow, retire or leak, and what an operator sees of them. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "harness.h"

static int make_hang(pid_t *child)
{
    int fd = occupy(child);
    say(fd, ASK_HANG);
    return fd;
}

START_TEST(hung_children_are_logged_killed_and_replaced)
{
    start(_i, "children=2 client_timeout=500");
    pid_t child;
    int64_t began_us = clock_now_us();
    int fds[] = { make_hang(&child), make_hang(NULL) };
    assert_closed(fds[0]);
    ck_assert_int_ge(clock_now_us() - began_us, 500 * US_PER_MS);
    assert_closed(fds[1]);
    ck_assert_int_ne(visit().pid, child);
    char line[64];
    snprintf(line, sizeof line, "warning: child %d has hung for ", child);
    ck_assert_int_eq(count_in_log(line), 1);
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 2 && !row_of(child));
    ck_assert_int_ge(board.totals[DROVER_TOTAL_TIMED_OUT], 2);
    ck_assert_int_eq(WTERMSIG(board.tally.last_status), SIGKILL);
}
END_TEST

START_TEST(neither_a_heartbeat_nor_waiting_for_clients_is_a_hang)
{
    start(_i ? EVENTED : POSIX, "children=3 client_timeout=%d", WORK_MS * 2 / 3);
    int silent = _i ? occupy(NULL) : -1, fd = dial();
    ask(fd, ASK_WORK);
    hang_up(fd);
    if (_i)
        ask(silent, ASK_WHO);
    ck_assert_int_eq(total(DROVER_TOTAL_TIMED_OUT), 0);
}
END_TEST

START_TEST(a_timeout_from_a_reload_ends_a_hang_that_would_hold_up_a_stop)
{
    start(_i ? EVENTED : POSIX, "children=2 shutdown_timeout=0");
    int fd = make_hang(NULL);
    reload("client_timeout=500");
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_SMART), 0);
    assert_closed(fd);
}
END_TEST

/* After a stall, the next child may take the second client instead. */
static void hang_child_and_lobby(void)
{
    int first = make_hang(NULL), second = dial();
    say(second, ASK_HANG);
    assert_closed(first);
    assert_closed(second);
}

START_TEST(a_hang_in_another_hook_counts_too)
{
    static const char *const hangs[] = { "hanging_start=1", "hanging_exit=1 max_connections=1",
                                         "inspect=1" };
    start(POSIX, "children=1 client_timeout=500 %s", hangs[_i]);
    if (_i == 2)
        WAIT_UNTIL((hang_child_and_lobby(), count_in_log("warning: lobby") > 0));
    visit();
    WAIT_UNTIL(total(DROVER_TOTAL_TIMED_OUT) > 0);
    visit();
}
END_TEST

START_TEST(a_child_that_has_grown_or_retires_is_replaced_after_its_client)
{
    start(_i % 2 ? EVENTED : POSIX, "children=1 max_memory=%d", GROWTH - 1);
    pid_t child = visit().pid;
    int fd = dial();
    ck_assert_int_eq(ask(fd, _i / 2 ? ASK_GROW : ASK_RETIRE).pid, child);
    if (_i % 2)
        WAIT_UNTIL(children(DROVER_STATE_DRAINING) == 1);
    ask(fd, ASK_WHO);
    hang_up(fd);
    ck_assert_int_ne(visit().pid, child);
    WAIT_UNTIL((look(), !row_of(child)));
    ck_assert_int_eq(board.totals[DROVER_TOTAL_RECYCLED], 1);
    ck_assert_int_eq(board.totals[DROVER_TOTAL_CRASHED], 0);
    ck_assert_int_eq(board.tally.last_status, 0);
    ck_assert_int_eq(count_in_log("child_max_memory is"), _i / 2);
}
END_TEST

START_TEST(jitter_spreads_the_number_of_clients_that_children_serve)
{
    start(_i ? EVENTED : POSIX, "children=1 max_connections=4 jitter=100");
    int least = 100, most = 0;
    pid_t next = visit().pid;
    for (int i = 0; i < 16; i++) {
        int served = 0;
        for (pid_t child = next; next == child; next = visit().pid)
            served++;
        least = served < least ? served : least;
        most = served > most ? served : most;
        WAIT_UNTIL(children(ANY_STATE) == 1); /* too many that drain would put off recycling */
    }
    ck_assert_int_ge(least, 4);
    ck_assert_int_le(most, 8);
    ck_assert_int_lt(least, most);
}
END_TEST

START_TEST(the_scoreboard_says_since_when_a_child_is_busy)
{
    start(_i ? EVENTED : POSIX, "children=1");
    pid_t child = pid_of(DROVER_ROLE_CHILD, 0);
    ck_assert_int_eq(row_of(child)[DROVER_FIELD_BUSY_SINCE], 0);
    WAIT_UNTIL(clock_wall_us() / US_PER_MS > row_of(child)[DROVER_FIELD_START_TIME] + 300);
    int64_t before = clock_wall_us() / US_PER_MS;
    int fd = occupy(NULL);
    look();
    /* It is worked out from readings of two clocks. */
    ck_assert_int_ge(row_of(child)[DROVER_FIELD_BUSY_SINCE], before - 200);
    ck_assert_int_le(row_of(child)[DROVER_FIELD_BUSY_SINCE], clock_wall_us() / US_PER_MS + 200);
    hang_up(fd);
    WAIT_UNTIL((look(), row_of(child)[DROVER_FIELD_BUSY_SINCE] == 0));
}
END_TEST

START_TEST(the_reaped_hook_hears_the_exit_status)
{
    start(POSIX, "children=1");
    say(occupy(NULL), ASK_EXIT);
    WAIT_UNTIL(tally()->reaped == 1);
    ck_assert(WIFEXITED(board.tally.last_status));
    ck_assert_int_eq(WEXITSTATUS(board.tally.last_status), 7);
}
END_TEST

/* As ps shows it. */
static const char *title_of(pid_t pid)
{
    static char text[1024];
    snprintf(text, sizeof text, "/proc/%d/cmdline", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    ck_assert_int_gt(size, 0);
    while (size > 0 && text[size - 1] == '\0')
        size--;
    text[size] = '\0';
    while (size-- > 0)
        text[size] = text[size] ? text[size] : ' ';
    return text;
}

START_TEST(titles_show_in_ps_and_spoil_neither_the_environment_nor_an_upgrade)
{
    char first[300] = "FIRST=";
    memset(first + strlen(first), 'x', 280);
    environ[0] = first;
    start(POSIX, "children=1");
    ck_assert_str_eq(title_of(subject.pid), "subject settings");
    ck_assert_str_eq(title_of(pid_of(DROVER_ROLE_CHILD, 0)), "subject: child");
    ck_assert_str_eq(title_of(pid_of(DROVER_ROLE_LOBBY, 0)), "subject: lobby");
    ck_assert_str_eq(title_of(pid_of(DROVER_ROLE_HELPER, 0)), "subject: helper status");
    int fd = dial();
    const char *title = title_of(ask(fd, ASK_TITLE).pid);
    assert_contains(title, "subject: app?db 000");
    ck_assert_int_eq(strlen(title), 255);
    ask(fd, ASK_SPAWN);
    assert_contains(log_text(), first);
    hang_up(fd);
    ck_assert_int_eq(command(DROVER_COMMAND_UPGRADE), 0);
    ck_assert_str_eq(title_of(subject.pid), "subject settings");
}
END_TEST

__attribute__((weak, visibility("default"))) void __lsan_do_leak_check(void);

START_TEST(a_leak_in_a_child_is_reported_if_the_build_has_leak_sanitizer)
{
    start(_i % 2 ? EVENTED : POSIX, "children=2");
    int fd = dial();
    ask(fd, ASK_LEAK);
    hang_up(fd);
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_SMART), 0);
    ck_assert_int_eq(count_in_log("LeakSanitizer: detected memory leaks"),
                     __lsan_do_leak_check != NULL);
    /* The compiler may make several call sites of one, and each gets a report. */
    ck_assert_int_eq(count_in_log(" in misbehave ") > 0, __lsan_do_leak_check != NULL);
    unlink("log");
}
END_TEST

Suite *limits_suite(void)
{
    Suite *suite = suite_create("limits");
    TCase *tests = add_case(suite, "limits");
    tcase_add_loop_test(tests, hung_children_are_logged_killed_and_replaced, 0, KINDS);
    tcase_add_loop_test(tests, neither_a_heartbeat_nor_waiting_for_clients_is_a_hang, 0, 2);
    tcase_add_loop_test(tests, a_timeout_from_a_reload_ends_a_hang_that_would_hold_up_a_stop, 0, 2);
    tcase_add_loop_test(tests, a_hang_in_another_hook_counts_too, 0, 3);
    tcase_add_loop_test(tests, a_child_that_has_grown_or_retires_is_replaced_after_its_client, 0,
                        4);
    tcase_add_loop_test(tests, jitter_spreads_the_number_of_clients_that_children_serve, 0, 2);
    tcase_add_loop_test(tests, the_scoreboard_says_since_when_a_child_is_busy, 0, 2);
    tcase_add_test(tests, the_reaped_hook_hears_the_exit_status);
    tcase_add_test(tests, titles_show_in_ps_and_spoil_neither_the_environment_nor_an_upgrade);
    tcase_add_loop_test(tests, a_leak_in_a_child_is_reported_if_the_build_has_leak_sanitizer, 0, 2);
    return suite;
}
