/* server.h - the server object, its log and its errors. fork() gives each process a copy. */
#pragma once

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/deadline.h"
#include "prefork/listeners.h"

#define ROLE_COUNT (DROVER_ROLE_HELPER + 1)
/* For an application that leaves the library no other. Valgrind keeps SIGRTMAX. */
#define SPARE_DRAIN_SIGNAL (SIGRTMAX - 1)
#define SPARE_STOP_SIGNAL (SIGRTMAX - 2)

struct hooks {
    drover_log_hook *log;
    drover_start_hook *start[ROLE_COUNT];
    drover_hook *exit[ROLE_COUNT], *phase[ROLE_COUNT], *idle, *reopen_logs;
    drover_signal_hook *signal;
    drover_reload_hook *reload[ROLE_COUNT];
    drover_client_hook *connection, *arrival;
    drover_configure_hook *configure;
    drover_reload_refused_hook *reload_refused;
    drover_reaped_hook *reaped;
    drover_refusal_hook *refusal;
    drover_dequeue_hook *dequeue;
    drover_save_hook *save;
    drover_restore_hook *restore;
};

/* What an old supervisor says of its area. */
struct old_area {
    uint64_t size;
    uint32_t version, generation;
    int saved_fd; /* with what its save hook wrote; or -1 */
};

/* The two ends of the socket pair over which clients are handed on. */
enum handoff_end { HANDOFF_LOBBY, HANDOFF_CHILDREN };

struct drover_server {
    /* As the application set it up. */
    void *data;
    struct hooks hooks;
    size_t area_size;
    uint32_t area_version;
    char helpers[MAX_HELPERS][SHORT_NAME_SIZE];
    size_t helper_count;
    uint8_t signal_actions[NSIG]; /* enum drover_signal_action */

    /* Made by the supervisor, for all. */
    const drover_config *first_config;
    uint32_t generation;
    pid_t supervisor;
    int port;
    int drain_signal, stop_signal;               /* with which it stops the others */
    uint64_t listeners_version, sockets_version; /* of those below; see the hub's */
    struct scoreboard *scoreboard;
    struct hub *hub;
    void *area;
    uint32_t area_generation; /* the one that made it */
    int payload_fd, handoff[2], lobby_bell, supervisor_bell;
    struct listeners listeners, sockets;

    /* The supervisor's alone. Inherited sockets came from an old supervisor or from systemd. */
    int scoreboard_fd, area_fd, pid_fd;
    int report_fd; /* while starting: to the old supervisor, or to the process that detached */
    bool made_pid_file;
    struct old_area old_area;
    struct listeners inherited;
    uid_t uid; /* whom to become; -1 for no change */
    gid_t gid, socket_group;
    drover_config *reloaded_config; /* the latest, without its payload; NULL before a reload */
    char needs_restart[MESSAGE_SIZE - 100]; /* the names, during a reload */
    int reaped_status;
    char error[MESSAGE_SIZE];

    /* This process. */
    enum drover_role role;
    int slot;
    struct slot *self;
    const char *helper_name;
    uint64_t epoch, log_epoch;
    struct prefork_settings settings;
    bool started;
    bool wants_recycling, recycling; /* an evented child may have to wait in between */
    int phase_fd;
    int64_t tick_due_us; /* 0: as the interval has it */
    struct event_base *base;
    const struct loop_client *loop_client;
    int64_t holds, last_ended_us;
    enum drover_phase told_phase;
    enum drover_drain_reason told_reason;
    bool told_prompt;
};

static inline int64_t setting(const drover_server *server, enum drover_setting which)
{
    return server->settings.value[which];
}

static inline int64_t setting_us(const drover_server *server, enum drover_setting which)
{
    return setting(server, which) * US_PER_MS;
}

static inline bool started_by_upgrade(const drover_server *server)
{
    return server->generation > 1;
}

/* Harmless on -1, which it leaves behind. */
static inline void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* A server that was just killed needs a moment to let go of its port and pid file. This sleeps and
 * returns true, until the attempts from 0 on have taken about half a second. */
static inline bool pause_before_retry(int attempt)
{
    if (attempt >= 8)
        return false;
    struct timespec delay = timespec_from_us(2 * US_PER_MS << attempt);
    nanosleep(&delay, NULL);
    return true;
}

__attribute__((format(printf, 3, 4))) void
drover__log(drover_server *server, enum drover_log_level level, const char *format, ...);

/* Whether a complaint that was last made at *logged_us may be made again; if so, notes that. */
bool drover__may_complain(_Atomic int64_t *logged_us);

/* Records the text of a failure and returns `error`. The second appends and returns errno. */
__attribute__((format(printf, 3, 4))) int drover__fail(drover_server *server, int error,
                                                       const char *format, ...);
__attribute__((format(printf, 2, 3))) int drover__fail_errno(drover_server *server,
                                                             const char *format, ...);

/* An outcome is how a start or a command ended, told to the process that waits for it. */

/* In place of an error: no outcome yet, but a new binary has made the file that the text names. */
#define OUTCOME_MADE_FILE 1

/* It passes between different binaries, so its layout never changes. */
struct outcome {
    int32_t error;
    char text[MESSAGE_SIZE];
};

/* `channel` is a SOCK_SEQPACKET socket. A reader that has gone is no concern. */
static inline void outcome_send(int channel, int error, const char *text)
{
    struct outcome outcome = { .error = error };
    (void)snprintf(outcome.text, sizeof outcome.text, "%.*s", MESSAGE_SIZE - 1, text);
    send(channel, &outcome, sizeof outcome, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* False if the other side closed without a word. */
static inline bool outcome_receive(int channel, struct outcome *outcome)
{
    ssize_t size;
    do
        size = recv(channel, outcome, sizeof *outcome, 0);
    while (size < 0 && errno == EINTR);
    outcome->text[sizeof outcome->text - 1] = '\0';
    return size == sizeof *outcome;
}

/* While an upgrade starts: have the old supervisor remove this file, should the start fail. */
static inline void outcome_report_file(const drover_server *server, const char *path)
{
    char whole[PATH_MAX];
    if (started_by_upgrade(server) && server->report_fd >= 0 && realpath(path, whole) &&
        strlen(whole) < MESSAGE_SIZE)
        outcome_send(server->report_fd, OUTCOME_MADE_FILE, whole);
}
