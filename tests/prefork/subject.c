/*
 * subject.c - the server under test: its settings and life cycle. Usage: subject FILE
 * FILE holds words of the form name=value; the last of a name counts.
 */
#include "subject.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/span.h"

/* A subject that a failed test left in the background ends by itself. */
#define LIFE_S 120

struct options options;
static const char *settings_path;
static bool evented;

static const char *const setting_names[] = {
    [DROVER_NUM_INIT_CHILDREN] = "children",
    [DROVER_SERIALIZE_ACCEPT] = "serialize",
    [DROVER_SERIALIZE_ACCEPT_THRESHOLD] = "threshold",
    [DROVER_ACCEPT_LOCK] = "lock",
    [DROVER_CHILD_MAX_CONNECTIONS] = "max_connections",
    [DROVER_CHILD_LIFE_TIME] = "life_time",
    [DROVER_PROCESS_MANAGEMENT_MODE] = "dynamic",
    [DROVER_MIN_SPARE_CHILDREN] = "min_spare",
    [DROVER_MAX_SPARE_CHILDREN] = "max_spare",
    [DROVER_IDLE_INTERVAL] = "idle_interval",
    [DROVER_SHUTDOWN_TIMEOUT] = "shutdown_timeout",
    [DROVER_SHUTDOWN_GRACE] = "grace",
    [DROVER_WAIT_TIMEOUT] = "wait_timeout",
    [DROVER_MAX_WAITING_CLIENTS] = "max_waiting",
    [DROVER_MAX_ARRIVALS] = "max_arrivals",
    [DROVER_LISTEN_BACKLOG] = "backlog",
    [DROVER_NONBLOCKING_CLIENTS] = "nonblocking",
    [DROVER_EVENTED] = "evented",
    [DROVER_DETACH] = "detach",
    [DROVER_UNIX_SOCKET_MODE] = "mode",
    [DROVER_CLIENT_TIMEOUT] = "client_timeout",
    [DROVER_CHILD_MAX_MEMORY] = "max_memory",
    [DROVER_CHILD_RECYCLE_JITTER] = "jitter",
};

static const char *const text_names[] = {
    [DROVER_PID_FILE] = "pid_file",
    [DROVER_RUN_AS_USER] = "user",
    [DROVER_UNIX_SOCKET_GROUP] = "group",
};

/* In the order of struct options. */
static const char *const option_names[] = {
    "marker",        "padding",       "area_version", "adopt",      "inspect",
    "watch_phase",   "start_failure", "exit_delay",   "tick_delay", "no_descriptors",
    "no_processes",  "hanging_start", "change_group", "no_timers",  "status_port",
    "needs_restart", "hanging_exit",
};

struct draft {
    union {
        struct options options;
        int numbers[ARRAY_LENGTH(option_names)];
    };
    char host[256];
    int port;
    bool evented;
};

static int find(const char *const *names, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(names[i], name) == 0)
            return (int)i;
    }
    return -1;
}

static bool apply(drover_server *server, drover_config *config, struct draft *draft,
                  const char *name, const char *value)
{
    int number = (int)strtol(value, NULL, 0);
    int setting = find(setting_names, ARRAY_LENGTH(setting_names), name);
    int text = find(text_names, ARRAY_LENGTH(text_names), name);
    int option = find(option_names, ARRAY_LENGTH(option_names), name);
    if (setting == DROVER_EVENTED)
        draft->evented = number;
    if (setting >= 0)
        drover_config_set(config, (enum drover_setting)setting, number);
    else if (text >= 0)
        drover_config_set_text(config, (enum drover_text_setting)text, value);
    else if (option >= 0)
        draft->numbers[option] = number;
    else if (strcmp(name, "host") == 0)
        snprintf(draft->host, sizeof draft->host, "%s", value);
    else if (strcmp(name, "port") == 0)
        draft->port = number;
    else if (strcmp(name, "unix") == 0)
        drover_config_listen_unix(config, value);
    else if (strcmp(name, "tcp") == 0)
        drover_config_listen(config, "127.0.0.1", number);
    else if (strcmp(name, "name") == 0)
        drover_config_name_listener(config, value);
    else if (strncmp(name, "signal", strlen("signal")) == 0)
        return drover_server_set_signal(server, (int)strtol(name + strlen("signal"), NULL, 10),
                                        (enum drover_signal_action)number) != -EINVAL;
    else
        return false;
    return true;
}

static void attach_payload(drover_config *config, const struct options *given)
{
    size_t size = sizeof *given + (size_t)given->padding;
    char *payload = malloc(size);
    memset(payload, given->marker, size);
    memcpy(payload, given, sizeof *given);
    drover_config_set_payload(config, payload, size);
    free(payload);
}

static int read_settings(drover_server *server, drover_config *config, struct draft *draft)
{
    *draft = (struct draft){ .host = "127.0.0.1" };
    FILE *file = fopen(settings_path, "re");
    if (!file)
        return drover_server_fail(server, "no settings");
    char name[64], value[256];
    bool known = true;
    while (known && fscanf(file, " %63[^=]=%255s", name, value) == 2)
        known = apply(server, config, draft, name, value);
    fclose(file);
    if (!known)
        return drover_server_fail(server, "unknown setting %s", name);
    if (!draft->options.adopt)
        drover_config_listen(config, draft->host, draft->port);
    else if (drover_server_generation(server) == 1 &&
             drover_config_adopt(config, draft->options.adopt) == 0)
        drover_config_name_listener(config, "adopted");
    if (draft->options.needs_restart)
        drover_server_needs_restart(server, "colour");
    drover_config_bind(config, "status", "127.0.0.1", draft->options.status_port);
    attach_payload(config, &draft->options);
    return 0;
}

static int configure(drover_server *server, drover_config *next)
{
    struct draft draft;
    return read_settings(server, next, &draft);
}

static void set_soft_limit(int resource, bool low, rlim_t value)
{
    struct rlimit limit;
    getrlimit(resource, &limit);
    limit.rlim_cur = low ? value : limit.rlim_max;
    setrlimit(resource, &limit);
}

static void reload(drover_server *server, const void *payload, size_t size)
{
    memcpy(&options, payload, sizeof options);
    bool whole = size == sizeof options + (size_t)options.padding &&
                 (!options.padding || ((const char *)payload)[size - 1] == (char)options.marker);
    if (!whole)
        abort();
    enum drover_role role = drover_server_role(server);
    if (role == DROVER_ROLE_SUPERVISOR)
        set_soft_limit(RLIMIT_NPROC, options.no_processes, 1);
    if (role == DROVER_ROLE_CHILD || role == DROVER_ROLE_LOBBY)
        set_soft_limit(RLIMIT_NOFILE, options.no_descriptors, 3);
    tally_of(server)->reloads[role]++;
}

static int start_supervisor(drover_server *server)
{
    if (options.start_failure == START_KILLING_SUPERVISOR)
        raise(SIGKILL);
    alarm(LIFE_S);
    prctl(PR_SET_DUMPABLE, 1); /* the leak checker needs it, and a change of user clears it */
    set_soft_limit(RLIMIT_NOFILE, false, 0);
    set_soft_limit(RLIMIT_CORE, true, 0);
    if (drover_server_generation(server) == 1)
        tally_of(server)->fresh_starts++;
    fprintf(stderr, "[%d] generation %u has port %d\n", getpid(), drover_server_generation(server),
            drover_server_port(server));
    return 0;
}

static drover_server *running;

static void on_urgent(int signal_number)
{
    (void)signal_number;
    drover_server_request_idle(
        running); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe */
}

static void on_child_end(int signal_number)
{
    (void)signal_number;
}

static bool has_own_sigchld_handler(void)
{
    struct sigaction action;
    return sigaction(SIGCHLD, NULL, &action) == 0 && action.sa_handler == on_child_end;
}

/* Only root can change; anyone else does what the kernel would do then. */
static int change_group(void)
{
    return geteuid() == 0 ? setegid(getegid() + 1) : prctl(PR_SET_PDEATHSIG, 0);
}

static int start_child(drover_server *server)
{
    int number = ++tally_of(server)->child_starts;
    if (options.start_failure == START_CRASHING || !has_own_sigchld_handler() ||
        (options.change_group && change_group() != 0))
        abort();
    if (number == options.hanging_start)
        pause();
    if (options.start_failure == START_REFUSING || number < options.hanging_start)
        return drover_server_fail(server, "the backend is away");
    running = server;
    if (!evented)
        sigaction(SIGURG, &(struct sigaction){ .sa_handler = on_urgent, .sa_flags = SA_RESTART },
                  NULL);
    return 0;
}

static void exit_child(drover_server *server)
{
    tally_of(server)->child_exits++;
    fprintf(stderr, "[%d] child exits\n", getpid());
    usleep((useconds_t)options.exit_delay * 1000);
    if (options.hanging_exit && drover_server_phase(server) != DROVER_PHASE_STOPPING)
        pause();
}

static void idle(drover_server *server)
{
    tally_of(server)->ticks++;
    if (options.tick_delay)
        drover_server_schedule_idle(server, options.tick_delay);
}

static void log_phase(drover_server *server)
{
    fprintf(stderr, "[%d] phase %d, reason %d\n", getpid(), drover_server_phase(server),
            drover_server_drain_reason(server));
}

static void reaped(drover_server *server, pid_t pid)
{
    tally_of(server)->last_status = drover_server_reaped_status(server);
    tally_of(server)->last_reaped = pid;
    tally_of(server)->reaped++;
}

static void reload_refused(drover_server *server, const char *message)
{
    (void)server;
    fprintf(stderr, "[%d] refusal heard: %s\n", getpid(), message);
}

static void reopen_logs(drover_server *server)
{
    tally_of(server)->log_reopens[drover_server_role(server)]++;
}

static void note_signal(drover_server *server, int signal_number)
{
    tally_of(server)->last_signal = signal_number;
}

static void set_up(drover_server *server)
{
    drover_server_reserve_area(server, (size_t)1 << 30, (uint32_t)options.area_version);
    drover_server_add_helper(server, "status");
    drover_server_on_log(server, drover_log_to_stderr);
    drover_server_on_start(server, DROVER_ROLE_SUPERVISOR, start_supervisor);
    drover_server_on_start(server, DROVER_ROLE_CHILD, start_child);
    drover_server_on_start(server, DROVER_ROLE_HELPER, start_status_helper);
    drover_server_on_exit(server, DROVER_ROLE_CHILD, exit_child);
    drover_server_on_phase(server, DROVER_ROLE_CHILD, log_phase);
    drover_server_on_phase(server, DROVER_ROLE_HELPER, stop_status_helper);
    drover_server_on_connection(server, evented ? serve_evented : serve_blocking);
    drover_server_on_idle(server, idle);
    drover_server_on_configure(server, configure);
    for (enum drover_role role = 0; role <= DROVER_ROLE_HELPER; role++)
        drover_server_on_reload(server, role, reload);
    drover_server_on_reload_refused(server, reload_refused);
    drover_server_on_reopen_logs(server, reopen_logs);
    drover_server_on_signal(server, note_signal);
    drover_server_on_reaped(server, reaped);
    drover_server_on_arrival(server, options.inspect ? inspect_arrival : NULL);
    drover_server_on_refusal(server, refuse);
    drover_server_on_dequeue(server, count_dequeued);
    sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = on_child_end, .sa_flags = SA_RESTART },
              NULL);
}

int main(int argc, char **argv)
{
    if (argc != 2 || drover_enable_titles() != 0)
        return 2;
    settings_path = argv[1];
    drover_server *server = drover_server_new(NULL);
    drover_config *config = drover_config_new();
    struct draft draft;
    int error = read_settings(server, config, &draft);
    if (error) {
        drover_decline_upgrade(drover_server_error(server));
    } else {
        options = draft.options;
        evented = draft.evented;
        set_up(server);
        error = drover_server_run(server, config);
    }
    if (error)
        fprintf(stderr, "fatal: %s\n", drover_server_error(server));
    drover_config_free(config);
    drover_server_free(server);
    return error ? 1 : 0;
}
