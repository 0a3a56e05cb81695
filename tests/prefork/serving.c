/* serving.c - gates, recycling, idle ticks, the scoreboard, and how evented children share load. */
#include <netinet/in.h>
#include <stdlib.h>

#include "harness.h"

START_TEST(every_client_is_served_and_counted)
{
    start(_i, "children=6");
    load_start(4, ASK_WHO);
    load_await(500);
    struct load_result result = load_stop();
    ck_assert_int_eq(result.refused + result.dropped, 0);
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 6 && all_asleep());
    look();
    int64_t served = 0, wasted = 0;
    for (int i = 0; i < 6; i++) {
        const int64_t *row = row_of(pid_of(DROVER_ROLE_CHILD, i));
        served += row[DROVER_FIELD_SERVED];
        wasted += row[DROVER_FIELD_WASTED_WAKEUPS];
        ck_assert_int_eq(row[DROVER_FIELD_OPEN], 0);
        ck_assert_int_eq(row[DROVER_FIELD_GENERATION], 1);
        ck_assert_int_lt(llabs(clock_wall_us() / US_PER_MS - row[DROVER_FIELD_START_TIME]), 100000);
    }
    ck_assert_int_eq(served, result.served);
    ck_assert_int_eq(board.totals[DROVER_TOTAL_ACCEPTS], result.served);
    ck_assert_int_eq(board.totals[DROVER_TOTAL_WASTED_WAKEUPS], wasted);
}
END_TEST

START_TEST(a_client_comes_with_its_address_and_options)
{
    start(_i, "children=2");
    int fd = dial();
    struct sockaddr_in own = { 0 };
    getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof own });
    struct reply reply = ask(fd, ASK_WHO);
    ck_assert_int_eq(reply.peer_port, ntohs(own.sin_port));
    ck_assert(reply.nodelay);
    ck_assert_int_eq(reply.nonblocking, _i == EVENTED);
    ck_assert_int_eq(reply.waited, 0);
    ck_assert_int_eq(children(DROVER_STATE_BUSY), 1);
    ck_assert_int_eq(row_of(reply.pid)[DROVER_FIELD_OPEN], 1);

    reload("nonblocking=1 watch_phase=1");
    ck_assert(ask(dial_unix(SOCKET_FILE), ASK_WHO).nonblocking);
}
END_TEST

START_TEST(a_gate_wakes_few_children_and_no_gate_wakes_many)
{
    enum { CHILDREN = 40, VISITS = 100 };
    start(_i, "children=%d", CHILDREN);
    int64_t before = switches_of(DROVER_ROLE_CHILD);
    for (int i = 0; i < VISITS; i++) {
        visit();
        WAIT_UNTIL(children(DROVER_STATE_IDLE) == CHILDREN && all_asleep());
    }
    int64_t each = (switches_of(DROVER_ROLE_CHILD) - before) / VISITS;
    if (_i == UNGATED)
        ck_assert_int_ge(each, CHILDREN / 2);
    else
        ck_assert_int_le(each, 6);
}
END_TEST

START_TEST(only_as_many_children_get_warm_as_there_are_clients)
{
    start(_i, "children=30");
    for (int i = 0; i < 100; i++) {
        visit();
        WAIT_UNTIL(children(DROVER_STATE_IDLE) == 30 && all_asleep());
    }
    int warm = 0;
    for (int i = 0; i < 30; i++)
        warm += row_of(pid_of(DROVER_ROLE_CHILD, i))[DROVER_FIELD_SERVED] > 0;
    if (_i == SYSV)
        ck_assert_int_eq(warm, 30);
    else
        ck_assert_int_le(warm, 6);
}
END_TEST

START_TEST(auto_serializes_above_the_threshold)
{
    start(POSIX, "serialize=0 children=32");
    assert_contains(log_text(), "serialize_accept is off (auto: 32 children, not above the "
                                "threshold of 32)");
    reload("children=33");
    assert_contains(log_text(), "serialize_accept is on (auto: 33 children, above the threshold of "
                                "32); accept_lock = posix");
    ck_assert(row_of(holder()));
}
END_TEST

START_TEST(one_busy_listener_does_not_starve_another)
{
    enum { FLOOD = 20 };
    start(_i, "children=1");
    kill(pid_of(DROVER_ROLE_LOBBY, 0), SIGSTOP);
    WAIT_UNTIL(is_stopped(pid_of(DROVER_ROLE_LOBBY, 0)));
    int first = occupy(NULL), fds[2 * FLOOD];
    for (int i = 0; i < 2 * FLOOD; i++) {
        fds[i] = i < FLOOD ? dial() : dial_unix(SOCKET_FILE);
        say(fds[i], ASK_WHO);
        shutdown(fds[i], SHUT_WR);
    }
    hang_up(first);
    ck_assert_int_le(hear(fds[0]).order, 3);
    ck_assert_int_le(hear(fds[FLOOD]).order, 3);
    kill(pid_of(DROVER_ROLE_LOBBY, 0), SIGCONT);
}
END_TEST

START_TEST(arrivals_at_two_listeners_at_once_need_no_watchdog)
{
    start(_i, "children=6 idle_interval=0");
    forbid_preemption();
    kill(subject.pid, SIGSTOP);
    bool served = true;
    for (int round = 0; served && round < 40; round++) {
        int fds[2];
        for (int i = 0; i < 2; i++)
            fds[i] = (round / 3 + i) % 2 ? dial() : dial_unix(SOCKET_FILE);
        struct reply reply;
        for (int i = 0; i < 2; i++) {
            say(fds[i], ASK_WHO);
            served = served && try_hear(fds[i], &reply);
        }
        hang_up(fds[0]);
        hang_up(fds[1]);
        WAIT_UNTIL(children(DROVER_STATE_BUSY) == 0);
    }
    kill(subject.pid, SIGCONT);
    ck_assert(served);
}
END_TEST

START_TEST(recycling_by_count_loses_no_client)
{
    start(_i, "children=4 max_connections=3");
    load_start(4, ASK_WHO);
    load_await(200);
    load_stop_unharmed();
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 4 && children(ANY_STATE) == 4 &&
               board.tally.child_exits == board.totals[DROVER_TOTAL_RECYCLED]);
    ck_assert_int_ge(board.totals[DROVER_TOTAL_RECYCLED], 40);
    ck_assert_int_eq(board.totals[DROVER_TOTAL_CRASHED], 0);
}
END_TEST

START_TEST(a_discounted_client_does_not_age_a_child)
{
    start(_i, "children=1 max_connections=2 life_time=100");
    pid_t child = pid_of(DROVER_ROLE_CHILD, 0);
    for (int i = 0; i < 5; i++) {
        int fd = dial();
        ck_assert_int_eq(ask(fd, ASK_DISCOUNT).pid, child);
        hang_up(fd);
    }
    usleep(400 * US_PER_MS);
    ck_assert_int_eq(visit().pid, child);
}
END_TEST

START_TEST(life_time_recycles_only_children_that_served)
{
    start(_i, "children=4 life_time=200");
    pid_t used[3];
    int fds[] = { occupy(&used[0]), occupy(&used[1]), occupy(&used[2]) };
    hang_up(fds[0]);
    hang_up(fds[1]);
    WAIT_UNTIL((look(), !row_of(used[0]) && !row_of(used[1])));
    usleep(300 * US_PER_MS);
    ck_assert_int_eq(ask(fds[2], ASK_WHO).pid, used[2]);
    WAIT_UNTIL(children(ANY_STATE) == 4);
    ck_assert_int_eq(board.totals[DROVER_TOTAL_RECYCLED], 2);
}
END_TEST

START_TEST(children_that_expire_together_are_replaced_before_they_are_gone)
{
    start(_i, "children=4 life_time=100 exit_delay=60000");
    int fds[4];
    for (int i = 0; i < 4; i++)
        fds[i] = occupy(NULL);
    for (int i = 0; i < 4; i++)
        hang_up(fds[i]);
    WAIT_UNTIL(children(DROVER_STATE_EXITING) == 4);
    assert_served_within_a_second();
}
END_TEST

START_TEST(ticks_reach_children_that_served_and_others_sleep)
{
    start(_i, "children=8 idle_interval=20");
    WAIT_FOR_LULL(switches_of(DROVER_ROLE_CHILD) + switches_of(DROVER_ROLE_LOBBY), 0,
                  usleep(200 * US_PER_MS));
    ck_assert_int_eq(tally()->ticks, 0);
    visit();
    WAIT_UNTIL(tally()->ticks >= 5);

    reload("tick_delay=-1");
    WAIT_FOR_LULL(tally()->ticks, 0, usleep(200 * US_PER_MS));
}
END_TEST

START_TEST(the_application_may_use_sigurg_and_ask_for_a_tick_in_it)
{
    start(_i, "children=4 idle_interval=0");
    for (int i = 0; i < 4; i++)
        kill(pid_of(DROVER_ROLE_CHILD, i), SIGURG);
    WAIT_UNTIL(tally()->ticks == 4);
    load_start(2, ASK_WHO);
    for (int round = 0; round < 20; round++) {
        for (size_t i = 0; i < board.count; i++)
            kill((pid_t)board.rows[i][DROVER_FIELD_PID], SIGURG);
        load_await(5);
    }
    load_stop_unharmed();
}
END_TEST

START_TEST(dynamic_children_follow_demand_up_and_down)
{
    enum { CLIENTS = 100 };
    start(_i, "dynamic=1 children=%d min_spare=2 max_spare=4", CLIENTS);
    ck_assert_int_eq(children(ANY_STATE), 2);
    int fds[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        fds[i] = i % 2 ? dial() : dial_unix(SOCKET_FILE);
        say(fds[i], ASK_WHO);
    }
    for (int i = 0; i < CLIENTS; i++)
        ck_assert_int_eq(hear(fds[i]).outcome, SERVED);
    ck_assert_int_eq(children(ANY_STATE), CLIENTS);
    for (int i = 0; i < CLIENTS; i++)
        hang_up(fds[i]);
    WAIT_UNTIL(children(ANY_STATE) <= 4);
    ck_assert_int_ge(children(ANY_STATE), 2);
    ck_assert_int_eq(board.totals[DROVER_TOTAL_CRASHED], 0);
}
END_TEST

START_TEST(long_lived_connections_spread_evenly)
{
    enum { CLIENTS = 1000 };
    start(EVENTED, "children=4");
    kill(subject.pid, SIGSTOP); /* or it would pass over a child that the machine holds up */
    for (int i = 0; i < CLIENTS; i++) {
        int fd = dial();
        if (_i)
            ask(fd, ASK_WHO);
    }
    WAIT_UNTIL(tally()->connections == CLIENTS);
    kill(subject.pid, SIGCONT);
    look();
    for (int i = 0; i < 4; i++)
        ck_assert_int_le(llabs(row_of(pid_of(DROVER_ROLE_CHILD, i))[DROVER_FIELD_OPEN] - 250), 25);
}
END_TEST

START_TEST(an_evented_child_recycles_by_draining_and_drainers_are_bounded)
{
    enum { CLIENTS = 12 };
    start(EVENTED, "children=1 max_connections=1 shutdown_timeout=50");
    int fds[CLIENTS];
    pid_t pids[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        fds[i] = occupy(&pids[i]);
    ck_assert_int_ne(pids[0], pids[1]);
    ck_assert_int_le(children(ANY_STATE), 6);
    WAIT_UNTIL(count_in_log("phase 1, reason 1") > 0);
    usleep(300 * US_PER_MS);
    for (int i = 0; i < CLIENTS; i++) {
        ck_assert_int_eq(ask(fds[i], ASK_WHO).pid, pids[i]);
        hang_up(fds[i]);
    }
    WAIT_UNTIL(children(ANY_STATE) == 1);
}
END_TEST

Suite *serving_suite(void)
{
    Suite *suite = suite_create("serving");
    TCase *tests = add_case(suite, "gates");
    tcase_add_loop_test(tests, every_client_is_served_and_counted, 0, KINDS);
    tcase_add_loop_test(tests, a_client_comes_with_its_address_and_options, 0, KINDS);
    tcase_add_loop_test(tests, a_gate_wakes_few_children_and_no_gate_wakes_many, 0, KINDS);
    tcase_add_loop_test(tests, only_as_many_children_get_warm_as_there_are_clients, 0, GATES);
    tcase_add_test(tests, auto_serializes_above_the_threshold);
    tcase_add_loop_test(tests, one_busy_listener_does_not_starve_another, 0, BLOCKING_KINDS);
    tcase_add_loop_test(tests, arrivals_at_two_listeners_at_once_need_no_watchdog, 0, GATES);

    tests = add_case(suite, "recycling");
    tcase_add_loop_test(tests, recycling_by_count_loses_no_client, 0, KINDS);
    tcase_add_test(tests, a_discounted_client_does_not_age_a_child);
    tcase_add_loop_test(tests, life_time_recycles_only_children_that_served, 0, KINDS);
    tcase_add_loop_test(tests, children_that_expire_together_are_replaced_before_they_are_gone, 0,
                        GATES);
    tcase_add_loop_test(tests, ticks_reach_children_that_served_and_others_sleep, 0,
                        BLOCKING_KINDS);
    tcase_add_loop_test(tests, the_application_may_use_sigurg_and_ask_for_a_tick_in_it, 0,
                        BLOCKING_KINDS);
    tcase_add_loop_test(tests, dynamic_children_follow_demand_up_and_down, 0, BLOCKING_KINDS);

    tests = add_case(suite, "evented");
    tcase_add_loop_test(tests, long_lived_connections_spread_evenly, 0, 2);
    tcase_add_test(tests, an_evented_child_recycles_by_draining_and_drainers_are_bounded);
    return suite;
}
