#include "proxy/helpers.h"

#include "admin/http.h"
#include "admin/stats_period.h"
#include "admin/status_socket.h"
#include "backend/dial.h"
#include "monitor/clusters.h"
#include "monitor/dns_watch.h"
#include "monitor/read_index.h"
#include "monitor/user_lookup.h"
#include "move/generations.h"
#include "proxy/daemon_state.h"

#define MONITOR_NAME "monitor"
#define HTTP_NAME "http"

/* The library has one set of hooks for all helpers, so each has only its own parts of this. */
static struct {
    struct process process;
    struct cluster_watches clusters;
    struct dns_watch dns;
    struct generations generations;
    struct read_index read_index;
    struct user_lookup *lookup;
    struct status_server *status;
    struct event *tick;
    struct http *http;
} helper;

static void on_message(void *context, const struct ipc_message *message, struct span body, int fd)
{
    (void)context;
    if (helper.http || generations_take_message(&helper.generations, message, body, fd))
        return;
    if (message->kind == IPC_READ_INDEX || message->kind == IPC_REVIEW)
        read_index_attend(&helper.read_index, message->subject);
    if (message->kind == IPC_CHECK_NODES)
        cluster_watches_check_now(&helper.clusters, message->subject);
    if (message->kind == IPC_REVIEW)
        dial_review_all(&helper.process);
    user_lookup_take_message(helper.lookup, message, body);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
    log_report_repeats();
    stats_period_tick(&helper.process);
}

static bool watch_nodes(void)
{
    bool is_whole = cluster_watches_configure(&helper.clusters, &helper.process);
    is_whole &= read_index_configure(&helper.read_index, &helper.process);
    return dns_watch_start(&helper.dns, &helper.process, helper.lookup) && is_whole;
}

static bool start_monitor(const struct admin *admin)
{
    struct timeval second = timeval_from_us(US_PER_S);
    helper.tick = event_new(helper.process.loop.base, -1, EV_PERSIST, on_tick, NULL);
    helper.status = status_server_new(admin);
    helper.lookup = user_lookup_new(&helper.process);
    bool is_watching = watch_nodes();
    helper.process.shared->monitor_mailbox = helper.process.mailbox.name;
    generations_start(&helper.generations, &helper.process);
    return helper.status && helper.lookup && is_watching && helper.tick &&
           event_add(helper.tick, &second) == 0;
}

static void on_exit_hook(drover_server *server)
{
    (void)server;
    http_free(helper.http);
    cluster_watches_clear(&helper.clusters);
    dns_watch_stop(&helper.dns);
    generations_stop(&helper.generations);
    read_index_clear(&helper.read_index);
    user_lookup_free(helper.lookup);
    status_server_free(helper.status);
    loop_drop_event(&helper.tick);
    process_destroy(&helper.process);
}

static int on_start(drover_server *server)
{
    struct daemon *daemon = daemon_of(server);
    bool is_monitor = strcmp(drover_server_helper_name(server), MONITOR_NAME) == 0;
    struct process_setup setup = { .base = drover_server_base(server),
                                   .role = PROCESS_HELPER,
                                   .config = daemon->config,
                                   .shared = daemon->shared,
                                   .host = { .context = daemon,
                                             .busy_changed = daemon_hold_while_busy } };
    log_set_process_name(is_monitor ? MONITOR_NAME : HTTP_NAME);
    daemon->admin = (struct admin){ server, &helper.process, daemon->shared_settings };
    if (process_init(&helper.process, &setup, on_message, NULL) &&
        (is_monitor ? start_monitor(&daemon->admin)
                    : (helper.http = http_new(&daemon->admin)) != NULL))
        return 0;
    on_exit_hook(server);
    return drover_server_fail(server, "could not set up the %s",
                              is_monitor ? "monitor" : "HTTP server");
}

static void on_reload(drover_server *server, const void *payload, size_t size)
{
    if (!daemon_take_reload(daemon_of(server), payload, size))
        return;
    process_set_config(&helper.process, daemon_of(server)->config);
    if (helper.http)
        return;
    user_lookup_reload(helper.lookup);
    if (!watch_nodes())
        log_message(LEVEL_ERROR, "out of memory: the nodes are checked as before the reload");
}

static void on_phase(drover_server *server)
{
    if (!helper.http && drover_server_area_is_superseded(server))
        generations_note_superseded(&helper.generations);
    if (helper.http)
        http_follow_phase(helper.http);
    else
        status_server_follow_phase(helper.status);
}

int helpers_set_hooks(drover_server *server)
{
    drover_server_on_start(server, DROVER_ROLE_HELPER, on_start);
    drover_server_on_reload(server, DROVER_ROLE_HELPER, on_reload);
    drover_server_on_exit(server, DROVER_ROLE_HELPER, on_exit_hook);
    drover_server_on_phase(server, DROVER_ROLE_HELPER, on_phase);
    int error = drover_server_add_helper(server, MONITOR_NAME);
    if (!error && daemon_of(server)->config->settings->http_port != 0)
        error = drover_server_add_helper(server, HTTP_NAME);
    return error;
}
