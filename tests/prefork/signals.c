/* signals.c - signals that the application has chosen, reopening logs, and programs it starts. */
#include <stdlib.h>
#include <string.h>

#include "harness.h"

static void choose(int number, enum drover_signal_action action)
{
    amend("signal%d=%d", number, action);
}

/* Each signal goes to the whole group, as a terminal or systemd sends it. */
static void launch_as_group(void)
{
    subject.own_group = true;
    subject.pid = launch();
    await_start();
}

START_TEST(signals_can_be_those_of_nginx_or_apache)
{
    configure(_i, "children=2");
    choose(SIGTERM, DROVER_SIGNAL_STOP_FAST);
    choose(SIGINT, DROVER_SIGNAL_HOOK);
    choose(SIGQUIT, DROVER_SIGNAL_STOP_SMART);
    choose(SIGUSR1, DROVER_SIGNAL_RELOAD);
    choose(SIGHUP, DROVER_SIGNAL_IGNORE);
    choose(SIGWINCH, DROVER_SIGNAL_UPGRADE);
    launch_as_group();
    int fd = occupy(NULL);
    kill(-subject.pid, SIGHUP);
    kill(-subject.pid, SIGINT);
    WAIT_UNTIL(tally()->last_signal == SIGINT);
    ck_assert_int_eq(count_in_log("settings reloaded"), 0);
    kill(-subject.pid, SIGUSR1);
    WAIT_UNTIL(count_in_log("settings reloaded") == 1);
    kill(-subject.pid, SIGWINCH);
    WAIT_UNTIL(count_in_log("has taken over") == 1);
    ask(fd, ASK_WHO);

    kill(-subject.pid, SIGQUIT);
    WAIT_UNTIL(count_in_log("stopping once") == 2);
    ask(fd, ASK_WHO);
    kill(pid_in_file(), SIGTERM);
    assert_closed(fd);
    ck_assert_int_eq(exit_status_of(subject.pid), 0);
    await_end_of_all();
    ck_assert_int_eq(count_in_log("killed by"), 0);
}
END_TEST

START_TEST(commands_stop_a_server_that_no_signal_stops)
{
    configure(POSIX, "children=2");
    choose(SIGTERM, DROVER_SIGNAL_IGNORE);
    choose(SIGINT, DROVER_SIGNAL_IGNORE);
    choose(SIGQUIT, DROVER_SIGNAL_IGNORE);
    launch_as_group();
    int fd = occupy(NULL);
    kill(-subject.pid, SIGTERM);
    kill(-subject.pid, SIGINT);
    ask(fd, ASK_WHO);

    /* The new generation has the usual signals, and must still reach the old one. */
    configure(POSIX, "children=2");
    ck_assert_int_eq(command(DROVER_COMMAND_UPGRADE), 0);
    ask(fd, ASK_WHO);
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_FAST), 0);
    assert_closed(fd);
    ck_assert_int_eq(count_in_log("stopping now"), 2);
    ck_assert_int_eq(count_in_log("killed by"), 0);
}
END_TEST

START_TEST(a_signal_that_is_left_alone_kills_and_the_orphans_still_end)
{
    configure(POSIX, "children=2");
    choose(SIGTERM, DROVER_SIGNAL_NONE);
    launch_as_group();
    kill(subject.pid, SIGTERM);
    ck_assert_int_eq(exit_status_of(subject.pid), -SIGTERM);
    await_end_of_all();
    ck_assert_int_eq(count_in_log("child exits"), 2);
    unlink(PID_FILE);
    unlink(SOCKET_FILE);
}
END_TEST

START_TEST(some_signals_cannot_be_chosen)
{
    drover_server *server = drover_server_new(NULL);
    const int refused[] = { -1, 0, SIGKILL, SIGCHLD, SIGSEGV, SIGRTMIN - 1, SIGRTMAX - 1, NSIG };
    for (size_t i = 0; i < sizeof refused / sizeof refused[0]; i++)
        ck_assert_int_eq(drover_server_set_signal(server, refused[i], DROVER_SIGNAL_HOOK), -EINVAL);
    ck_assert_int_eq(drover_server_set_signal(server, SIGUSR1, DROVER_SIGNAL_NONE), -EINVAL);
    ck_assert_int_eq(drover_server_set_signal(server, SIGHUP, (enum drover_signal_action)99),
                     -EINVAL);
    ck_assert_int_eq(drover_server_set_signal(server, SIGRTMAX, DROVER_SIGNAL_HOOK), 0);
    drover_server_free(server);
}
END_TEST

START_TEST(every_process_reopens_its_logs_and_a_busy_child_after_its_client)
{
    start(_i, "children=3");
    int fd = occupy(NULL);
    kill(subject.pid, SIGUSR1);
    WAIT_UNTIL(tally()->log_reopens[DROVER_ROLE_CHILD] == (_i == EVENTED ? 3 : 2) &&
               board.tally.log_reopens[DROVER_ROLE_LOBBY] == (_i != EVENTED) &&
               board.tally.log_reopens[DROVER_ROLE_HELPER] == 1);
    ck_assert_int_eq(board.tally.log_reopens[DROVER_ROLE_SUPERVISOR], 1);
    hang_up(fd);
    WAIT_UNTIL(tally()->log_reopens[DROVER_ROLE_CHILD] == 3);
}
END_TEST

START_TEST(a_command_reopens_the_logs_of_a_busy_child_of_the_old_generation)
{
    start(POSIX, "children=1 watch_phase=1");
    int fd = occupy(NULL);
    ck_assert_int_eq(command(DROVER_COMMAND_UPGRADE), 0);
    ck_assert_int_eq(command(DROVER_COMMAND_REOPEN_LOGS), 0);
    ck_assert_str_eq(answer, "logs reopened");
    WAIT_UNTIL(tally()->log_reopens[DROVER_ROLE_SUPERVISOR] == 2 &&
               board.tally.log_reopens[DROVER_ROLE_CHILD] == 1);
    ck_assert_int_eq(ask(fd, ASK_WHO).generation, 1);
}
END_TEST

/* Without the signals above 31, two of which glibc keeps for itself. */
static unsigned long long logged_mask(const char *name)
{
    assert_contains(log_text(), name);
    return strtoull(strstr(log_text(), name) + strlen(name), NULL, 16) & 0x7fffffff;
}

START_TEST(a_program_that_is_started_as_the_manual_says_has_clean_signals)
{
    start(POSIX, "children=1");
    ask(dial(), ASK_SPAWN);
    ck_assert_int_eq(logged_mask("SigBlk:"), 0);
    ck_assert_int_eq(logged_mask("SigIgn:"), 0);
}
END_TEST

Suite *signals_suite(void)
{
    Suite *suite = suite_create("signals");
    TCase *tests = add_case(suite, "signals");
    tcase_add_loop_test(tests, signals_can_be_those_of_nginx_or_apache, 0, KINDS);
    tcase_add_test(tests, commands_stop_a_server_that_no_signal_stops);
    tcase_add_test(tests, a_signal_that_is_left_alone_kills_and_the_orphans_still_end);
    tcase_add_test(tests, some_signals_cannot_be_chosen);
    tcase_add_loop_test(tests, every_process_reopens_its_logs_and_a_busy_child_after_its_client, 0,
                        KINDS);
    tcase_add_test(tests, a_command_reopens_the_logs_of_a_busy_child_of_the_old_generation);
    tcase_add_test(tests, a_program_that_is_started_as_the_manual_says_has_clean_signals);
    return suite;
}
