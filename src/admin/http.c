#include "admin/http.h"

#include "admin/health.h"
#include "admin/metrics.h"
#include "admin/report.h"
#include "base/clock.h"

#include "admin/http_limits.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_HEADER_BYTES = 16 * 1024, MAX_BODY_BYTES = 1024, MAX_HEALTH_ASKERS = 1024 };
enum { POOLS_ON_THE_PAGE = 100 };
#define ACCEPT_PAUSE_US (100 * US_PER_MS)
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
    struct health *health;
    struct evhttp_request *health_askers[MAX_HEALTH_ASKERS];
    size_t health_asker_count;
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

static void on_health_known(void *context, const char *fault)
{
    struct http *http = context;
    for (size_t i = 0; i < http->health_asker_count; i++)
        reply_text(http->health_askers[i], fault ? HTTP_SERVUNAVAIL : HTTP_OK,
                   fault ? fault : "ok");
    http->health_asker_count = 0;
}

static void serve_health(struct http *http, struct evhttp_request *request)
{
    if (http->health_asker_count == MAX_HEALTH_ASKERS) {
        reply_text(request, HTTP_SERVUNAVAIL, "PostgreSQL has not answered yet");
        return;
    }
    http->health_askers[http->health_asker_count++] = request;
    health_ask(http->health);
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
    else if (!processes || !somebody_accepts(processes))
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
} documents[] = {
    { "/connections", "application/json", report_connections },
    { "/status", "application/json", report_for_page },
    { "/metrics", "text/plain; version=0.0.4; charset=utf-8", metrics_write },
};

static void serve_document(struct http *http, struct evhttp_request *request,
                           const struct document *document)
{
    struct snapshot *snapshot = snapshot_take(http->admin);
    struct buffer body = { 0 };
    if (snapshot && document->write(snapshot, &body))
        reply(request, HTTP_OK, document->type, buffer_span(&body));
    else
        reply_text(request, HTTP_INTERNAL, "out of memory");
    buffer_free(&body);
    snapshot_free(snapshot);
}

static const struct document *document_at(const char *path)
{
    for (size_t i = 0; i < ARRAY_LENGTH(documents); i++)
        if (strcmp(documents[i].path, path) == 0)
            return &documents[i];
    return NULL;
}

/* OPTIONS is HAProxy's default for a check. */
static void on_request(struct evhttp_request *request, void *context)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    if (!path || !*path)
        path = "/";
    if (!(evhttp_request_get_command(request) &
          (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_OPTIONS))) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow",
                          "GET, HEAD, OPTIONS");
        reply_text(request, HTTP_BADMETHOD, "nothing can be changed here");
    } else if (strcmp(path, "/") == 0) {
        reply(request, HTTP_OK, "text/html; charset=utf-8", span_of(page, sizeof page));
    } else if (strcmp(path, "/health") == 0) {
        serve_health(context, request);
    } else if (strcmp(path, "/live") == 0) {
        serve_live(context, request);
    } else if (document_at(path)) {
        serve_document(context, request, document_at(path));
    } else {
        reply_text(request, HTTP_NOTFOUND,
                   "there are /, /connections, /status, /metrics, /health, /live");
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
    http->health = health_new(http->admin->process, on_health_known, http);
    if (!http->server || !http->limits || !http->health)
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
    on_health_known(http, "droverd is stopping");
    health_free(http->health);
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

void http_note_reload(struct http *http)
{
    health_forget(http->health);
}

/* After an upgrade the new helper accepts from the same sockets. */
void http_follow_phase(struct http *http)
{
    if (drover_server_phase(http->admin->server) == DROVER_PHASE_RUNNING)
        return;
    while (http->socket_count)
        evhttp_del_accept_socket(http->server, http->sockets[--http->socket_count]);
    http_limits_hurry(http->limits);
}
