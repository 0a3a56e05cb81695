#include "admin/http.h"

#include "admin/diagnosis.h"
#include "admin/metrics.h"
#include "admin/node_probes.h"
#include "admin/report.h"
#include "base/clock.h"

#include "admin/http_limits.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_HEADER_BYTES = 16 * 1024, MAX_BODY_BYTES = 1024 };
enum { POOLS_ON_THE_PAGE = 100 };
#define ACCEPT_PAUSE_US (100 * US_PER_MS)
#define HEALTH_MAX_AGE_US (500 * US_PER_MS)
#define STOP_POLL_US (20 * US_PER_MS)
#define PLAIN_TEXT "text/plain; charset=utf-8"

static const unsigned char page[] = {
#include "dashboard.inc"
};

struct http {
    const struct admin *admin;
    struct evhttp *server;
    struct evhttp_bound_socket *sockets[DROVER_MAX_LISTENERS];
    size_t socket_count;
    struct http_limits *limits;
    struct node_probes *probes;
    struct event *stop_timer; /* while it stays through a stop, and so holds its process */
};

static void reply(struct evhttp_request *request, int code, const char *type, struct span body)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    char size[24];
    (void)snprintf(size, sizeof size, "%zu", body.size);
    evhttp_add_header(headers, "Content-Type", type);
    evhttp_add_header(headers, "Content-Length", size);
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Content-Security-Policy",
                      "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
                      "connect-src 'self'; img-src data:");
    evhttp_add_header(headers, "Connection", "close");
    /* evhttp would keep the connection of an HTTP/1.0 client that asks for that. */
    evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection");
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), body.data, body.size);
    evhttp_send_reply(request, code, NULL, NULL);
}

static void reply_text(struct evhttp_request *request, int code, const char *text)
{
    char line[128];
    (void)snprintf(line, sizeof line, "%s\n", text);
    reply(request, code, PLAIN_TEXT, span_of_text(line));
}

/* Whether /health asks about one database. `name` gets it. */
static bool names_database(struct evhttp_request *request, char name[NAME_SIZE])
{
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    struct evkeyvalq parameters;
    if (!query || evhttp_parse_query_str(query, &parameters) != 0)
        return false;
    const char *value = evhttp_find_header(&parameters, "database");
    if (value)
        name_copy(name, value);
    evhttp_clear_headers(&parameters);
    return value != NULL;
}

/* NULL if all is well. A node that has not been tried is not known to be well. */
static const char *health_of(const struct cluster_view *cluster)
{
    bool is_reached = false;
    for (size_t i = 0; i < cluster->node_count; i++)
        is_reached |= cluster->nodes[i].is_used && cluster->nodes[i].status == NODE_STATUS_UP;
    enum cluster_fault fault = cluster_fault_of(cluster);
    if (fault == CLUSTER_UNDECIDED)
        return "the primary is not known yet";
    if (!is_reached)
        return "PostgreSQL cannot be reached";
    return fault ? "no node is a primary" : NULL;
}

static void tell_health(void *context, void *request)
{
    struct http *http = context;
    struct snapshot *snapshot = snapshot_take_routes(http->admin);
    const char *fault = snapshot ? NULL : "out of memory";
    char name[NAME_SIZE];
    const struct posted_route *only = snapshot && names_database(request, name)
                                          ? posted_routes_find(&snapshot->posted, name)
                                          : NULL;
    for (size_t i = 0; !fault && i < snapshot->cluster_count; i++)
        if (!only || only->cluster == i)
            fault = health_of(&snapshot->clusters[i]);
    reply_text(request, fault ? HTTP_SERVUNAVAIL : HTTP_OK, fault ? fault : "ok");
    snapshot_free(snapshot);
}

static void serve_health(struct http *http, struct evhttp_request *request)
{
    struct probe_wish wish = { .max_age_us = HEALTH_MAX_AGE_US, .only_used = true };
    char name[NAME_SIZE];
    bool is_named = names_database(request, name);
    const struct route_entry *entry =
        is_named && name[0] ? settings_find_route(http->admin->process->settings, name) : NULL;
    wish.cluster = entry ? entry->cluster->id : 0;
    if (drover_server_drain_reason(http->admin->server) == DROVER_DRAIN_STOP)
        reply_text(request, HTTP_SERVUNAVAIL, "droverd is stopping");
    else if (is_named && !entry)
        reply_text(request, HTTP_NOTFOUND, "no such database");
    else
        node_probes_await(http->probes, wish, tell_health, http, request);
}

/* The processes of any generation count, so the answer stays the same through an upgrade. */
static bool somebody_accepts(const drover_snapshot *processes)
{
    for (size_t i = 0; i < drover_snapshot_count(processes); i++) {
        int64_t role = drover_snapshot_field(processes, i, DROVER_FIELD_ROLE);
        int64_t state = drover_snapshot_field(processes, i, DROVER_FIELD_STATE);
        if ((role == DROVER_ROLE_CHILD || role == DROVER_ROLE_LOBBY) &&
            state != DROVER_STATE_DRAINING && state != DROVER_STATE_EXITING)
            return true;
    }
    return false;
}

static void serve_live(const struct http *http, struct evhttp_request *request)
{
    enum drover_drain_reason reason = drover_server_drain_reason(http->admin->server);
    drover_snapshot *processes = drover_snapshot_new(http->admin->server);
    if (reason == DROVER_DRAIN_STOP || reason == DROVER_DRAIN_ORPHANED)
        reply_text(request, HTTP_SERVUNAVAIL, "droverd is stopping");
    /* A daemon is replaced only by one that is ready, though its workers may not be listed yet. */
    else if (reason != DROVER_DRAIN_UPGRADE && (!processes || !somebody_accepts(processes)))
        reply_text(request, HTTP_SERVUNAVAIL, "no process accepts clients");
    else
        reply_text(request, HTTP_OK, "ok");
    drover_snapshot_free(processes);
}

static bool report_for_page(const struct snapshot *snapshot, struct buffer *out)
{
    return report_status(snapshot, POOLS_ON_THE_PAGE, out);
}

static const struct document {
    const char *path, *type;
    bool (*write)(const struct snapshot *snapshot, struct buffer *out);
    bool shows_nodes;
} documents[] = {
    { "/connections", "application/json", report_connections, false },
    { "/status", "application/json", report_for_page, true },
    { "/metrics", "text/plain; version=0.0.4; charset=utf-8", metrics_write, true },
};

static const char *path_of(struct evhttp_request *request)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    return path && *path ? path : "/";
}

static const struct document *document_at(const char *path)
{
    for (size_t i = 0; i < ARRAY_LENGTH(documents); i++)
        if (strcmp(documents[i].path, path) == 0)
            return &documents[i];
    return NULL;
}

static void serve_document(void *context, void *request)
{
    const struct http *http = context;
    const struct document *document = document_at(path_of(request));
    struct snapshot *snapshot = snapshot_take(http->admin);
    struct buffer body = { 0 };
    if (snapshot && document->write(snapshot, &body))
        reply(request, HTTP_OK, document->type, buffer_span(&body));
    else
        reply_text(request, HTTP_INTERNAL, "out of memory");
    buffer_free(&body);
    snapshot_free(snapshot);
}

/* OPTIONS is HAProxy's default for a check. */
static void on_request(struct evhttp_request *request, void *context)
{
    struct http *http = context;
    const char *path = path_of(request);
    if (!(evhttp_request_get_command(request) &
          (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_OPTIONS))) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow",
                          "GET, HEAD, OPTIONS");
        reply_text(request, HTTP_BADMETHOD, "this port is read-only");
    } else if (strcmp(path, "/") == 0) {
        reply(request, HTTP_OK, "text/html; charset=utf-8", span_of(page, sizeof page));
    } else if (strcmp(path, "/health") == 0) {
        serve_health(context, request);
    } else if (strcmp(path, "/live") == 0) {
        serve_live(context, request);
    } else if (document_at(path) && document_at(path)->shows_nodes) {
        node_probes_await(http->probes, PROBE_WISH_OF_VIEWS, serve_document, http, request);
    } else if (document_at(path)) {
        serve_document(http, request);
    } else {
        reply_text(request, HTTP_NOTFOUND,
                   "no such page; try /, /connections, /status, /metrics, /health, /live");
    }
}

/* The socket stays readable, so without a pause the process would spin. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
    (void)listener, (void)context;
    struct timespec pause = timespec_from_us(ACCEPT_PAUSE_US);
    log_message(LEVEL_WARNING, "could not accept on http_port: %s", strerror(errno));
    nanosleep(&pause, NULL);
}

static bool listen_on(struct http *http, int fd)
{
    int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    struct evconnlistener *listener =
        own < 0 ? NULL
                : evconnlistener_new(drover_server_base(http->admin->server), NULL, NULL,
                                     LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, own);
    struct evhttp_bound_socket *socket =
        listener ? evhttp_bind_listener(http->server, listener) : NULL;
    if (socket) {
        evconnlistener_set_error_cb(listener, on_accept_error);
        http->sockets[http->socket_count++] = socket;
    } else if (listener) {
        evconnlistener_free(listener);
    } else if (own >= 0) {
        close(own);
    }
    return socket != NULL;
}

static bool set_up(struct http *http)
{
    drover_server *server = http->admin->server;
    http->server = evhttp_new(drover_server_base(server));
    http->limits = http_limits_new(server);
    http->probes = node_probes_new(http->admin->process);
    if (!http->server || !http->limits || !http->probes)
        return false;
    evhttp_set_max_headers_size(http->server, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(http->server, MAX_BODY_BYTES);
    evhttp_set_allowed_methods(http->server, UINT16_MAX);
    evhttp_set_bevcb(http->server, http_limits_admit, http->limits);
    evhttp_set_gencb(http->server, on_request, http);
    for (size_t i = 0; i < ARRAY_LENGTH(http->sockets); i++) {
        int fd = drover_server_socket(server, HTTP_SOCKETS, i);
        if (fd >= 0 && !listen_on(http, fd))
            return false;
    }
    return true;
}

void http_free(struct http *http)
{
    if (!http)
        return;
    node_probes_free(http->probes);
    loop_drop_event(&http->stop_timer);
    http_limits_free(http->limits);
    if (http->server)
        evhttp_free(http->server);
    free(http);
}

struct http *http_new(const struct admin *admin)
{
    struct http *http = calloc(1, sizeof *http);
    if (!http)
        return NULL;
    http->admin = admin;
    if (set_up(http))
        return http;
    http_free(http);
    return NULL;
}

static void on_stop_timer(evutil_socket_t fd, short what, void *http)
{
    (void)fd, (void)what;
    http_follow_phase(http);
}

/* After an upgrade the new helper accepts from the same sockets. A stop is shown until it is over.
 */
void http_follow_phase(struct http *http)
{
    drover_server *server = http->admin->server;
    if (drover_server_phase(server) == DROVER_PHASE_RUNNING)
        return;
    bool was_holding = http->stop_timer != NULL;
    bool stays = http->socket_count && admin_awaits_clients(http->admin) &&
                 loop_set_timer(&http->admin->process->loop, &http->stop_timer, STOP_POLL_US,
                                on_stop_timer, http);
    if (stays != was_holding)
        (stays ? drover_server_hold : drover_server_release)(server);
    if (stays)
        return;
    loop_drop_event(&http->stop_timer);
    while (http->socket_count)
        evhttp_del_accept_socket(http->server, http->sockets[--http->socket_count]);
    http_limits_hurry(http->limits);
}
