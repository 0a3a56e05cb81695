#include "proxy/daemon.h"

#include "proxy/children.h"
#include "proxy/helpers.h"
#include "proxy/lobby.h"

#include "base/hash.h"
#include "move/saved_shared.h"
#include "proxy/server_config.h"
#include "proxy/signals.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* For listeners, mailboxes, cancels, and clients that have not logged in. */
enum { SPARE_DESCRIPTORS = 256 };

/* The tests build a second droverd in which this is larger, to upgrade between two layouts. */
#ifndef AREA_PADDING
#define AREA_PADDING 1
#endif

/* SHARED_VERSION stands for the layout of all of it. */
struct area {
    char padding[AREA_PADDING];
    struct shared shared;
    struct shared_settings settings[2]; /* generations take turns */
};

static void raise_descriptor_limit(const struct settings *settings)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    bool has_workers = server_config_role(settings) == PROCESS_WORKER;
    rlim_t clients = has_workers ? (rlim_t)settings->max_client_conn : 0;
    rlim_t needed = clients / (rlim_t)settings->num_workers + SPARE_DESCRIPTORS;
    /* Only root may raise the hard limit. */
    rlim_t ample =
        (clients + SPARE_DESCRIPTORS) * 4 / 3; /* backends may be given up to a quarter */
    struct rlimit higher = { ample, ample };
    if (limit.rlim_max < needed && setrlimit(RLIMIT_NOFILE, &higher) == 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0 || (has_workers && limit.rlim_max < needed))
        log_message(
            LEVEL_WARNING,
            "max_client_conn = %d needs %llu file descriptors for each worker, but the hard "
            "limit is %llu: raise it (ulimit -n, or LimitNOFILE for systemd)",
            settings->max_client_conn, (unsigned long long)needed,
            (unsigned long long)limit.rlim_max);
}

static void post_settings(struct daemon *daemon)
{
    struct keepalive keepalive = keepalive_of_settings(daemon->config->settings);
    int listener;
    for (size_t i = 0; (listener = drover_server_socket(daemon->server, NULL, i)) >= 0; i++)
        keepalive_apply_to_listener(listener, &keepalive);
    daemon->shared->logins_changed_at = clock_now_us();
    shared_settings_post(daemon->shared_settings, daemon->config->settings);
}

static int start_area(drover_server *server)
{
    struct area *area = drover_server_area(server);
    return shared_init(&area->shared)
               ? 0
               : drover_server_fail(server, "could not get random bytes from the kernel");
}

static int save_area(drover_server *server, int fd)
{
    struct buffer saved = { 0 };
    saved_shared_write(daemon_of(server)->shared, &saved);
    errno = ENOMEM;
    struct span bytes = buffer_span(&saved);
    bool is_saved = !saved.failed && write(fd, bytes.data, bytes.size) == (ssize_t)bytes.size;
    int error = is_saved ? 0
                         : drover_server_fail(server, "could not save the shared state: %s",
                                              strerror(errno));
    crypto_free_buffer(&saved);
    return error;
}

static int restore_area(drover_server *server, const void *saved, size_t size)
{
    struct area *area = drover_server_area(server);
    int error = start_area(server);
    if (error)
        return error;
    if (!saved_shared_restore(&area->shared, span_of(saved, size)))
        return drover_server_fail(server,
                                  "this release cannot read the old one's state: restart instead");
    log_message(LEVEL_LOG,
                "this release lays out its shared memory differently, so counters start again");
    return 0;
}

/* The start of an upgrade may yet fail, so it must change nothing that the old daemon goes by. */
static int on_start(drover_server *server)
{
    struct daemon *daemon = daemon_of(server);
    struct area *area = drover_server_area(server);
    daemon->shared = &area->shared;
    daemon->shared_settings = &area->settings[drover_server_generation(server) % 2];
    if (drover_server_generation(server) == 1 && start_area(server) != 0)
        return -ECANCELED;
    hash_set_seed(daemon->shared->hash_seed);
    log_share(daemon->shared->log);
    post_settings(daemon);
    return 0;
}

static void on_exit_hook(drover_server *server)
{
    (void)server;
    log_flush_repeats();
    log_share(NULL);
}

static int on_configure(drover_server *server, drover_config *next)
{
    struct daemon *daemon = daemon_of(server);
    struct problems problems = { 0 };
    struct setting_change change;
    bool is_change = shared_settings_begin_reload(daemon->shared_settings, &change);
    signals_note_reload(server, !is_change);
    if (is_change)
        daemon->next_config =
            config_with_setting(daemon->config, change.name, change.value, &problems);
    else
        daemon->next_config = config_load(daemon->config->source, daemon->config, &problems);
    problems_log(&problems);
    if (problems.needs_restart[0])
        drover_server_needs_restart(server, problems.needs_restart);
    shared_settings_note_unapplied(daemon->shared_settings, problems.needs_restart);
    const char *error = NULL;
    if (!daemon->next_config)
        error = problems_first_error(&problems);
    else if (server_config_fill(next, daemon->next_config, daemon->detaches) != 0)
        error = "out of memory";
    int result = error ? drover_server_fail(server, "%s", error) : 0;
    problems_free(&problems);
    return result;
}

static void end_reload(drover_server *server, const char *error)
{
    struct daemon *daemon = daemon_of(server);
    config_unref(daemon->next_config);
    daemon->next_config = NULL;
    shared_settings_end_reload(daemon->shared_settings, error);
}

static void on_reload(drover_server *server, const void *payload, size_t size)
{
    (void)payload, (void)size;
    struct daemon *daemon = daemon_of(server);
    daemon_switch_config(daemon, config_ref(daemon->next_config));
    raise_descriptor_limit(daemon->config->settings);
    post_settings(daemon);
    end_reload(server, NULL);
}

static void on_reaped(drover_server *server, pid_t pid)
{
    shared_forget_process(daemon_of(server)->shared, pid);
}

static int set_up(struct daemon *daemon)
{
    drover_server *server = daemon->server;
    drover_server_reserve_area(server, sizeof(struct area), SHARED_VERSION);
    signals_choose(server, daemon->config->settings);
    drover_server_on_area_change(server, save_area, restore_area);
    drover_server_on_log(server, server_log);
    drover_server_on_start(server, DROVER_ROLE_SUPERVISOR, on_start);
    drover_server_on_exit(server, DROVER_ROLE_SUPERVISOR, on_exit_hook);
    drover_server_on_configure(server, on_configure);
    drover_server_on_reload(server, DROVER_ROLE_SUPERVISOR, on_reload);
    drover_server_on_reload_refused(server, end_reload);
    drover_server_on_reaped(server, on_reaped);
    children_set_hooks(server, server_config_role(daemon->config->settings));
    lobby_set_hooks(server);
    return helpers_set_hooks(server);
}

/* A large result makes a buffer come and go for every read: keep that from the kernel. */
static void tune_allocator(void)
{
    enum { LARGEST_USUAL_BLOCK = 512 * 1024 };
    (void)mallopt(M_MMAP_THRESHOLD, LARGEST_USUAL_BLOCK);
    (void)mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_USUAL_BLOCK);
}

/* Else libevent would print to stderr, past the log's format and destination. */
static void log_for_libevent(int severity, const char *message)
{
    enum log_level level = severity == EVENT_LOG_ERR ? LEVEL_ERROR : LEVEL_WARNING;
    log_message(severity < EVENT_LOG_WARN ? LEVEL_DEBUG : level, "libevent: %s", message);
}

/* Whoever starts the daemon must be told, even if the log goes elsewhere. */
static void report_failure(const struct daemon *daemon, const char *reason)
{
    log_message(LEVEL_FATAL, "%s", reason);
    if (!(daemon->config->settings->log.destinations & LOG_TO_STDERR) ||
        daemon->config->settings->log.is_quiet)
        (void)fprintf(stderr, "droverd: %s\n", reason);
}

int daemon_run(struct config *config, struct hooks *hooks, bool detaches)
{
    struct daemon daemon = { .hooks = hooks, .detaches = detaches, .config = config };
    drover_config *server_config = drover_config_new();
    daemon.server = drover_server_new(&daemon);
    raise_descriptor_limit(config->settings);
    tune_allocator();
    event_set_log_callback(log_for_libevent);
    int status = EXIT_FAILURE;
    if (!server_config || !daemon.server || set_up(&daemon) != 0 ||
        server_config_fill(server_config, config, detaches) != 0)
        report_failure(&daemon, "out of memory");
    else if (drover_server_run(daemon.server, server_config) != 0)
        report_failure(&daemon, drover_server_error(daemon.server));
    else
        status = EXIT_SUCCESS;
    log_share(NULL);
    drover_server_free(daemon.server);
    drover_config_free(server_config);
    config_unref(daemon.next_config);
    config_unref(daemon.config);
    return status;
}
