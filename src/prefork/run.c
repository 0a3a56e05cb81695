/*
 * run.c - drover_server_run(): setting the supervisor up, and taking it down.
 * Whatever needs root comes before privileges drop, and every hook after. One teardown copes with a
 * start that failed at any step, and removes nothing that an older generation still uses.
 */
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "prefork/gate.h"
#include "prefork/pidfile.h"
#include "prefork/process.h"
#include "prefork/supervisor.h"
#include "prefork/systemd.h"

drover_server *drover_server_new(void *data)
{
    drover_server *server = calloc(1, sizeof *server);
    if (!server)
        return NULL;
    server->data = data;
    server->generation = drover__upgrade_generation();
    server->payload_fd = server->lobby_bell = server->supervisor_bell = -1;
    server->handoff[HANDOFF_LOBBY] = server->handoff[HANDOFF_CHILDREN] = -1;
    server->scoreboard_fd = server->area_fd = server->pid_fd = server->phase_fd = -1;
    server->report_fd = server->old_area.saved_fd = -1;
    server->uid = (uid_t)-1;
    server->gid = server->socket_group = (gid_t)-1;
    server->slot = NOBODY;
    server->signal_actions[SIGHUP] = DROVER_SIGNAL_RELOAD;
    server->signal_actions[SIGUSR1] = DROVER_SIGNAL_REOPEN_LOGS;
    server->signal_actions[SIGUSR2] = DROVER_SIGNAL_UPGRADE;
    server->signal_actions[SIGTERM] = DROVER_SIGNAL_STOP_SMART;
    server->signal_actions[SIGINT] = server->signal_actions[SIGQUIT] = DROVER_SIGNAL_STOP_FAST;
    return server;
}

void drover_server_free(drover_server *server)
{
    free(server);
}

static int resolve_user(drover_server *server, const char *name)
{
    const struct passwd *user = getpwnam(name);
    if (!user)
        return drover__fail(server, -ENOENT, "cannot run as user \"%s\": there is no such user",
                            name);
    if (user->pw_uid == geteuid())
        return 0; /* as after an upgrade */
    if (geteuid() != 0)
        return drover__fail(server, -EPERM, "cannot run as user \"%s\": that takes root", name);
    server->uid = user->pw_uid;
    server->gid = user->pw_gid;
    return 0;
}

static int resolve_group(drover_server *server, const char *name)
{
    const struct group *group = getgrnam(name);
    char *end;
    unsigned long number = strtoul(name, &end, 10);
    if (!group && (*end || number >= (gid_t)-1))
        return drover__fail(server, -ENOENT, "there is no group \"%s\" for the Unix sockets", name);
    server->socket_group = group ? group->gr_gid : (gid_t)number;
    return 0;
}

static int resolve_identity(drover_server *server)
{
    const char *user = server->first_config->text[DROVER_RUN_AS_USER];
    const char *group = server->first_config->text[DROVER_UNIX_SOCKET_GROUP];
    int error = user ? resolve_user(server, user) : 0;
    return !error && group ? resolve_group(server, group) : error;
}

static int drop_privileges(drover_server *server)
{
    const char *user = server->first_config->text[DROVER_RUN_AS_USER];
    if (server->uid != (uid_t)-1 &&
        (initgroups(user, server->gid) < 0 || setgid(server->gid) < 0 || setuid(server->uid) < 0))
        return drover__fail_errno(server, "could not become user \"%s\"", user);
    return 0;
}

/* Returns 0 in the new process, with report_fd set; the outcome of its start in the old one. */
static int detach(drover_server *server)
{
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) < 0)
        return drover__fail_errno(server, "could not open a socket");
    (void)fflush(NULL);
    pid_t pid = fork();
    int error = pid < 0 ? drover__fail_errno(server, "could not fork") : 0;
    close(channel[pid == 0 ? 0 : 1]);
    if (pid == 0) {
        setsid();
        server->report_fd = channel[1];
        return 0;
    }
    struct outcome outcome = { 0 };
    if (!error && !outcome_receive(channel[0], &outcome))
        error = drover__fail(server, -ECANCELED, "the server ended while it was starting");
    else if (outcome.error)
        error = drover__fail(server, outcome.error, "%s", outcome.text);
    close(channel[0]);
    if (error && pid > 0)
        waitpid(pid, NULL, 0);
    return error;
}

/* Whoever started us may wait for a pipe to close; a file, though, is meant to be the log. */
static int leave_terminal(drover_server *server)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0)
        return drover__fail_errno(server, "could not open /dev/null");
    (void)fflush(NULL);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        struct stat status;
        if (fd == STDIN_FILENO || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
            dup2(null, fd);
    }
    close(null);
    return 0;
}

/* Else a socket would get such a number, and with it whatever the application prints. */
static void occupy_standard_descriptors(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close_fd(&fd);
}

static int open_gate(drover_server *server)
{
    drover__sysv_remove_stale(server);
    return drover__gate_kind(&server->settings) == GATE_SYSV ? drover__sysv_create(server) : 0;
}

static int set_up_privileged(struct supervisor *supervisor)
{
    drover_server *server = supervisor->server;
    server->supervisor = getpid();
    supervisor->signal_fd = drover__process_take_signals(server);
    int error = supervisor->signal_fd < 0 ? supervisor->signal_fd : 0;
    if (!error && drover__command_line_read(&supervisor->upgrade.command_line) != 0)
        error = drover__fail(server, -ENOMEM, "out of memory for the command line");
    if (!error)
        error = resolve_identity(server);
    if (!error)
        error = drover__pidfile_lock(server);
    if (!error)
        error = drover__control_open(&supervisor->control);
    if (!error && !started_by_upgrade(server))
        error = drover__pidfile_write(server);
    if (!error)
        error = drover__listeners_open(server, server->first_config);
    return error ? error : drop_privileges(server);
}

static int set_up_unprivileged(drover_server *server)
{
    int error = drover__scoreboard_open(server);
    if (!error)
        error = drover__hub_open(server);
    if (!error)
        error = open_gate(server);
    if (!error)
        error = drover__process_start(server);
    if (error)
        return error;
    drover__listeners_log(server, &server->listeners, "listening");
    drover__listeners_log(server, &server->sockets, "listening");
    drover__gate_log_choice(server);
    return 0;
}

static void tell_of_end(struct supervisor *supervisor, int error)
{
    drover_server *server = supervisor->server;
    if (!error) {
        server->error[0] = '\0';
        drover__log(server, DROVER_LOG_INFO,
                    supervisor->upgrade.done ? "the old generation has drained" : "stopped");
    }
    drover__control_answer(&supervisor->control, DROVER_COMMAND_STOP_SMART, 0, "stopped");
    drover__control_answer(&supervisor->control, DROVER_COMMAND_STOP_FAST, 0, "stopped");
    drover__control_answer(&supervisor->control, DROVER_COMMAND_STOP_DRAIN, 0, "stopped");
    drover__control_close(&supervisor->control);
    if (server->report_fd >= 0)
        outcome_send(server->report_fd, error ? error : -ECANCELED,
                     error ? server->error : "the server was stopped while it was starting");
    close_fd(&server->report_fd);
}

static void take_down(struct supervisor *supervisor, int error)
{
    drover_server *server = supervisor->server;
    bool in_charge = !started_by_upgrade(server) || supervisor->ready;
    if (server->started)
        drover__process_exit(server);
    if (server->hub)
        drover__sysv_remove(server);
    drover__listeners_unlink(&server->listeners, false);
    drover__listeners_close(&server->listeners);
    drover__listeners_close(&server->sockets);
    drover__listeners_close(&server->inherited);
    if (in_charge || server->made_pid_file)
        drover__pidfile_remove(server);
    close_fd(&server->pid_fd);
    drover__hub_close(server);
    drover__scoreboard_close(server);
    drover__command_line_free(&supervisor->upgrade.command_line);
    tell_of_end(supervisor, error);
    if (supervisor->signal_fd >= 0)
        drover__process_return_signals(supervisor->signal_fd);
    drover_config_free(server->reloaded_config);
    server->first_config = server->reloaded_config = NULL;
}

static int check(drover_server *server, const drover_config *config)
{
    if (!server->hooks.connection)
        return drover__fail(server, -EINVAL, "the server has no connection hook");
    return drover__config_check(config, server->error);
}

static int run_here(struct supervisor *supervisor, bool detached)
{
    int error = set_up_privileged(supervisor);
    if (!error)
        error = set_up_unprivileged(supervisor->server);
    if (!error && detached)
        error = leave_terminal(supervisor->server);
    if (!error)
        error = drover__supervise(supervisor);
    take_down(supervisor, error);
    return error;
}

static int run_detached(struct supervisor *supervisor)
{
    drover_server *server = supervisor->server;
    int error = detach(server);
    if (server->report_fd < 0) {
        drover__listeners_close(&server->inherited);
        return error;
    }
    if (run_here(supervisor, true) != 0)
        _exit(EXIT_FAILURE); /* the process that waited for us returns the error */
    return 0;
}

int drover_server_run(drover_server *server, const drover_config *config)
{
    if (server->supervisor)
        return drover__fail(server, -EBUSY, "a server runs only once");
    struct supervisor supervisor;
    drover__supervisor_init(&supervisor, server);
    server->first_config = config;
    server->settings = config->settings;
    occupy_standard_descriptors();
    drover__upgrade_inherit(server);
    int error = check(server, config);
    if (!error && !started_by_upgrade(server))
        error = drover__systemd_take_sockets(server);
    if (error) {
        take_down(&supervisor, error);
        return error;
    }
    bool detaches = !started_by_upgrade(server) && setting(server, DROVER_DETACH);
    return detaches ? run_detached(&supervisor) : run_here(&supervisor, false);
}
