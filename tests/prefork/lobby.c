/* lobby.c - clients that arrive while every child is busy. */
#include <netinet/in.h>
#include <stdio.h>

#include "harness.h"
#include "scratch.h"

/* A client that has asked, and that the lobby has queued. */
static int enqueue(int fd, enum request request)
{
    int64_t queued = total(DROVER_TOTAL_QUEUED);
    if (fd < 0)
        fd = dial();
    say(fd, request);
    WAIT_UNTIL(total(DROVER_TOTAL_QUEUED) > queued);
    return fd;
}

#define NEW (-1)

START_TEST(waiters_are_counted_and_served_in_order_ahead_of_newcomers)
{
    enum { WAITERS = 8, NEWCOMERS = 4 };
    start(_i, "children=1");
    int busy = occupy(NULL), fds[WAITERS + NEWCOMERS];
    for (int i = 0; i < WAITERS; i++) {
        fds[i] = i % 3 ? dial() : dial_unix(SOCKET_FILE);
        say(fds[i], ASK_WHO);
        WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == i + 1 && all_asleep());
    }
    ck_assert_int_ge(board.totals[DROVER_TOTAL_OLDEST_WAIT], WAITERS);
    hang_up(busy);
    for (int i = 0; i < WAITERS + NEWCOMERS; i++) {
        if (i < NEWCOMERS) {
            fds[WAITERS + i] = dial();
            say(fds[WAITERS + i], ASK_WHO);
        }
        struct reply reply = hear(fds[i]);
        ck_assert_int_eq(reply.order, 2 + i);
        ck_assert(!reply.nonblocking && (i > 0 || reply.waited > 0));
        hang_up(fds[i]);
    }
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 0);
    ck_assert_int_eq(board.totals[DROVER_TOTAL_OLDEST_WAIT], 0);
    ck_assert_int_ge(tally()->passed_on, WAITERS);
    ck_assert_int_eq(board.tally.not_passed_on, 0);
}
END_TEST

/* Its signals, its bell and the hand-off socket; and with the two listeners. */
enum { WATCHED_ASLEEP = 3, WATCHED_AWAKE = WATCHED_ASLEEP + 2 };

/* It is awake until the first child is idle, and whenever the machine stalls all of them. */
START_TEST(the_lobby_sleeps_while_a_child_is_free)
{
    start(_i, "children=16");
    load_start(2, ASK_WHO);
    WAIT_FOR_LULL(switches_of(DROVER_ROLE_LOBBY), 0, load_await(500));
    load_stop_unharmed();
}
END_TEST

/* A client that a child takes first wakes the lobby, but gives it no event to act on. */
START_TEST(the_lobby_goes_back_to_sleep_even_if_children_see_every_client_first)
{
    start(_i, "children=2");
    pid_t lobby = pid_of(DROVER_ROLE_LOBBY, 0);
    usleep(100 * US_PER_MS); /* or the one round after its start would do the job */
    int busy[] = { occupy(NULL), occupy(NULL) };
    WAIT_UNTIL(watched_by(lobby) == WATCHED_AWAKE);
    hold_in_debugger(lobby);
    hang_up(busy[0]);
    hang_up(busy[1]);
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 2);
    visit();
    leave_debugger(lobby);
    WAIT_UNTIL(watched_by(lobby) == WATCHED_ASLEEP);
}
END_TEST

static void visit_in_a_row(int times)
{
    while (times--)
        visit();
}

START_TEST(a_child_that_is_about_to_be_free_is_waited_for)
{
    enum { VISITS = 300 };
    start(_i, "children=1");
    WAIT_FOR_LULL(total(DROVER_TOTAL_QUEUED), VISITS / 10, visit_in_a_row(VISITS));

    /* A refusal shows when the lobby took a client: after 10 ms, by a clock with coarse ticks. */
    enum { KNOCKS = 10 };
    occupy(NULL);
    reload("max_waiting=0");
    int64_t waited_us = 0;
    for (int i = 0; i < KNOCKS; i++) {
        WAIT_UNTIL(all_asleep()); /* or it would take this one along with the last */
        int64_t start_us = clock_now_us();
        ck_assert_int_eq(hear(dial()).outcome, DROVER_REFUSED_TOO_MANY);
        waited_us += clock_now_us() - start_us;
    }
    ck_assert_int_ge(waited_us, 5 * US_PER_MS * KNOCKS);
}
END_TEST

START_TEST(more_clients_than_children_are_all_served)
{
    start(_i, "children=2 inspect=%d max_connections=40", _i % 2);
    int busy[] = { occupy(NULL), occupy(NULL) };
    load_start(16, ASK_WHO);
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 16);
    hang_up(busy[0]);
    load_await(300);
    hang_up(busy[1]);
    load_await(300);
    load_stop_unharmed();
}
END_TEST

START_TEST(a_waiter_is_refused_after_the_timeout_or_when_too_many_wait)
{
    start(_i, "children=1 wait_timeout=0 max_waiting=2");
    int busy = occupy(NULL), waiters[] = { enqueue(NEW, ASK_WHO), enqueue(NEW, ASK_WHO) };
    int extra = dial();
    ck_assert_int_eq(hear(extra).outcome, DROVER_REFUSED_TOO_MANY);
    reload("wait_timeout=200");
    for (int i = 0; i < 2; i++) {
        struct reply reply = hear(waiters[i]);
        ck_assert_int_eq(reply.outcome, DROVER_REFUSED_TIMEOUT);
        ck_assert_int_eq(reply.role, DROVER_ROLE_LOBBY);
        ck_assert_int_ge(reply.waited, 200);
        assert_closed(waiters[i]);
    }
    ck_assert_int_eq(total(DROVER_TOTAL_REFUSED), 3);
    ck_assert_int_eq(board.tally.not_passed_on, 3);
    reload("max_waiting=0 wait_timeout=0");
    ck_assert_int_eq(hear(dial()).outcome, DROVER_REFUSED_TOO_MANY);
    hang_up(busy);
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == 1);
    visit();
}
END_TEST

START_TEST(a_waiter_that_hangs_up_leaves_and_one_that_only_finished_asking_stays)
{
    start(_i, "children=1");
    int busy = occupy(NULL), resets = enqueue(NEW, ASK_WHO), finished = enqueue(NEW, ASK_WHO);
    int closes = dial(), local = dial_unix(SOCKET_FILE);
    say(local, ASK_WHO);
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 4);
    shutdown(finished, SHUT_WR);
    hang_up(resets);
    close(closes);
    close(local);
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 1);
    hang_up(busy);
    ck_assert_int_eq(hear(finished).order, 2);
}
END_TEST

START_TEST(the_application_serves_notes_and_relays_arrivals)
{
    start(_i, "children=1 inspect=1");
    int busy = occupy(NULL);
    ck_assert_int_eq(ask(dial(), ASK_CANCEL).role, DROVER_ROLE_LOBBY);

    /* The first to arrive is the last to be queued, and is still served first. */
    int noted = dial();
    WAIT_UNTIL(total(DROVER_TOTAL_ACCEPTS) == 3);
    int relayed = enqueue(NEW, ASK_RELAY);
    enqueue(noted, ASK_NOTE);
    hang_up(busy);
    struct reply reply = hear(noted);
    ck_assert(reply.note_size == DROVER_MAX_NOTE && reply.note_intact);
    hang_up(noted);

    struct sockaddr_in own = { 0 };
    getsockname(relayed, (struct sockaddr *)&own, &(socklen_t){ sizeof own });
    reply = hear(relayed);
    ck_assert(reply.note_size == 10 && reply.note_intact);
    ck_assert_int_eq(reply.peer_port, ntohs(own.sin_port));
}
END_TEST

START_TEST(silent_arrivals_are_bounded_and_lock_nobody_out)
{
    start(POSIX, "children=1 inspect=1 max_arrivals=3");
    occupy(NULL);
    int silent[] = { dial(), dial(), dial() };
    WAIT_UNTIL(total(DROVER_TOTAL_ACCEPTS) == 4);
    ck_assert_int_eq(ask(dial(), ASK_CANCEL).role, DROVER_ROLE_LOBBY);
    assert_closed(silent[0]);
    ck_assert_int_eq(ask(silent[2], ASK_CANCEL).role, DROVER_ROLE_LOBBY);
    reload("wait_timeout=100");
    assert_closed(silent[1]);
}
END_TEST

/* Once these wait, the lobby has no timer left that could make up for a lost wake-up. */
START_TEST(waiters_do_not_trickle_to_children_that_are_already_asleep)
{
    enum { CHILDREN = 48 };
    start(_i, "children=%d inspect=1 idle_interval=0", CHILDREN);
    int busy[CHILDREN], late[CHILDREN];
    for (int i = 0; i < CHILDREN; i++)
        busy[i] = occupy(NULL);
    for (int i = 0; i < CHILDREN; i++)
        late[i] = dial();
    WAIT_UNTIL(total(DROVER_TOTAL_ACCEPTS) == CHILDREN + CHILDREN);
    reload("no_timers=1");
    WAIT_UNTIL(tally()->reloads[DROVER_ROLE_LOBBY] == 1);
    for (int i = 0; i < CHILDREN; i++)
        hang_up(busy[i]);
    WAIT_UNTIL(children(DROVER_STATE_IDLE) == CHILDREN && all_asleep());

    forbid_preemption();
    pid_t lobby = pid_of(DROVER_ROLE_LOBBY, 0);
    kill(lobby, SIGSTOP);
    WAIT_UNTIL(is_stopped(lobby));
    for (int i = 0; i < CHILDREN; i++)
        say(late[i], ASK_WHO);
    kill(lobby, SIGCONT);
    for (int i = 0; i < CHILDREN; i++)
        ck_assert_int_eq(hear(late[i]).outcome, SERVED);
}
END_TEST

START_TEST(a_stop_refuses_the_waiters)
{
    start(_i, "children=1");
    int busy = occupy(NULL), waiter = enqueue(NEW, ASK_WHO);
    kill(subject.pid, _i % 2 ? SIGINT : SIGTERM);
    ck_assert_int_eq(hear(waiter).outcome, DROVER_REFUSED_STOPPING);
    hang_up(busy);
    ck_assert_int_eq(exit_status_of(subject.pid), 0);
}
END_TEST

/* More than the hand-off socket holds. */
enum { CROWD = 400 };

static void enqueue_crowd(int fds[CROWD])
{
    int64_t before = total(DROVER_TOTAL_WAITING);
    for (int i = 0; i < CROWD; i++) {
        fds[i] = dial();
        say(fds[i], ASK_WHO);
    }
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == before + CROWD);
}

START_TEST(so_does_a_stop_of_the_whole_group_that_the_supervisor_hears_last)
{
    start(POSIX, "children=1");
    pid_t child, lobby = pid_of(DROVER_ROLE_LOBBY, 0);
    int busy = occupy(&child), fds[CROWD], signal_number = _i == 2 ? SIGINT : SIGTERM;
    int count = _i == 0 ? 1 : CROWD;
    if (count == CROWD)
        enqueue_crowd(fds);
    else
        fds[0] = enqueue(NEW, ASK_WHO);

    kill(subject.pid, SIGSTOP);
    WAIT_UNTIL(is_stopped(subject.pid));
    kill(child, signal_number);
    kill(lobby, signal_number);
    WAIT_UNTIL((look(), row_of(lobby)[DROVER_FIELD_STATE] >= DROVER_STATE_DRAINING));
    kill(subject.pid, signal_number);
    kill(subject.pid, SIGCONT);
    for (int i = 0; i < count; i++)
        ck_assert_int_eq(hear(fds[i]).outcome, DROVER_REFUSED_STOPPING);
    hang_up(busy);
    ck_assert_int_eq(exit_status_of(subject.pid), 0);
}
END_TEST

START_TEST(sigterm_to_the_lobby_moves_its_waiters_to_a_new_one_even_while_it_relays)
{
    start(_i, "children=1 inspect=1");
    pid_t old = pid_of(DROVER_ROLE_LOBBY, 0);
    int busy = occupy(NULL), relayed = enqueue(NEW, ASK_RELAY), fds[CROWD];
    enqueue_crowd(fds);
    kill(old, SIGTERM);
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 1 + CROWD && row_of(old)[DROVER_FIELD_OPEN] == 0);
    ck_assert_int_ne(ask(dial(), ASK_CANCEL).pid, old);

    hang_up(busy);
    ck_assert_int_eq(hear(relayed).outcome, SERVED);
    hang_up(relayed);
    for (int i = 0; i < CROWD; i++) {
        ck_assert_int_eq(hear(fds[i]).outcome, SERVED);
        hang_up(fds[i]);
    }
    WAIT_UNTIL((look(), !row_of(old)));
    ck_assert_int_eq(board.totals[DROVER_TOTAL_CRASHED], 0);
}
END_TEST

START_TEST(a_dead_or_stopped_lobby_does_not_stop_the_children)
{
    start(_i, "children=1");
    int busy = occupy(NULL), waiter = enqueue(NEW, ASK_WHO);
    pid_t lobby = pid_of(DROVER_ROLE_LOBBY, 0);
    kill(lobby, SIGSTOP);
    WAIT_UNTIL(is_stopped(lobby));
    hang_up(busy);
    assert_served_within_a_second();

    kill(lobby, SIGKILL);
    assert_closed(waiter);
    busy = occupy(NULL);
    waiter = enqueue(NEW, ASK_WHO);
    WAIT_UNTIL(total(DROVER_TOTAL_WAITING) == 1);
    hang_up(busy);
    ck_assert_int_eq(hear(waiter).outcome, SERVED);
}
END_TEST

/* An end of file, and no reset, though the refusal hook reads nothing. */
START_TEST(a_refusal_reaches_a_client_that_has_spoken_and_goes_on_speaking)
{
    start(POSIX, "children=1 %s", _i ? "wait_timeout=50" : "max_waiting=0");
    occupy(NULL);
    for (int i = 0; i < 6; i++) {
        int fd = i % 2 ? dial() : dial_unix(SOCKET_FILE);
        static char bytes[50000];
        ck_assert_int_eq(write(fd, bytes, sizeof bytes), sizeof bytes);
        ck_assert_int_eq(hear(fd).outcome, _i ? DROVER_REFUSED_TIMEOUT : DROVER_REFUSED_TOO_MANY);
        ck_assert_int_eq(recv(fd, bytes, 1, 0), 0);
        close(fd);
    }
}
END_TEST

START_TEST(refused_clients_that_stay_are_bounded_in_number_and_time)
{
    enum { CLIENTS = 400 };
    start(POSIX, "children=1 max_waiting=0");
    occupy(NULL);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", pid_of(DROVER_ROLE_LOBBY, 0));
    int before = count_entries(path), fds[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        fds[i] = dial();
    for (int i = 0; i < CLIENTS; i++)
        ck_assert_int_eq(hear(fds[i]).outcome, DROVER_REFUSED_TOO_MANY);
    /* The last one may still be in the hook, and then has two. */
    ck_assert_int_le(count_entries(path), before + 256 + 2);
    WAIT_UNTIL(count_entries(path) == before);
}
END_TEST

Suite *lobby_suite(void)
{
    Suite *suite = suite_create("lobby");
    TCase *tests = add_case(suite, "lobby");
    const TTest *for_each_gate[] = {
        waiters_are_counted_and_served_in_order_ahead_of_newcomers,
        the_lobby_sleeps_while_a_child_is_free,
        the_lobby_goes_back_to_sleep_even_if_children_see_every_client_first,
        a_child_that_is_about_to_be_free_is_waited_for,
        more_clients_than_children_are_all_served,
        a_waiter_is_refused_after_the_timeout_or_when_too_many_wait,
        a_waiter_that_hangs_up_leaves_and_one_that_only_finished_asking_stays,
        the_application_serves_notes_and_relays_arrivals,
        waiters_do_not_trickle_to_children_that_are_already_asleep,
        a_stop_refuses_the_waiters,
        sigterm_to_the_lobby_moves_its_waiters_to_a_new_one_even_while_it_relays,
        a_dead_or_stopped_lobby_does_not_stop_the_children,
        NULL,
    };
    for (const TTest **test = for_each_gate; *test; test++)
        tcase_add_loop_test(tests, *test, 0, BLOCKING_KINDS);
    tcase_add_test(tests, silent_arrivals_are_bounded_and_lock_nobody_out);
    tcase_add_loop_test(tests, so_does_a_stop_of_the_whole_group_that_the_supervisor_hears_last, 0,
                        3);
    tcase_add_loop_test(tests, a_refusal_reaches_a_client_that_has_spoken_and_goes_on_speaking, 0,
                        2);
    tcase_add_test(tests, refused_clients_that_stay_are_bounded_in_number_and_time);
    return suite;
}
