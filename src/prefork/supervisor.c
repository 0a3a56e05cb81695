/*
 * supervisor.c - the supervisor's loop, and the phases of its generation.
 * It never touches a client, and never sleeps but in poll(). Signals are read from a descriptor, so
 * nothing runs in a handler. It uses no libevent, whose state every fork would inherit.
 */
#include "prefork/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/list.h"
#include "prefork/gate.h"
#include "prefork/pidfile.h"
#include "prefork/process.h"
#include "prefork/reload.h"
#include "prefork/systemd.h"

#define TICK_US (100 * US_PER_MS)
#define KILL_DELAY_US (2 * US_PER_S)

enum { WATCH_SIGNALS, WATCH_BELL, WATCH_UPGRADE, WATCH_CONTROL, WATCH_CALLERS };

static bool is_running(const struct supervisor *supervisor)
{
    return supervisor->server->hub->phase == DROVER_PHASE_RUNNING;
}

static bool is_in_charge(const struct supervisor *supervisor)
{
    return supervisor->ready && !supervisor->upgrade.done;
}

/* The phase is written to the hub before any signal is sent. */
static void enter_phase(struct supervisor *supervisor, enum drover_phase phase, int64_t ends_us)
{
    assert((int)phase > supervisor->server->hub->phase);
    supervisor->server->hub->phase = phase;
    supervisor->phase_ends_us = ends_us;
}

static void stop_listening(struct supervisor *supervisor)
{
    drover_server *server = supervisor->server;
    if (!supervisor->upgrade.done && (supervisor->ready || !started_by_upgrade(server))) {
        drover__listeners_unlink(&server->listeners, true);
        drover__listeners_shut(&server->listeners);
    } else if (!supervisor->upgrade.done) {
        drover__listeners_unlink(&server->listeners, false);
    }
    drover__listeners_close(&server->listeners);
    drover__listeners_close(&server->sockets);
}

static bool is_patient(const drover_server *server)
{
    return server->hub->drain_reason == DROVER_DRAIN_UPGRADE &&
           setting(server, DROVER_PATIENT_UPGRADE);
}

static void drain(struct supervisor *supervisor, enum drover_drain_reason reason)
{
    drover_server *server = supervisor->server;
    int64_t timeout_us = setting_us(server, DROVER_SHUTDOWN_TIMEOUT);
    int64_t ends_us = timeout_us ? clock_now_us() + timeout_us : NEVER;
    /* What has outlived an upgrade gets as long as the clients of the newest generation. */
    if (is_patient(server) && server->hub->phase != DROVER_PHASE_STOPPING)
        supervisor->phase_ends_us = ends_us;
    server->hub->drain_reason = reason;
    if (is_running(supervisor)) {
        enter_phase(supervisor, DROVER_PHASE_DRAINING, ends_us);
        server->self->state = DROVER_STATE_DRAINING;
        stop_listening(supervisor);
        drover__children_signal(server, server->drain_signal);
        drover__sysv_remove(server);
    } else {
        drover__children_poke(server);
    }
}

static void stop_now(struct supervisor *supervisor)
{
    drover_server *server = supervisor->server;
    if (server->hub->phase == DROVER_PHASE_STOPPING)
        return;
    if (is_running(supervisor))
        server->hub->drain_reason = DROVER_DRAIN_STOP;
    enter_phase(supervisor, DROVER_PHASE_STOPPING, clock_now_us() + KILL_DELAY_US);
    stop_listening(supervisor);
    drover__children_signal(server, server->stop_signal);
    drover__sysv_remove(server);
}

/* Old supervisors pass it on; their orphans have nobody else to hear a fast stop from. */
static void stop_old_generations(const drover_server *server, bool fast)
{
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        struct slot *slot = slot_at(server, i);
        pid_t pid = slot->pid, owner = slot->owner;
        if (pid > 0 && owner > 0 && slot->generation < server->generation &&
            (slot->role == DROVER_ROLE_SUPERVISOR || (fast && !drover__process_exists(owner)))) {
            slot->hurry = server->hub->stop_is_prompt;
            kill(pid, fast ? slot->stop_signal : slot->drain_signal);
        }
    }
}

static void stop(struct supervisor *supervisor, enum drover_command how)
{
    drover_server *server = supervisor->server;
    bool fast = how == DROVER_COMMAND_STOP_FAST;
    bool prompt = how == DROVER_COMMAND_STOP_DRAIN || server->self->hurry;
    if (!fast && server->hub->drain_reason == DROVER_DRAIN_STOP &&
        prompt <= server->hub->stop_is_prompt)
        return;
    server->hub->stop_is_prompt |= prompt;
    drover__upgrade_abandon(&supervisor->upgrade, "the server is stopping");
    if (is_in_charge(supervisor)) {
        drover__systemd_notify("STOPPING=1");
        drover__children_reap_orphans(server);
        stop_old_generations(server, fast);
    }
    if (!supervisor->failed)
        drover__log(server, DROVER_LOG_INFO,
                    fast     ? "stopping now"
                    : prompt ? "stopping as soon as each client can be closed"
                             : "stopping once the clients are done");
    if (fast)
        stop_now(supervisor);
    else
        drain(supervisor, DROVER_DRAIN_STOP);
}

static void advance_phase(struct supervisor *supervisor)
{
    drover_server *server = supervisor->server;
    int phase = server->hub->phase;
    int64_t now_us = clock_now_us();
    if (phase == DROVER_PHASE_STOPPING) {
        /* Repeated, since a signal that comes just before a blocking call does not end it. */
        drover__children_signal(server,
                                now_us < supervisor->phase_ends_us ? server->stop_signal : SIGKILL);
    } else if (now_us < supervisor->phase_ends_us) {
        return;
    } else if (phase == DROVER_PHASE_DRAINING && is_patient(server)) {
        enter_phase(supervisor, DROVER_PHASE_EXPIRED, NEVER);
        drover__children_poke(server);
    } else if (phase == DROVER_PHASE_DRAINING) {
        drover__log(server, DROVER_LOG_WARNING,
                    "shutdown_timeout has passed; closing the clients that remain");
        enter_phase(supervisor, DROVER_PHASE_EXPIRED,
                    now_us + setting_us(server, DROVER_SHUTDOWN_GRACE));
        drover__children_poke(server);
    } else {
        stop_now(supervisor);
    }
}

/* Closes what no forked process may keep. */
static void after_fork(struct children *children)
{
    struct supervisor *supervisor = container_of(children, struct supervisor, children);
    drover_server *server = supervisor->server;
    close_fd(&server->pid_fd);
    close_fd(&server->scoreboard_fd);
    close_fd(&server->area_fd);
    drover__listeners_close(&server->inherited);
    close_fd(&supervisor->signal_fd);
    close_fd(&server->report_fd);
    close_fd(&supervisor->upgrade.fd);
    drover__control_close(&supervisor->control);
}

static void announce(struct supervisor *supervisor)
{
    drover_server *server = supervisor->server;
    supervisor->ready = true;
    server->self->state = DROVER_STATE_IDLE;
    if (!started_by_upgrade(server))
        drover__systemd_notify_main(server->supervisor);
    if (server->report_fd >= 0)
        outcome_send(server->report_fd, 0, "");
    close_fd(&server->report_fd);
}

static void trial_ended(struct children *children, const char *failure)
{
    struct supervisor *supervisor = container_of(children, struct supervisor, children);
    drover_server *server = supervisor->server;
    if (!is_running(supervisor))
        return;
    int error =
        failure ? drover__fail(server, -ECANCELED, "%s", failure) : drover__pidfile_write(server);
    if (error) {
        supervisor->failed = true;
        stop(supervisor, DROVER_COMMAND_STOP_FAST);
        return;
    }
    /* The inherited sockets that are left have addresses that are no longer configured. */
    drover__listeners_unlink(&server->inherited, true);
    drover__listeners_close(&server->inherited);
    drover__listeners_set_backlog(server);
    server->scoreboard->has_lobby = !setting(server, DROVER_EVENTED);
    server->scoreboard->area_generation = server->area_generation;
    announce(supervisor);
}

static int check_not_busy(const struct supervisor *supervisor)
{
    if (!is_running(supervisor))
        return drover__fail(supervisor->server, -EBUSY, "the server is stopping");
    if (supervisor->upgrade.new_pid)
        return drover__fail(supervisor->server, -EBUSY, "an upgrade is under way");
    return 0;
}

/* Leaves a line for the operator in server->error. */
static int reload(struct supervisor *supervisor)
{
    drover_server *server = supervisor->server;
    int error = check_not_busy(supervisor);
    if (!error)
        error = drover__reload(server);
    if (error)
        drover__fail(server, error, "reload failed, and the old settings stay: %s", server->error);
    else
        drover__children_retry(&supervisor->children);
    enum drover_log_level level = server->needs_restart[0] ? DROVER_LOG_WARNING : DROVER_LOG_INFO;
    drover__log(server, error ? DROVER_LOG_ERROR : level, "%s", server->error);
    if (error && server->hooks.reload_refused)
        server->hooks.reload_refused(server, server->error);
    return error;
}

static int upgrade_failed(drover_server *server, int error, const char *reason)
{
    drover__fail(server, error, "upgrade failed, and the old binary carries on: %s", reason);
    drover__log(server, DROVER_LOG_ERROR, "%s", server->error);
    return error;
}

static int begin_upgrade(struct supervisor *supervisor)
{
    int error = check_not_busy(supervisor);
    if (!error)
        error = drover__upgrade_begin(&supervisor->upgrade);
    return error ? upgrade_failed(supervisor->server, error, supervisor->server->error)
                 : ANSWER_LATER;
}

static void upgrade_ended(struct upgrade *upgrade, int error, const char *text)
{
    struct supervisor *supervisor = container_of(upgrade, struct supervisor, upgrade);
    drover_server *server = supervisor->server;
    if (error) {
        upgrade_failed(server, error, text);
    } else {
        close_fd(&supervisor->control.fd);
        drain(supervisor, DROVER_DRAIN_UPGRADE);
        drover__log(server, DROVER_LOG_INFO, "%s", text);
    }
    drover__control_answer(&supervisor->control, DROVER_COMMAND_UPGRADE, error,
                           error ? server->error : text);
}

/* Old supervisors see the scoreboard's number at their next tick. */
static void reopen_logs(drover_server *server, bool asked_here)
{
    if (asked_here)
        server->scoreboard->log_epoch++;
    if (drover__hub_reopen_logs(server))
        drover__children_poke(server);
}

static int obey(struct control *control, int command)
{
    struct supervisor *supervisor = container_of(control, struct supervisor, control);
    if (command == DROVER_COMMAND_RELOAD)
        return reload(supervisor);
    if (command == DROVER_COMMAND_UPGRADE)
        return begin_upgrade(supervisor);
    if (command == DROVER_COMMAND_REOPEN_LOGS) {
        reopen_logs(control->server, true);
        (void)snprintf(control->server->error, MESSAGE_SIZE, "logs reopened");
        return 0;
    }
    if (!command_is_stop(command))
        return drover__fail(control->server, -EINVAL, "the server knows no command number %d",
                            command);
    stop(supervisor, (enum drover_command)command);
    return ANSWER_LATER;
}

/* This waits for any child process, so the application keeps none here across hooks. */
static void reap(struct supervisor *supervisor)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        if (!drover__children_reap(&supervisor->children, pid, status) && !WIFSTOPPED(status) &&
            pid == supervisor->upgrade.new_pid)
            drover__upgrade_process_ended(&supervisor->upgrade, status);
    }
}

static void act_on_signal(struct supervisor *supervisor, int number)
{
    drover_server *server = supervisor->server;
    enum drover_signal_action action = server->signal_actions[number];
    if (action == DROVER_SIGNAL_RELOAD)
        supervisor->reload_asked = true;
    else if (action == DROVER_SIGNAL_UPGRADE)
        supervisor->upgrade_asked = true;
    else if (action == DROVER_SIGNAL_STOP_SMART)
        stop(supervisor, DROVER_COMMAND_STOP_SMART);
    else if (action == DROVER_SIGNAL_STOP_DRAIN)
        stop(supervisor, DROVER_COMMAND_STOP_DRAIN);
    else if (action == DROVER_SIGNAL_STOP_FAST)
        stop(supervisor, DROVER_COMMAND_STOP_FAST);
    else if (action == DROVER_SIGNAL_REOPEN_LOGS)
        reopen_logs(server, true);
    else if (action == DROVER_SIGNAL_HOOK && server->hooks.signal)
        server->hooks.signal(server, number);
}

static void hear_signals(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;
    bool any_ended = false;
    while (read(supervisor->signal_fd, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGCHLD)
            any_ended = true;
        else
            act_on_signal(supervisor, (int)info.ssi_signo);
    }
    if (any_ended)
        reap(supervisor);
}

/* A signal that comes during the start or an upgrade waits until that is over. */
static void follow_signals(struct supervisor *supervisor)
{
    if (!supervisor->ready || supervisor->upgrade.new_pid)
        return;
    if (supervisor->reload_asked && !supervisor->upgrade.done)
        reload(supervisor);
    if (supervisor->upgrade_asked && !supervisor->upgrade.done)
        begin_upgrade(supervisor);
    supervisor->reload_asked = supervisor->upgrade_asked = false;
}

static void wait_and_react(struct supervisor *supervisor, int64_t until_us)
{
    bool takes_calls = supervisor->ready && clock_now_us() >= supervisor->control.resume_us;
    struct pollfd fds[WATCH_CALLERS + MAX_CONTROL_CALLERS] = {
        [WATCH_SIGNALS] = { supervisor->signal_fd, POLLIN, 0 },
        [WATCH_BELL] = { supervisor->server->supervisor_bell, POLLIN, 0 },
        [WATCH_UPGRADE] = { supervisor->upgrade.fd, POLLIN, 0 },
        [WATCH_CONTROL] = { takes_calls ? supervisor->control.fd : -1, POLLIN, 0 },
    };
    size_t count = WATCH_CALLERS;
    for (size_t i = 0; i < supervisor->control.caller_count; i++)
        fds[count++] = (struct pollfd){ supervisor->control.callers[i].fd, POLLIN, 0 };
    struct timespec timeout = timespec_from_us(max64(0, until_us - clock_now_us()));
    if (ppoll(fds, count, &timeout, NULL) < 0 && errno != EINTR) {
        /* It takes no more descriptors than the limit allows to be open, however low that is. */
        nanosleep(&timeout, NULL);
        fds[WATCH_SIGNALS].revents = POLLIN;
    }

    if (fds[WATCH_BELL].revents)
        drover__bell_clear(fds[WATCH_BELL].fd);
    if (fds[WATCH_UPGRADE].revents)
        drover__upgrade_read_report(&supervisor->upgrade);
    if (fds[WATCH_SIGNALS].revents)
        hear_signals(supervisor);
    follow_signals(supervisor);
    if (fds[WATCH_CONTROL].revents || count > WATCH_CALLERS)
        drover__control_serve(&supervisor->control);
}

static void tick(struct supervisor *supervisor)
{
    if (is_in_charge(supervisor))
        drover__children_reap_orphans(supervisor->server);
    reopen_logs(supervisor->server, false);
    drover__upgrade_tick(&supervisor->upgrade);
    drover__watchdog_check_heartbeats(&supervisor->watchdog, supervisor->server);
    if (!is_running(supervisor))
        advance_phase(supervisor);
    else if (supervisor->ready)
        drover__watchdog_check_gate(&supervisor->watchdog, supervisor->server);
}

static bool old_supervisor_lives(const drover_server *server)
{
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        const struct slot *slot = slot_at(server, i);
        if (slot->pid > 0 && slot->role == DROVER_ROLE_SUPERVISOR &&
            slot->generation < server->generation)
            return true;
    }
    return false;
}

/* Whoever waits for the server to stop waits for its newest supervisor, so that one goes last. */
static bool is_done(const struct supervisor *supervisor)
{
    return !is_running(supervisor) && drover__children_are_gone(supervisor->server) &&
           !(is_in_charge(supervisor) && old_supervisor_lives(supervisor->server));
}

int drover__supervise(struct supervisor *supervisor)
{
    drover_server *server = supervisor->server;
    int error = drover__children_init(&supervisor->children);
    if (error)
        return error;
    if (!started_by_upgrade(server))
        server->scoreboard->has_lobby = !setting(server, DROVER_EVENTED);
    for (int64_t tick_us = clock_now_us() + TICK_US; !is_done(supervisor);) {
        int64_t due_us = NEVER;
        if (is_running(supervisor) && !supervisor->children.on_trial) {
            due_us = drover__children_maintain(&supervisor->children);
            if (!supervisor->ready && due_us != 0)
                announce(supervisor);
        }
        wait_and_react(supervisor, min64(due_us, tick_us));
        if (clock_now_us() >= tick_us) {
            tick(supervisor);
            tick_us = clock_now_us() + TICK_US;
        }
    }
    return supervisor->failed ? -ECANCELED : 0;
}

void drover__supervisor_init(struct supervisor *supervisor, drover_server *server)
{
    *supervisor = (struct supervisor){
        .server = server,
        .children = { .server = server, .after_fork = after_fork, .trial_ended = trial_ended },
        .control = { .server = server, .obey = obey, .fd = -1 },
        .upgrade = { .server = server, .ended = upgrade_ended, .fd = -1 },
        .signal_fd = -1,
    };
}
