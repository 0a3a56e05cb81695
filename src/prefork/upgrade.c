/*
 * upgrade.c - both sides of an upgrade.
 * The new binary accepts nothing until it has reported success, and the old generation changes
 * nothing until it has heard that. So a new binary that fails in any way can just be killed; it
 * tells of each file that it makes, and the old supervisor then removes those.
 *
 * The new binary inherits open descriptors, and a variable that lists them. That is a row of
 * numbers: those of `enum upgrade_item`, then a descriptor and an origin for each socket. Any
 * release must be able to read any other's, so that order never changes.
 */
#include "prefork/upgrade.h"

#include <argz.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "prefork/gate.h"
#include "prefork/pidfile.h"
#include "prefork/process.h"
#include "prefork/systemd.h"

#define START_TIMEOUT_S 60
#define UPGRADE_VARIABLE "DROVER_UPGRADE"
#define NAMES_VARIABLE "DROVER_UPGRADE_NAMES" /* of the sockets, each followed by a colon */

#define AREA_VARIABLE "DROVER_UPGRADE_AREA" /* the numbers of struct old_area, in its order */

enum upgrade_item {
    ITEM_OLD_SUPERVISOR,
    ITEM_GENERATION,
    ITEM_REPORT_FD,
    ITEM_SCOREBOARD_FD,
    ITEM_AREA_FD,
    ITEM_PID_FD,
    ITEM_HANDOFF_LOBBY_FD,
    ITEM_HANDOFF_CHILDREN_FD,
    ITEM_SOCKETS,
};

#define MAX_ITEMS (ITEM_SOCKETS + 2 * DROVER_MAX_LISTENERS)

struct upgrade_variable {
    int items[MAX_ITEMS];
    size_t count;
};

/* False if there is none, or if it was meant for an ancestor of this process. */
static bool read_variable(struct upgrade_variable *variable)
{
    const char *text = getenv(UPGRADE_VARIABLE);
    variable->count = 0;
    for (char *end; text && variable->count < MAX_ITEMS; text = end) {
        long item = strtol(text, &end, 10);
        if (end == text)
            break;
        variable->items[variable->count++] = (int)item;
    }
    return variable->count >= ITEM_SOCKETS && variable->items[ITEM_OLD_SUPERVISOR] == getppid();
}

uint32_t drover__upgrade_generation(void)
{
    struct upgrade_variable variable;
    return read_variable(&variable) ? (uint32_t)variable.items[ITEM_GENERATION] : 1;
}

void drover_decline_upgrade(const char *reason)
{
    struct upgrade_variable variable;
    if (read_variable(&variable))
        outcome_send(variable.items[ITEM_REPORT_FD], -ECANCELED, reason);
}

/* Returns `fd`, which may be -1. */
static int with_flags(int fd, int flags)
{
    fcntl(fd, F_SETFD, flags);
    return fd;
}

static void inherit_area(struct old_area *area)
{
    char *text = getenv(AREA_VARIABLE);
    if (!text)
        return;
    area->size = strtoull(text, &text, 10);
    area->version = (uint32_t)strtoul(text, &text, 10);
    area->generation = (uint32_t)strtoul(text, &text, 10);
    area->saved_fd = with_flags((int)strtol(text, &text, 10), FD_CLOEXEC);
    unsetenv(AREA_VARIABLE);
}

void drover__upgrade_inherit(drover_server *server)
{
    struct upgrade_variable variable;
    bool found = read_variable(&variable);
    unsetenv(UPGRADE_VARIABLE);
    server->generation = found ? (uint32_t)variable.items[ITEM_GENERATION] : 1;
    if (!found)
        return;
    const int *item = variable.items;
    server->report_fd = with_flags(item[ITEM_REPORT_FD], FD_CLOEXEC);
    server->scoreboard_fd = with_flags(item[ITEM_SCOREBOARD_FD], FD_CLOEXEC);
    server->area_fd = with_flags(item[ITEM_AREA_FD], FD_CLOEXEC);
    server->pid_fd = with_flags(item[ITEM_PID_FD], FD_CLOEXEC);
    server->handoff[HANDOFF_LOBBY] = with_flags(item[ITEM_HANDOFF_LOBBY_FD], FD_CLOEXEC);
    server->handoff[HANDOFF_CHILDREN] = with_flags(item[ITEM_HANDOFF_CHILDREN_FD], FD_CLOEXEC);
    inherit_area(&server->old_area);
    const char *names = getenv(NAMES_VARIABLE);
    for (size_t i = ITEM_SOCKETS; i + 1 < variable.count; i += 2)
        drover__listeners_inherit(server, item[i], (enum listener_origin)item[i + 1], &names);
    unsetenv(NAMES_VARIABLE);
}

static void add_sockets(struct upgrade_variable *variable, char **names,
                        const struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        variable->items[variable->count++] = with_flags(listeners->at[i].fd, 0);
        variable->items[variable->count++] = (int)listeners->at[i].origin;
        *names = stpcpy(stpcpy(*names, listeners->at[i].name), ":");
    }
}

/* Between fork() and exec(): leaves the descriptors open, and says where they are. */
static int pass_descriptors(const drover_server *server, int report_fd)
{
    struct upgrade_variable variable = {
        .items = {
            [ITEM_OLD_SUPERVISOR] = server->supervisor,
            [ITEM_GENERATION] = (int)server->generation + 1,
            [ITEM_REPORT_FD] = with_flags(report_fd, 0),
            [ITEM_SCOREBOARD_FD] = with_flags(server->scoreboard_fd, 0),
            [ITEM_AREA_FD] = with_flags(server->area_fd, 0),
            [ITEM_PID_FD] = with_flags(server->pid_fd, 0),
            [ITEM_HANDOFF_LOBBY_FD] = with_flags(server->handoff[HANDOFF_LOBBY], 0),
            [ITEM_HANDOFF_CHILDREN_FD] = with_flags(server->handoff[HANDOFF_CHILDREN], 0),
        },
        .count = ITEM_SOCKETS,
    };
    char names[DROVER_MAX_LISTENERS * SHORT_NAME_SIZE + 1] = "", *names_end = names;
    add_sockets(&variable, &names_end, &server->listeners);
    add_sockets(&variable, &names_end, &server->sockets);

    char text[MAX_ITEMS * sizeof "-2147483648 "];
    size_t length = 0;
    for (size_t i = 0; i < variable.count; i++)
        length += (size_t)snprintf(text + length, sizeof text - length, "%d ", variable.items[i]);
    return setenv(UPGRADE_VARIABLE, text, 1) < 0 || setenv(NAMES_VARIABLE, names, 1) < 0 ? -errno
                                                                                         : 0;
}

static int pass_area(const drover_server *server, int saved_fd)
{
    char text[4 * sizeof "18446744073709551615 "];
    (void)snprintf(text, sizeof text, "%zu %" PRIu32 " %" PRIu32 " %d", server->area_size,
                   server->area_version, server->area_generation, with_flags(saved_fd, 0));
    return setenv(AREA_VARIABLE, text, 1);
}

static _Noreturn void exec_new_binary(struct upgrade *upgrade, int report_fd, int saved_fd)
{
    drover_server *server = upgrade->server;
    drover__process_restore_signals();
    if (pass_descriptors(server, report_fd) == 0 && pass_area(server, saved_fd) == 0)
        execv(upgrade->command_line.program, upgrade->command_line.arguments);
    int error = drover__fail_errno(server, "could not run \"%s\"", upgrade->command_line.program);
    outcome_send(report_fd, error, server->error);
    _exit(EXIT_FAILURE);
}

static int start_new_binary(struct upgrade *upgrade, int saved_fd)
{
    drover_server *server = upgrade->server;
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, channel) < 0)
        return drover__fail(server, -ECANCELED, "could not open a socket: %s", strerror(errno));
    (void)fflush(NULL);
    pid_t pid = fork();
    if (pid == 0)
        exec_new_binary(upgrade, channel[1], saved_fd);
    int cause = errno;
    close(channel[1]);
    if (pid < 0) {
        close(channel[0]);
        return drover__fail(server, -ECANCELED, "could not fork: %s", strerror(cause));
    }
    upgrade->new_pid = pid;
    upgrade->fd = channel[0];
    upgrade->deadline_us = clock_now_us() + START_TIMEOUT_S * US_PER_S;
    server->scoreboard->sole_supervisor = 0;
    drover__log(server, DROVER_LOG_INFO, "upgrading: started \"%s\" as pid %d",
                upgrade->command_line.program, pid);
    return 0;
}

int drover__upgrade_begin(struct upgrade *upgrade)
{
    drover_server *server = upgrade->server;
    assert(!upgrade->new_pid && !upgrade->done);
    if (!server->hooks.save)
        return start_new_binary(upgrade, -1);
    int saved_fd = memfd_create("drover-saved", MFD_CLOEXEC);
    if (saved_fd < 0)
        return drover__fail(server, -ECANCELED, "could not open a file: %s", strerror(errno));
    int error =
        server->hooks.save(server, saved_fd) ? -ECANCELED : start_new_binary(upgrade, saved_fd);
    close(saved_fd);
    return error;
}

/* Reads what the new binary has said so far. Returns whether that includes how its start ended. */
static bool receive_outcome(struct upgrade *upgrade, struct outcome *outcome)
{
    while (outcome_receive(upgrade->fd, outcome)) {
        if (outcome->error != OUTCOME_MADE_FILE)
            return true;
        /* Without memory the file stays, until a start there replaces it. */
        (void)argz_add(&upgrade->made_files, &upgrade->made_files_size, outcome->text);
    }
    return false;
}

static void forget_new_binary(struct upgrade *upgrade)
{
    upgrade->new_pid = 0;
    close_fd(&upgrade->fd);
    free(upgrade->made_files);
    upgrade->made_files = NULL;
    upgrade->made_files_size = 0;
}

static void remove_remains(struct upgrade *upgrade)
{
    struct outcome unheard;
    receive_outcome(upgrade, &unheard);
    const char *path = NULL;
    while ((path = argz_next(upgrade->made_files, upgrade->made_files_size, path)))
        unlink(path);
    drover__sysv_remove_next(upgrade->server);
}

static void fail(struct upgrade *upgrade, const char *reason)
{
    drover_server *server = upgrade->server;
    remove_remains(upgrade);
    forget_new_binary(upgrade);
    server->scoreboard->sole_supervisor = server->supervisor;
    server->scoreboard->has_lobby = !setting(server, DROVER_EVENTED);
    server->scoreboard->area_generation = server->area_generation;
    if (drover__pidfile_write(server) != 0)
        drover__log(server, DROVER_LOG_ERROR, "%s", server->error);
    upgrade->ended(upgrade, -ECANCELED, reason);
}

static void succeed(struct upgrade *upgrade)
{
    drover_server *server = upgrade->server;
    char text[MESSAGE_SIZE];
    (void)snprintf(text, sizeof text, "upgraded: pid %d has taken over, and pid %d drains",
                   upgrade->new_pid, server->supervisor);
    server->scoreboard->sole_supervisor = upgrade->new_pid;
    drover__systemd_notify_main(upgrade->new_pid);
    upgrade->done = true;
    forget_new_binary(upgrade);
    drover__pidfile_hand_over(server);
    upgrade->ended(upgrade, 0, text);
}

void drover__upgrade_read_report(struct upgrade *upgrade)
{
    struct outcome outcome;
    errno = 0;
    bool ended = receive_outcome(upgrade, &outcome);
    if (ended && outcome.error)
        fail(upgrade, outcome.text);
    else if (ended)
        succeed(upgrade);
    else if (errno != EAGAIN)
        close_fd(&upgrade->fd); /* its exit status will tell */
}

void drover__upgrade_process_ended(struct upgrade *upgrade, int status)
{
    char how[STATUS_TEXT_SIZE];
    struct outcome outcome;
    if (!receive_outcome(upgrade, &outcome) || !outcome.error) {
        drover__describe_status(status, how);
        (void)snprintf(outcome.text, sizeof outcome.text, "the new binary (pid %d) %s",
                       upgrade->new_pid, how);
    }
    fail(upgrade, outcome.text);
}

/* The new binary may have chosen other signals than this one. */
static int drain_signal_of(const drover_server *server, pid_t pid)
{
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        if (slot_at(server, i)->pid == pid)
            return slot_at(server, i)->drain_signal;
    }
    return server->drain_signal;
}

void drover__upgrade_abandon(struct upgrade *upgrade, const char *reason)
{
    pid_t new_pid = upgrade->new_pid;
    if (!new_pid)
        return;
    /* If it has just taken over it has children, and must be stopped like any server. */
    drover__upgrade_read_report(upgrade);
    kill(new_pid, upgrade->done ? drain_signal_of(upgrade->server, new_pid) : SIGKILL);
    if (upgrade->new_pid)
        fail(upgrade, reason);
}

void drover__upgrade_tick(struct upgrade *upgrade)
{
    if (!upgrade->new_pid || clock_now_us() < upgrade->deadline_us)
        return;
    char reason[64];
    (void)snprintf(reason, sizeof reason, "the new binary was not ready in %d seconds",
                   START_TIMEOUT_S);
    kill(upgrade->new_pid, SIGKILL);
    fail(upgrade, reason);
}
