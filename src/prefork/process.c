/*
 * process.c - what every process has: its signals, its phase, its start and exit hooks.
 * The supervisor reads signals from a descriptor. For the others the truth is in the hub, and
 * signals only make them look. SIGUSR1 is a plain poke. SIGTERM comes with a drain and when the
 * supervisor dies, and reaches even a child that is inside the application, since that child must
 * let go of the listeners at once.
 */
#include "prefork/process.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/span.h"

/* What signal handlers need: they take no argument. */
static struct {
    drover_server *server;
    pid_t pid;
    sigset_t run_mask, wait_mask;
    struct timespec timeout;
    volatile sig_atomic_t poked, drain, stop;
} this;

/* How the application had things before the server ran. */
static struct {
    sigset_t mask;
    struct sigaction sigpipe, sigchld;
} application;

int drover__process_take_signals(drover_server *server)
{
    static const int owned[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGCHLD };
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_LENGTH(owned); i++)
        sigaddset(&signals, owned[i]);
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
    this.stop = true;
    drover__process_poke_self(this.server);
}

static void handle(int signal_number, void (*handler)(int), int flags)
{
    struct sigaction action = { .sa_handler = handler, .sa_flags = flags };
    sigaction(signal_number, &action, NULL);
}

static void follow_supervisor(const drover_server *server)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != server->supervisor)
        (void)raise(SIGTERM);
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
    handle(SIGUSR1, on_poke, 0);
    handle(SIGTERM, on_drain, SA_RESTART);
    handle(SIGINT, on_stop, 0); /* no restart: it gets a child out of a blocking read */
    handle(SIGQUIT, on_stop, 0);
    handle(SIGHUP, SIG_IGN, 0);
    handle(SIGUSR2, SIG_IGN, 0);

    this.run_mask = application.mask;
    sigdelset(&this.run_mask, SIGTERM);
    sigdelset(&this.run_mask, SIGINT);
    sigdelset(&this.run_mask, SIGQUIT);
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
    bool retiring = (server->recycling || server->self->retire) && !is_blocking_child(server);
    return phase == DROVER_PHASE_RUNNING && (this.drain || retiring) ? DROVER_PHASE_DRAINING
                                                                     : phase;
}

enum drover_phase drover_server_phase(drover_server *server)
{
    if (is_blocking_child(server) && server->phase_fd >= 0)
        drover__process_clear_pokes(server);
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
