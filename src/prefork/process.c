/*
 * process.c - what every process has: its signals, its phase, its start and exit hooks.
 * The supervisor reads signals from a descriptor. For the others the truth is in the hub, and
 * signals only make them look. SIGUSR1 is a plain poke. The drain signal (SIGTERM, unless the
 * application chose another) comes with a drain and when the supervisor dies. It reaches even a
 * child that is inside the application, since that child must let go of the listeners at once.
 */
#include "prefork/process.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* What signal handlers need: they take no argument. */
static struct {
    drover_server *server;
    pid_t pid;
    sigset_t run_mask, wait_mask;
    struct timespec timeout;
    volatile sig_atomic_t poked, drain;
    _Atomic bool stop;
    _Atomic int stop_fd; /* -1 until it is asked for */
} this = { .stop_fd = -1 };

/* How the application had things before the server ran. */
static struct {
    sigset_t mask;
    struct sigaction sigpipe, sigchld;
} application;

/* A signal that has this action in the forked processes too. */
static int choose_signal(drover_server *server, enum drover_signal_action action, int spare)
{
    for (int number = 1; number < NSIG; number++) {
        if (number != SIGUSR1 && server->signal_actions[number] == action)
            return number;
    }
    server->signal_actions[spare] = (uint8_t)action;
    return spare;
}

int drover__process_take_signals(drover_server *server)
{
    server->drain_signal = choose_signal(server, DROVER_SIGNAL_STOP_SMART, SPARE_DRAIN_SIGNAL);
    server->stop_signal = choose_signal(server, DROVER_SIGNAL_STOP_FAST, SPARE_STOP_SIGNAL);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    for (int number = 1; number < NSIG; number++) {
        if (server->signal_actions[number] != DROVER_SIGNAL_NONE)
            sigaddset(&signals, number);
    }
    int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        return drover__fail_errno(server, "could not open a signal descriptor");
    sigprocmask(SIG_BLOCK, &signals, &application.mask);
    sigaction(SIGPIPE, &(struct sigaction){ .sa_handler = SIG_IGN }, &application.sigpipe);
    /* If it were ignored, there would be nothing to reap. */
    sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &application.sigchld);
    return fd;
}

void drover__process_return_signals(int signal_fd)
{
    /* A second SIGTERM that came too late for us must not kill the application. */
    struct signalfd_siginfo late;
    while (read(signal_fd, &late, sizeof late) > 0)
        continue;
    close(signal_fd);
    drover__process_restore_signals();
}

void drover__process_restore_signals(void)
{
    sigaction(SIGPIPE, &application.sigpipe, NULL);
    sigaction(SIGCHLD, &application.sigchld, NULL);
    sigprocmask(SIG_SETMASK, &application.mask, NULL);
}

static bool is_blocking_child(const drover_server *server)
{
    return server->role == DROVER_ROLE_CHILD && !setting(server, DROVER_EVENTED);
}

void drover__process_poke_self(const drover_server *server)
{
    int saved = errno;
    drover__poke(server, server->slot);
    errno = saved;
}

static void on_poke(int signal_number)
{
    (void)signal_number;
    this.poked = true;
    this.timeout = (struct timespec){ 0 };
}

/* Frees the ports for a new start, even those that a stopped sibling holds. */
static void become_orphan(drover_server *server)
{
    int running = DROVER_PHASE_RUNNING, none = DROVER_DRAIN_NONE;
    atomic_compare_exchange_strong(&server->hub->drain_reason, &none, DROVER_DRAIN_ORPHANED);
    atomic_compare_exchange_strong(&server->hub->phase, &running, DROVER_PHASE_DRAINING);
    if (server->scoreboard->sole_supervisor == server->supervisor)
        drover__listeners_shut(&server->listeners);
}

/* A process that a hook forked has our handlers, but the signal must end it as usual. */
static bool end_if_forked_by_hook(int signal_number)
{
    if (getpid() == this.pid)
        return false;
    (void)signal(signal_number, SIG_DFL);
    (void)raise(signal_number);
    return true;
}

static void on_drain(int signal_number)
{
    if (end_if_forked_by_hook(signal_number))
        return;
    drover_server *server = this.server;
    int saved = errno;
    this.drain = true;
    if (getppid() != server->supervisor)
        become_orphan(server);
    /* Closing would free the numbers for reuse while the interrupted code still has them. */
    for (size_t i = 0; is_blocking_child(server) && i < server->listeners.count; i++)
        dup3(server->payload_fd, server->listeners.at[i].fd, O_CLOEXEC);
    drover__process_poke_self(server);
    errno = saved;
}

static void on_stop(int signal_number)
{
    if (end_if_forked_by_hook(signal_number))
        return;
    int saved = errno;
    this.stop = true;
    if (this.stop_fd >= 0)
        drover__bell_ring(this.stop_fd);
    drover__process_poke_self(this.server);
    errno = saved;
}

int drover_stop_fd(void)
{
    if (this.pid != getpid())
        return -ESRCH;
    if (this.stop_fd >= 0)
        return this.stop_fd;
    int none = -1, fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return -errno;
    if (!atomic_compare_exchange_strong(&this.stop_fd, &none, fd))
        close(fd); /* another thread was first */
    if (drover__process_phase(this.server) == DROVER_PHASE_STOPPING)
        drover__bell_ring(this.stop_fd);
    return this.stop_fd;
}

static void handle(int signal_number, void (*handler)(int), int flags)
{
    struct sigaction action = { .sa_handler = handler, .sa_flags = flags };
    sigaction(signal_number, &action, NULL);
}

static void take_signal(int number, enum drover_signal_action action)
{
    if (action == DROVER_SIGNAL_STOP_DRAIN)
        action = DROVER_SIGNAL_STOP_SMART; /* only the supervisor tells them apart */
    if (number == SIGUSR1)
        handle(number, on_poke, 0);
    else if (action == DROVER_SIGNAL_STOP_SMART)
        handle(number, on_drain, SA_RESTART);
    else if (action == DROVER_SIGNAL_STOP_FAST)
        handle(number, on_stop, 0); /* no restart: it gets a child out of a blocking read */
    else if (action != DROVER_SIGNAL_NONE)
        handle(number, SIG_IGN, 0);
    if (action == DROVER_SIGNAL_STOP_SMART || action == DROVER_SIGNAL_STOP_FAST)
        sigdelset(&this.run_mask, number);
}

static void follow_supervisor(const drover_server *server)
{
    prctl(PR_SET_PDEATHSIG, server->drain_signal);
    if (getppid() != server->supervisor)
        (void)raise(server->drain_signal);
}

void drover__process_init(drover_server *server, int slot)
{
    server->slot = slot;
    server->self = slot_at(server, slot);
    server->self->pid = getpid();
    server->role = server->self->role;
    server->started = false;
    drover__listeners_close(server->role == DROVER_ROLE_HELPER ? &server->listeners
                                                               : &server->sockets);

    this.server = server;
    this.pid = getpid();
    sigaction(SIGCHLD, &application.sigchld, NULL);
    this.run_mask = application.mask;
    for (int number = 1; number < NSIG; number++)
        take_signal(number, server->signal_actions[number]);
    sigaddset(&this.run_mask, SIGUSR1);
    sigprocmask(SIG_SETMASK, &this.run_mask, NULL);
    follow_supervisor(server);
}

int drover__process_start(drover_server *server)
{
    drover_start_hook *hook = server->hooks.start[server->role];
    server->error[0] = '\0';
    int result = hook ? hook(server) : 0;
    server->started = result == 0;
    if (server->role != DROVER_ROLE_SUPERVISOR)
        follow_supervisor(server); /* again, since a change of user or group ends that */
    if (result != 0 && !server->error[0])
        drover__fail(server, result, "the start hook returned %d", result);
    return result > 0 ? -ECANCELED : result;
}

void drover__process_exit(drover_server *server)
{
    server->self->exiting_us = clock_now_us();
    drover__process_beat(server, server->self->exiting_us);
    server->self->state = DROVER_STATE_EXITING;
    if (server->started && server->hooks.exit[server->role])
        server->hooks.exit[server->role](server);
}

void drover__process_note_mask(void)
{
    sigprocmask(SIG_SETMASK, NULL, &this.wait_mask);
    sigdelset(&this.wait_mask, SIGUSR1);
}

const sigset_t *drover__process_wait_mask(void)
{
    return &this.wait_mask;
}

/* A poke before the system call zeroes its timeout, and one during it interrupts it. */
const struct timespec *drover__process_admit_pokes(int64_t timeout_us)
{
    this.poked = false;
    this.timeout = timespec_from_us(timeout_us);
    sigprocmask(SIG_SETMASK, &this.wait_mask, &this.run_mask);
    return &this.timeout;
}

bool drover__process_block_pokes(void)
{
    sigprocmask(SIG_SETMASK, &this.run_mask, NULL);
    return this.poked;
}

int drover__process_open_pokes(drover_server *server)
{
    if (server->phase_fd < 0) {
        sigset_t poke;
        sigemptyset(&poke);
        sigaddset(&poke, SIGUSR1);
        server->phase_fd = signalfd(-1, &poke, SFD_CLOEXEC | SFD_NONBLOCK);
    }
    return server->phase_fd < 0 ? -errno : server->phase_fd;
}

void drover__process_clear_pokes(const drover_server *server)
{
    struct signalfd_siginfo poke;
    while (read(server->phase_fd, &poke, sizeof poke) < 0 && errno == EINTR)
        continue;
}

enum drover_phase drover__process_phase(const drover_server *server)
{
    if (this.stop)
        return DROVER_PHASE_STOPPING;
    enum drover_phase phase = server->hub->phase;
    /* A blocking child's client need not hear that the child retires after it. */
    bool retiring = !is_blocking_child(server) &&
                    (server->recycling || server->self->retire || has_outdated_sockets(server));
    return phase == DROVER_PHASE_RUNNING && (this.drain || retiring) ? DROVER_PHASE_DRAINING
                                                                     : phase;
}

enum drover_phase drover_server_phase(drover_server *server)
{
    if (is_blocking_child(server) && server->phase_fd >= 0)
        drover__process_clear_pokes(server);
    if (is_blocking_child(server))
        drover__hub_reopen_logs(server);
    return drover__process_phase(server);
}

int drover_server_phase_fd(drover_server *server)
{
    return is_blocking_child(server) ? drover__process_open_pokes(server) : -EINVAL;
}

enum drover_drain_reason drover_server_drain_reason(const drover_server *server)
{
    enum drover_phase phase = drover__process_phase(server);
    enum drover_drain_reason reason = server->hub->drain_reason;
    if (phase == DROVER_PHASE_RUNNING)
        return DROVER_DRAIN_NONE;
    if (reason != DROVER_DRAIN_NONE)
        return reason;
    return phase == DROVER_PHASE_STOPPING ? DROVER_DRAIN_STOP : DROVER_DRAIN_RECYCLE;
}

bool drover_server_stop_is_prompt(const drover_server *server)
{
    return drover__process_phase(server) != DROVER_PHASE_RUNNING && server->hub->stop_is_prompt;
}

void drover__process_beat(const drover_server *server, int64_t since_us)
{
    /* The supervisor's SIGKILL is on its way, and must not find this process with a new client. */
    if (atomic_exchange(&server->self->heartbeat_us, since_us) == HEARTBEAT_MISSED)
        (void)raise(SIGKILL);
}

void drover_server_heartbeat(drover_server *server)
{
    int64_t since_us = server->self->heartbeat_us;
    int64_t next_us = is_blocking_child(server) ? clock_now_us() : 0;
    if (since_us > 0)
        atomic_compare_exchange_strong(&server->self->heartbeat_us, &since_us, next_us);
}

void drover_server_retire(drover_server *server)
{
    if (server->role == DROVER_ROLE_SUPERVISOR || server->wants_recycling)
        return;
    server->wants_recycling = true;
    server->recycling |= server->role != DROVER_ROLE_CHILD;
    if (!is_blocking_child(server))
        drover__process_poke_self(server);
}

/* In bytes; 0 without /proc. */
static int64_t anonymous_memory(void)
{
    char text[128] = "", *next = text;
    int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    bool known = fd >= 0 && read(fd, text, sizeof text - 1) > 0;
    close_fd(&fd);
    enum { SIZE, RESIDENT, SHARED, COLUMNS };
    int64_t pages[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        pages[i] = strtoll(next, &next, 10);
    return known ? (pages[RESIDENT] - pages[SHARED]) * sysconf(_SC_PAGESIZE) : 0;
}

void drover__process_check_memory(drover_server *server)
{
    int64_t limit = setting(server, DROVER_CHILD_MAX_MEMORY);
    int64_t used = limit && !server->wants_recycling ? anonymous_memory() : 0;
    if (used <= limit)
        return;
    drover__log(server, DROVER_LOG_INFO,
                "recycling this child: it has %" PRId64 " bytes, and child_max_memory is %" PRId64,
                used, limit);
    drover_server_retire(server);
}

int64_t drover__process_limit(const drover_server *server, enum drover_setting which)
{
    int64_t limit = setting(server, which), percent = setting(server, DROVER_CHILD_RECYCLE_JITTER);
    if (!percent || limit > INT64_MAX / 100)
        return limit;
    /* Fibonacci hashing spreads the pids and times of children that were forked together. */
    uint64_t seed = (uint64_t)(server->self->started_us + server->self->pid);
    double share = (double)(seed * UINT64_C(0x9e3779b97f4a7c15) >> 32) / 0x1p32;
    int64_t most = limit * percent / 100;
    return limit + (int64_t)(share * (double)(most + 1));
}

void drover__describe_status(int status, char *text)
{
    if (WIFSIGNALED(status))
        (void)snprintf(text, STATUS_TEXT_SIZE, "was killed by signal %d (%s)", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
    else
        (void)snprintf(text, STATUS_TEXT_SIZE, "exited with status %d", WEXITSTATUS(status));
}

bool drover__process_exists(pid_t pid)
{
    struct pollfd process = { .fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN };
    if (process.fd < 0)
        return kill(pid, 0) == 0 || errno != ESRCH;
    bool ended = poll(&process, 1, 0) > 0;
    close(process.fd);
    return !ended;
}
