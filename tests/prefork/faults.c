/* faults.c - processes that die, stop, fail to start or run out of something. */
#include <stdlib.h>
#include <string.h>
#include <sys/sem.h>

#include "harness.h"

/* The child that the next client would reach, or under epoll and without a gate, any. */
static pid_t next_in_line(enum kind kind)
{
    look();
    return kind == EPOLL || kind == UNGATED ? pid_of(DROVER_ROLE_CHILD, 0) : holder();
}

static void assert_no_spin(enum drover_role role)
{
    WAIT_FOR_LULL(cpu_ticks_of(role), sysconf(_SC_CLK_TCK) / 20, usleep(500 * US_PER_MS));
}

static void kill_and_await(pid_t pid)
{
    ck_assert_int_eq(kill(pid, SIGKILL), 0);
    WAIT_UNTIL((look(), !row_of(pid)));
}

START_TEST(a_killed_child_harms_only_its_own_client)
{
    enum { KILLS = 30 };
    start(_i, "children=6");
    load_start(3, ASK_WHO);
    for (int i = 0; i < KILLS; i++) {
        WAIT_UNTIL(children(ANY_STATE) == 6 && children(DROVER_STATE_STARTING) == 0);
        pid_t victim = i % 2 ? next_in_line(_i) : pid_of(DROVER_ROLE_CHILD, i / 2 % 6);
        kill_and_await(victim);
        ck_assert_int_eq(board.tally.last_reaped, victim);
        assert_served_within_a_second();
    }
    struct load_result result = load_stop();
    ck_assert_int_eq(result.refused, 0);
    ck_assert_int_le(result.dropped, _i == EVENTED ? 3 * KILLS : KILLS);
    ck_assert_int_eq(total(DROVER_TOTAL_CRASHED), KILLS);
    ck_assert_int_eq(count_in_log("was killed by signal 9"), KILLS);
}
END_TEST

START_TEST(all_processes_but_the_supervisor_may_die_at_once)
{
    start(_i, "children=8");
    load_start(3, ASK_WHO);
    for (int round = 0; round < 3; round++) {
        load_await(20);
        WAIT_UNTIL(children(ANY_STATE) == 8 && children(DROVER_STATE_STARTING) == 0);
        pid_t victims[16];
        size_t count = 0;
        for (size_t i = 0; i < board.count; i++) {
            if (board.rows[i][DROVER_FIELD_ROLE] != DROVER_ROLE_SUPERVISOR)
                victims[count++] = (pid_t)board.rows[i][DROVER_FIELD_PID];
        }
        for (size_t i = 0; i < count; i++)
            kill(victims[i], SIGKILL);
        for (size_t i = 0; i < count; i++)
            WAIT_UNTIL(has_ended(victims[i]));
        assert_served_within_a_second();
    }
    ck_assert_int_eq(load_stop().refused, 0);
}
END_TEST

START_TEST(a_stopped_holder_stalls_accepting_for_less_than_a_second)
{
    start(_i, "children=4");
    pid_t stopped[3];
    for (int i = 0; i < 3; i++) {
        stopped[i] = _i == EPOLL || _i == UNGATED ? pid_of(DROVER_ROLE_CHILD, i) : holder();
        kill(stopped[i], SIGSTOP);
        WAIT_UNTIL(is_stopped(stopped[i]));
        assert_served_within_a_second();
        WAIT_UNTIL(children(DROVER_STATE_BUSY) == 0);
    }
    for (int i = 0; i < 3; i++)
        kill(stopped[i], SIGCONT);
    for (int i = 0; i < 4; i++) /* which takes every blocking child */
        occupy(NULL);
}
END_TEST

START_TEST(so_does_a_holder_in_a_debugger)
{
    start(_i, "children=4");
    pid_t traced = next_in_line(_i);
    hold_in_debugger(traced);
    for (int i = 0; i < 10; i++)
        assert_served_within_a_second();
    leave_debugger(traced);
    for (int i = 0; i < 4; i++)
        occupy(NULL);
}
END_TEST

START_TEST(the_lobby_opens_if_the_only_idle_child_is_in_a_debugger)
{
    start(_i, "children=1 wait_timeout=100");
    pid_t traced = next_in_line(_i);
    hold_in_debugger(traced);
    ck_assert_int_eq(hear(dial()).outcome, DROVER_REFUSED_TIMEOUT);
    reload("wait_timeout=0");
    leave_debugger(traced);
    ck_assert_int_eq(visit().pid, traced);
}
END_TEST

START_TEST(a_process_that_a_hook_forked_is_no_orphan)
{
    start(_i, "children=2");
    ck_assert_int_eq(ask(dial(), ASK_FORK).outcome, SERVED);
    visit();
}
END_TEST

START_TEST(orphans_finish_their_clients_and_a_new_start_works_at_once)
{
    start(_i, "children=4");
    pid_t busy;
    int fd = occupy(&busy), semaphore = find_semaphore();
    ck_assert_int_eq(semaphore >= 0, _i == SYSV);
    pid_t idle = next_in_line(_i);
    kill(subject.pid, SIGKILL);
    start(_i, "children=2 marker=2 port=%d", subject.port);

    for (int i = 0; i < 10; i++)
        ck_assert_int_eq(visit().marker, 2);
    ck_assert_int_eq(ask(dial_unix(SOCKET_FILE), ASK_WHO).marker, 2);
    ck_assert_int_eq(pid_in_file(), subject.pid);
    if (idle != busy)
        WAIT_UNTIL(has_ended(idle));
    ck_assert_int_eq(ask(fd, ASK_WHO).pid, busy);
    hang_up(fd);
    WAIT_UNTIL(has_ended(busy));
    ck_assert_int_eq(semctl(semaphore, 0, GETVAL), -1);
}
END_TEST

START_TEST(children_that_changed_their_credentials_still_notice_the_supervisor_s_death)
{
    start(_i ? EVENTED : POSIX, "children=2 change_group=1");
    kill(subject.pid, SIGKILL);
    await_end_of_all();
    unlink(PID_FILE);
    unlink(SOCKET_FILE);
}
END_TEST

START_TEST(no_semaphore_outlives_a_stop_or_accumulates_over_crashes)
{
    start(SYSV, "children=2");
    for (int round = 0; round < 3; round++) {
        int semaphore = find_semaphore();
        ck_assert_int_ge(semaphore, 0);
        for (int pass = 0; pass < 2; pass++) {
            for (size_t i = 0; i < board.count; i++)
                kill((pid_t)board.rows[i][DROVER_FIELD_PID], pass ? SIGKILL : SIGSTOP);
        }
        await_end_of_all();
        ck_assert_int_ge(semctl(semaphore, 0, GETVAL), 0);
        start(SYSV, "children=2 port=%d", subject.port);
        ck_assert_int_eq(semctl(semaphore, 0, GETVAL), -1);
    }
    int semaphore = find_semaphore();
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_SMART), 0);
    ck_assert_int_eq(semctl(semaphore, 0, GETVAL), -1);
}
END_TEST

START_TEST(a_new_binary_that_dies_leaves_no_semaphore_and_no_file)
{
    start(SYSV, "children=2");
    struct semid_ds status = { 0 };
    ck_assert_int_eq(semctl(find_semaphore(), 0, IPC_STAT, &status), 0);
    amend("start_failure=3 unix=second unix=third pid_file=fourth");
    ck_assert_int_eq(command(DROVER_COMMAND_UPGRADE), -ECANCELED);
    ck_assert_int_eq(semget(status.sem_perm.__key ^ 1, 0, 0), -1); /* the next generation's key */
    ck_assert(access("second", F_OK) < 0 && access("third", F_OK) < 0 &&
              access("fourth", F_OK) < 0);
    ask(dial_unix(SOCKET_FILE), ASK_WHO);
    ck_assert_int_eq(pid_in_file(), subject.pid);
}
END_TEST

START_TEST(a_semaphore_that_is_removed_is_made_again)
{
    start(SYSV, "children=3");
    ck_assert_int_eq(semctl(find_semaphore(), 0, IPC_RMID), 0);
    for (int i = 0; i < 5; i++)
        assert_served_within_a_second();
    ck_assert_int_ge(find_semaphore(), 0);
}
END_TEST

START_TEST(a_child_that_cannot_start_causes_back_off_and_one_line)
{
    bool crashes = _i % 2;
    int64_t start_us = clock_now_us();
    start(_i, "children=8 start_failure=%d", crashes ? 2 : 1);
    WAIT_UNTIL(tally()->child_starts >= 8 + 4);
    ck_assert_int_ge(clock_now_us() - start_us, (50 + 100 + 200 + 400) * US_PER_MS);
    ck_assert_int_eq(count_in_log("error: "), 1);
    ck_assert_int_eq(count_in_log("warning: "), 0);
    assert_contains(log_text(), crashes ? "was killed by signal 6 (Aborted) while starting"
                                        : "could not start: the backend is away; backing off");
    reload("start_failure=0");
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 8);
    visit();
}
END_TEST

START_TEST(a_child_that_hangs_while_starting_does_not_prolong_the_back_off)
{
    start(_i ? EVENTED : POSIX, "children=1");
    reload("children=4 hanging_start=5");
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 3);
    ck_assert_int_eq(children(DROVER_STATE_STARTING), 1);
}
END_TEST

START_TEST(libevent_s_variables_do_not_make_the_lobby_spin)
{
    setenv("EVENT_NOEPOLL", "1", 1);
    start(POSIX, "children=1");
    occupy(NULL);
    say(dial(), ASK_WHO);
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 1);
    int64_t before = switches_of(DROVER_ROLE_LOBBY);
    WAIT_UNTIL(switches_of(DROVER_ROLE_LOBBY) > before + 3); /* it goes to sleep again and again */
}
END_TEST

START_TEST(a_failing_fork_causes_back_off_and_one_line)
{
    /* The limit on processes does not bind root. */
    start(_i, "children=2 %s", geteuid() == 0 ? "user=nobody" : "");
    reload("no_processes=1 children=6");
    WAIT_UNTIL(count_in_log("could not fork") > 0);
    look();
    assert_no_spin(DROVER_ROLE_SUPERVISOR);
    ck_assert_int_eq(count_in_log("could not fork"), 1);
    visit();
    reload("no_processes=0");
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 6);
}
END_TEST

START_TEST(a_full_descriptor_table_causes_back_off_and_loses_no_client)
{
    start(_i, "children=3");
    reload("no_descriptors=1");
    WAIT_UNTIL(tally()->reloads[DROVER_ROLE_CHILD] == 3 &&
               board.tally.reloads[DROVER_ROLE_LOBBY] == (_i != EVENTED));
    int fd = dial();
    say(fd, ASK_WHO);
    WAIT_UNTIL(count_in_log("could not accept a client: Too many open files") > 0);
    assert_no_spin(DROVER_ROLE_CHILD);
    ck_assert_int_eq(count_in_log("could not accept"), 1);
    reload("no_descriptors=0");
    ck_assert_int_eq(hear(fd).outcome, SERVED);
}
END_TEST

START_TEST(log_lines_are_whole_and_none_is_lost)
{
    enum { LAST_WORDS = 10 };
    start(POSIX, "children=200 max_connections=2");
    load_start(16, ASK_LOG);
    load_await(400);
    int logged = load_stop().served;
    for (int i = 0; i < LAST_WORDS; i++) {
        int fd = dial();
        say(fd, ASK_LOG_AND_DIE);
        assert_closed(fd);
    }
    char line[LONG_LINE + 4] = "] ";
    memset(line + 2, '#', LONG_LINE);
    line[LONG_LINE + 2] = '\n';
    ck_assert_int_eq(count_in_log(line), logged + LAST_WORDS);
    ck_assert_int_eq(count_in_log("] #"), logged + LAST_WORDS);
}
END_TEST

Suite *faults_suite(void)
{
    Suite *suite = suite_create("faults");
    TCase *tests = add_case(suite, "deaths");
    tcase_add_loop_test(tests, a_killed_child_harms_only_its_own_client, 0, KINDS);
    tcase_add_loop_test(tests, all_processes_but_the_supervisor_may_die_at_once, 0, KINDS);
    tcase_add_loop_test(tests, a_stopped_holder_stalls_accepting_for_less_than_a_second, 0, KINDS);
    tcase_add_loop_test(tests, so_does_a_holder_in_a_debugger, 0, KINDS);
    tcase_add_loop_test(tests, orphans_finish_their_clients_and_a_new_start_works_at_once, 0,
                        KINDS);
    tcase_add_test(tests, no_semaphore_outlives_a_stop_or_accumulates_over_crashes);
    tcase_add_loop_test(tests, the_lobby_opens_if_the_only_idle_child_is_in_a_debugger, 0,
                        BLOCKING_KINDS);
    tcase_add_loop_test(tests, a_process_that_a_hook_forked_is_no_orphan, 0, KINDS);
    tcase_add_test(tests, a_new_binary_that_dies_leaves_no_semaphore_and_no_file);
    tcase_add_loop_test(
        tests, children_that_changed_their_credentials_still_notice_the_supervisor_s_death, 0, 2);
    tcase_add_test(tests, a_semaphore_that_is_removed_is_made_again);
    tcase_add_test(tests, log_lines_are_whole_and_none_is_lost);

    tests = add_case(suite, "back-off");
    tcase_add_loop_test(tests, a_child_that_cannot_start_causes_back_off_and_one_line, 0, KINDS);
    tcase_add_loop_test(tests, a_child_that_hangs_while_starting_does_not_prolong_the_back_off, 0,
                        2);
    tcase_add_test(tests, libevent_s_variables_do_not_make_the_lobby_spin);
    tcase_add_loop_test(tests, a_failing_fork_causes_back_off_and_one_line, 0, GATES);
    tcase_add_loop_test(tests, a_full_descriptor_table_causes_back_off_and_loses_no_client, 0,
                        KINDS);
    return suite;
}
