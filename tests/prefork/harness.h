/* harness.h - starting the subject, being its client, and watching it. Failures fail the test. */
#pragma once

#include <check.h>
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "protocol.h"

/* The ways to accept. A loop test runs for each one below KINDS, or below BLOCKING_KINDS. */
enum kind {
    POSIX,
    SYSV,
    EPOLL,
    UNGATED,
    EVENTED,
    KINDS,
    GATES = UNGATED,
    BLOCKING_KINDS = EVENTED
};

/* The server of this test. The working directory is the test's own, and holds these files. */
#define PID_FILE "pid"
#define SOCKET_FILE "socket"
#define PROGRAM_LINK "program"
extern struct subject {
    pid_t pid; /* of the newest supervisor */
    int port, status_port;
    int passed_fd; /* if set before a launch: the subject gets it as descriptor 3 */
    bool activated;
    bool own_group; /* if set before a launch: the subject leads a process group */
} subject;

/* What look() last saw. */
extern struct board board;

#define WAIT_LIMIT_US (20 * US_PER_S)
#define WAIT_UNTIL(condition)                                                             \
    for (int64_t wait_end = clock_now_us() + WAIT_LIMIT_US; !(condition); usleep(2000)) { \
        if (clock_now_us() > wait_end)                                                    \
            give_up(__FILE__, __LINE__, #condition);                                      \
    }
void give_up(const char *file, int line, const char *condition);

/* Waits for a spell in which a count grows by no more than `most`. A stall only spoils one try. */
#define WAIT_FOR_LULL(count, most, spell)                                          \
    do {                                                                           \
        int64_t lull_start;                                                        \
        WAIT_UNTIL((lull_start = (count), (spell), (count)-lull_start <= (most))); \
    } while (0)

/* harness.c */
TCase *add_case(Suite *suite, const char *name);
__attribute__((format(printf, 2, 3))) void configure(enum kind kind, const char *format, ...);
__attribute__((format(printf, 1, 2))) void amend(const char *format, ...);
pid_t launch(void);
void await_start(void);
/* Configures, launches, and waits until every child has started and sleeps. */
#define start(...) (configure(__VA_ARGS__), subject.pid = launch(), await_start())
void assert_start_fails(const char *message);
int exit_status_of(pid_t pid);
bool has_ended(pid_t pid);
void await_end_of_all(void);
pid_t pid_in_file(void);
/* Returns the error; the message is in `answer`. A successful upgrade moves subject.pid. */
int command(enum drover_command which);
extern char answer[1024];
void assert_reloads(void);
#define reload(...) (amend(__VA_ARGS__), assert_reloads())
const char *log_text(void);
int count_in_log(const char *text);
void assert_contains(const char *text, const char *part);

/* observe.c: the scoreboard, as the helper reports it, and /proc. */
void look(void);
int64_t total(enum drover_total which);
const struct tally *tally(void);
#define ANY_STATE (-1)
int children(int state);
const int64_t *row_of(pid_t pid);               /* NULL if there is none */
pid_t pid_of(enum drover_role role, int index); /* these two do not look again */
pid_t holder(void);
bool is_stopped(pid_t pid);
bool all_asleep(void);            /* none on the last board has work left, the helper apart */
void hold_in_debugger(pid_t pid); /* unlike SIGSTOP, this is not reported to the supervisor */
void leave_debugger(pid_t pid);
/* Puts those on the last board on this process's CPU, where one that wakes waits for its waker. */
void forbid_preemption(void);
int64_t status_field(pid_t pid, const char *name);
int64_t switches_of(enum drover_role role); /* of those on the last board */
int64_t cpu_ticks_of(enum drover_role role);
int watched_by(pid_t pid); /* how many descriptors its epoll sets hold */
int find_semaphore(void);  /* of the server on the last board, or -1 */

/* clients.c. Descriptors are blocking, with a timeout. */
int try_dial(const char *host, int port); /* or a negative errno */
int dial(void);
int dial_unix(const char *path);
void hang_up(int fd);
void say(int fd, enum request request);
bool try_hear(int fd, struct reply *reply);
struct reply hear(int fd);
struct reply ask(int fd, enum request request);
struct reply visit(void);
int occupy(pid_t *child); /* a client that is being served; `child` may be NULL */
void assert_closed(int fd);
void assert_served_within_a_second(void);
int listen_anywhere(int *port);

/* Threads that connect, ask and hang up, again and again. */
struct load_result {
    int served, refused, dropped;
};
void load_start(int threads, enum request request);
void load_await(int more_visits);
struct load_result load_stop(void);
void load_stop_unharmed(void);

Suite *serving_suite(void);
Suite *faults_suite(void);
Suite *life_cycle_suite(void);
Suite *upgrade_suite(void);
Suite *lobby_suite(void);
Suite *startup_suite(void);
Suite *limits_suite(void);
Suite *listeners_suite(void);
Suite *signals_suite(void);
