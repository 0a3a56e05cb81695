/* upgrade.c - replacing the binary of a running server. */
#include "harness.h"

static void upgrade(void)
{
    ck_assert_msg(command(DROVER_COMMAND_UPGRADE) == 0, "%s", answer);
}

static void link_program(const char *target)
{
    unlink(PROGRAM_LINK);
    ck_assert_int_eq(symlink(target, PROGRAM_LINK), 0);
}

START_TEST(upgrades_under_load_refuse_nobody_and_keep_the_limit_and_the_area)
{
    start(_i, "children=3");
    pid_t first = subject.pid;
    load_start(6, ASK_WHO);
    for (int generation = 2; generation <= 5; generation++) {
        load_await(50);
        pid_t old = subject.pid;
        upgrade();
        ck_assert_int_ne(subject.pid, old);
        if (old == first)
            ck_assert_int_eq(exit_status_of(old), 0);
        WAIT_UNTIL(has_ended(old));
        ck_assert_int_eq(visit().generation, generation);
    }
    struct load_result result = load_stop();
    ck_assert_int_eq(result.refused + result.dropped, 0);
    ck_assert_int_eq(total(DROVER_TOTAL_ACCEPTS), result.served + 4);
    ck_assert_int_eq(board.tally.connections, result.served + 4);
    ck_assert_int_eq(board.tally.fresh_starts, 1);
    ck_assert_int_le(board.tally.most_busy, 3);
    ck_assert_int_eq(ask(dial_unix(SOCKET_FILE), ASK_WHO).generation, 5);
}
END_TEST

START_TEST(busy_old_children_count_and_waiters_move_to_the_new_lobby_in_order)
{
    start(_i, "children=2");
    int busy[] = { occupy(NULL), occupy(NULL) }, waiters[4];
    int64_t queued = total(DROVER_TOTAL_QUEUED);
    for (int i = 0; i < 4; i++) {
        if (i == 2) {
            kill(subject.pid, SIGUSR2);
            WAIT_UNTIL(count_in_log("has taken over") == 1);
        }
        waiters[i] = dial();
        say(waiters[i], ASK_WHO);
        WAIT_UNTIL(total(DROVER_TOTAL_QUEUED) == queued + i + 1);
    }
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 4 && children(ANY_STATE) == 2);

    hang_up(busy[0]);
    for (int i = 0; i < 4; i++) {
        struct reply reply = hear(waiters[i]);
        ck_assert_int_eq(reply.generation, 2);
        ck_assert_int_eq(reply.order, 3 + i);
        hang_up(waiters[i]);
    }
    ck_assert_int_eq(ask(busy[1], ASK_WHO).generation, 1);
    hang_up(busy[1]);
    ck_assert_int_eq(exit_status_of(subject.pid), 0);
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 2);
    ck_assert_int_eq(board.tally.most_busy, 2);
}
END_TEST

START_TEST(an_upgrade_is_no_overload_even_if_nobody_may_wait)
{
    start(_i, "children=16 max_waiting=0 exit_delay=40");
    load_start(2, ASK_WHO);
    for (int i = 0; i < 3; i++) {
        load_await(20);
        upgrade();
    }
    load_await(20);
    load_stop_unharmed();
}
END_TEST

START_TEST(the_old_generation_drains_until_the_deadline)
{
    start(_i, "children=2 shutdown_timeout=200 grace=100 watch_phase=1");
    pid_t old = subject.pid;
    int fd = occupy(NULL);
    upgrade();
    ck_assert_int_eq(exit_status_of(old), 0);
    if (_i == EVENTED)
        assert_contains(log_text(), "phase 1, reason 2");
    else
        ck_assert_int_eq(hear(fd).outcome, CLOSED_AT_DEADLINE);
    assert_closed(fd);
    ck_assert_int_eq(visit().generation, 2);
    ck_assert_int_eq(pid_in_file(), subject.pid);
}
END_TEST

START_TEST(the_old_binary_carries_on_if_the_new_one_fails)
{
    static const struct {
        const char *program, *settings, *message;
    } failures[] = {
        { "missing", "", "could not run" },
        { "/bin/false", "", "exited with status 1" },
        { SUBJECT_PROGRAM, "colour=blue", "unknown setting colour" },
        { SUBJECT_PROGRAM, "area_version=7", "the shared area has version 0" },
        { SUBJECT_PROGRAM, "unix=second start_failure=1", "could not start: the backend is away" },
        { SUBJECT_PROGRAM, "pid_file=second start_failure=2", "was killed by signal 6" },
        { SUBJECT_PROGRAM, "unix=missing/socket", "could not listen on Unix socket" },
    };
    enum kind kind = _i % KINDS;
    start(kind, "children=3");
    load_start(3, ASK_WHO);
    link_program(failures[_i].program);
    amend("%s", failures[_i].settings);
    ck_assert_int_eq(command(DROVER_COMMAND_UPGRADE), -ECANCELED);
    assert_contains(answer, failures[_i].message);
    assert_contains(log_text(), "upgrade failed, and the old binary carries on");
    ck_assert_int_eq(pid_in_file(), subject.pid);
    ck_assert_int_eq(ask(dial_unix(SOCKET_FILE), ASK_WHO).generation, 1);

    link_program(SUBJECT_PROGRAM);
    configure(kind, "children=3");
    upgrade();
    load_await(30);
    load_stop_unharmed();
}
END_TEST

START_TEST(a_stop_reaches_every_generation)
{
    start(_i, "children=3");
    pid_t first = subject.pid;
    int fds[2];
    for (int i = 0; i < 2; i++) {
        WAIT_UNTIL(visit().generation == i + 1);
        fds[i] = occupy(NULL);
        upgrade();
    }
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_FAST), 0);
    ck_assert_int_eq(exit_status_of(first), 0);
    assert_closed(fds[0]);
    assert_closed(fds[1]);
}
END_TEST

static int processes_of(int generation)
{
    look();
    int count = 0;
    for (size_t i = 0; i < board.count; i++)
        count += board.rows[i][DROVER_FIELD_GENERATION] == generation;
    return count;
}

START_TEST(killing_the_old_supervisor_does_not_harm_the_new)
{
    start(_i, "children=2");
    pid_t old = subject.pid, child;
    int fd = occupy(&child);
    upgrade();
    kill(old, SIGKILL);
    WAIT_UNTIL(processes_of(1) == 1);
    ck_assert(row_of(child));
    ck_assert_int_eq(visit().generation, 2);
    ck_assert_int_eq(ask(fd, ASK_WHO).pid, child);
    hang_up(fd);
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 2 && !row_of(child));
    ck_assert_int_eq(board.tally.last_reaped, child);
    ck_assert_int_eq(board.tally.last_status, -1);
}
END_TEST

START_TEST(an_upgrade_may_change_addresses_and_the_kind_of_children)
{
    start(POSIX, "children=1 unix=old");
    int busy = occupy(NULL), waiter = dial();
    say(waiter, ASK_WHO);
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 1);
    configure(EVENTED, "children=2 unix=new");
    upgrade();
    ck_assert_int_eq(hear(waiter).generation, 2);
    ck_assert_int_eq(ask(dial_unix("new"), ASK_WHO).generation, 2);
    ck_assert_int_eq(access("old", F_OK), -1);
    ck_assert_int_eq(ask(busy, ASK_WHO).generation, 1);
}
END_TEST

START_TEST(a_lobby_that_relays_outlives_the_upgrade)
{
    start(POSIX, "children=1 inspect=1");
    pid_t old = subject.pid;
    int busy = occupy(NULL), relayed = dial();
    say(relayed, ASK_RELAY);
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 1);
    upgrade();
    hang_up(busy);
    ck_assert_int_eq(hear(relayed).generation, 2);
    ask(relayed, ASK_WHO);
    ck_assert(!has_ended(old));
    hang_up(relayed);
    ck_assert_int_eq(exit_status_of(old), 0);
}
END_TEST

Suite *upgrade_suite(void)
{
    Suite *suite = suite_create("upgrade");
    TCase *tests = add_case(suite, "upgrade");
    tcase_add_loop_test(tests, upgrades_under_load_refuse_nobody_and_keep_the_limit_and_the_area, 0,
                        KINDS);
    tcase_add_loop_test(tests, busy_old_children_count_and_waiters_move_to_the_new_lobby_in_order,
                        0, BLOCKING_KINDS);
    tcase_add_loop_test(tests, an_upgrade_is_no_overload_even_if_nobody_may_wait, 0, GATES);
    tcase_add_loop_test(tests, the_old_generation_drains_until_the_deadline, 0, KINDS);
    tcase_add_loop_test(tests, the_old_binary_carries_on_if_the_new_one_fails, 0, 7);
    tcase_add_loop_test(tests, a_stop_reaches_every_generation, 0, KINDS);
    tcase_add_loop_test(tests, killing_the_old_supervisor_does_not_harm_the_new, 0, KINDS);
    tcase_add_test(tests, an_upgrade_may_change_addresses_and_the_kind_of_children);
    tcase_add_test(tests, a_lobby_that_relays_outlives_the_upgrade);
    return suite;
}
