/* dial.c - a dial's life, and its way to a connection: the route, the name, each address, TLS. */
#include "backend/dial.h"

#include "backend/dial_state.h"
#include "base/clock.h"
#include "config/tls_context.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#define PRIMARY_POLL_US (20 * US_PER_MS)
/* A backend that was evicted to make room on the server is waited for this long. */
#define EVICTION_WAIT_US (250 * US_PER_MS)
#define EVICTION_POLL_US (2 * US_PER_MS)
enum { MAX_EVICTIONS = 8 };
/* Nothing shows when a backend that was hung up on has ended, so the waits for that double. */
#define FIRST_REPLACEMENT_WAIT_US (10 * US_PER_MS)
#define LAST_REPLACEMENT_WAIT_US (320 * US_PER_MS)

static void connect_next(struct dial *dial, const char *last_error);
static void on_timer(evutil_socket_t fd, short what, void *context);

static void release(struct dial *dial)
{
    list_remove(&dial->link);
    loop_drop_event(&dial->timer);
    offload_abandon(&dial->offload);
    server_login_free(&dial->login);
    buffer_free(&dial->startup);
    connect_query_free(&dial->connect_query);
    buffer_free(&dial->parameters);
    buffer_free(&dial->notices);
    secret_free(&dial->secret);
    credentials_keep_password(&dial->password, NULL);
    config_unref(dial->config);
    loop_bury(&dial->process->loop, dial);
}

void dial_abandon(struct dial **dial)
{
    if (!*dial)
        return;
    stream_close((*dial)->stream);
    release(*dial);
    *dial = NULL;
}

void dial_hang_up(struct stream *stream)
{
    if (stream_is_open(stream))
        write_empty_message(&stream->out, 'X');
    stream_close(stream);
}

void dial_finish(struct dial *dial, struct dial_result *result)
{
    result->method = dial->login.method;
    result->accepted = dial->login.accepted;
    result->contact = result->outcome == DIAL_UNAVAILABLE ? dial->contact : DIAL_CONTACTED;
    result->destination = dial->destination;
    result->target = dial->target;
    if (result->outcome != DIAL_READY)
        stream_close(dial->stream);
    release(dial);
    dial->done(dial->context, result);
}

void dial_log_failure(const struct dial *dial, const char *text)
{
    struct log_subject subject = { .user = dial->user, .database = dial->database };
    log_about(&subject, dial->is_quiet ? LEVEL_DEBUG : LEVEL_WARNING, "%s", text);
}

void dial_fail(struct dial *dial, enum dial_outcome outcome, const char *format, ...)
{
    char text[768];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (outcome != DIAL_NO_SECRET || !dial->only_asks)
        dial_log_failure(dial, text);
    struct buffer fields = { 0 };
    write_error_fields(&fields, outcome == DIAL_NO_SECRET ? "28000" : "08006", text);
    dial_finish(dial, &(struct dial_result){ .outcome = outcome, .error = buffer_span(&fields) });
    buffer_free(&fields);
}

void dial_fail_to_connect(struct dial *dial, const char *reason)
{
    if (dial_try_next_host(dial, reason))
        return;
    dial_fail(dial, DIAL_UNAVAILABLE, "could not connect to PostgreSQL at %s, port %d: %s",
              dial->endpoints.host, dial->endpoints.port, reason);
}

static void set_timer(struct dial *dial, int64_t delay)
{
    loop_set_timer(&dial->process->loop, &dial->timer, delay, on_timer, dial);
}

static void set_timeout(struct dial *dial)
{
    if (dial->node->connect_timeout)
        set_timer(dial, dial->node->connect_timeout);
    else
        loop_drop_event(&dial->timer);
}

static void drop_connection(struct dial *dial)
{
    stream_close(dial->stream);
    offload_abandon(&dial->offload);
    server_login_free(&dial->login);
    buffer_free(&dial->parameters);
    buffer_free(&dial->notices);
    dial->cancel_key = 0;
    dial->contact = DIAL_CONTACTED;
}

void dial_connect_here(struct dial *dial)
{
    const struct endpoint *endpoint = dial_endpoint(dial);
    struct keepalive keepalive = process_keepalive(dial->process);
    drop_connection(dial);
    dial->step = DIAL_CONNECTING;
    set_timeout(dial);
    int error = stream_connect(dial->stream, &endpoint->any, endpoint->size);
    if (error == ENETUNREACH || error == EHOSTUNREACH)
        dial->contact = DIAL_UNANSWERED;
    if (error)
        connect_next(dial, strerror(error));
    else if (endpoint->any.sa_family != AF_UNIX)
        keepalive_apply(dial->stream->fd, &keepalive);
}

static void connect_next(struct dial *dial, const char *last_error)
{
    if (dial->position == dial->endpoints.count) {
        dial_fail_to_connect(dial, last_error);
        return;
    }
    dial->position++;
    enum sslmode mode = dial->config->settings->backend_sslmode;
    bool tcp = dial_endpoint(dial)->any.sa_family != AF_UNIX;
    bool may_use_tls = tcp && mode != SSLMODE_DISABLE && (!dial->is_bare || dial->bare_with_tls);
    dial->with_tls = may_use_tls && (mode >= SSLMODE_PREFER || dial->is_bare);
    dial->may_switch = may_use_tls && mode <= SSLMODE_PREFER;
    dial_connect_here(dial);
}

/* With TLS or without it, as libpq does for `allow` and `prefer`. */
bool dial_try_the_other_way(struct dial *dial)
{
    if (!dial->may_switch)
        return false;
    dial->may_switch = false;
    dial->with_tls = !dial->with_tls;
    dial_connect_here(dial);
    return true;
}

static void use_connection(struct dial *dial)
{
    if (dial->is_bare)
        dial_finish(dial, &(struct dial_result){ .outcome = DIAL_READY });
    else
        dial_login_begin(dial);
}

static void on_established(struct stream *stream)
{
    struct dial *dial = stream->context;
    if (dial->step == DIAL_CONNECTING && dial->with_tls) {
        dial->step = DIAL_ASKING_TLS;
        write_ssl_request(stream_output(stream));
    } else {
        use_connection(dial);
    }
}

static void take_tls_answer(struct dial *dial, struct span answer)
{
    /* Nothing that came before the handshake may pass for something that came after it. */
    if (answer.size != 1 || (answer.data[0] != 'S' && answer.data[0] != 'N')) {
        dial_fail_to_connect(dial, "it sent an invalid reply to the request for TLS");
    } else if (answer.data[0] == 'S') {
        stream_start_tls(dial->stream, tls_new_for_backend(dial->config->tls, dial->endpoints.host),
                         span_of(NULL, 0));
    } else if (dial->config->settings->backend_sslmode >= SSLMODE_REQUIRE) {
        dial_fail_to_connect(dial, "it does not offer TLS, which backend_sslmode requires");
    } else {
        dial->may_switch = false;
        use_connection(dial);
    }
}

bool dial_make_room(struct dial *dial, struct span error)
{
    struct refused_login login = { dial->destination.address, dial->user, dial->database, error };
    if (dial->evictions++ == MAX_EVICTIONS)
        return false;
    if (server_full_make_room(dial->process, &login, dial->eviction, &dial->evicted)) {
        dial->deadline = clock_now_us() + EVICTION_WAIT_US;
        set_timer(dial, EVICTION_POLL_US);
    } else if (dial->replacement_wait && dial->replacement_wait <= LAST_REPLACEMENT_WAIT_US) {
        dial->deadline = clock_now_us();
        set_timer(dial, dial->replacement_wait);
        dial->replacement_wait *= 2;
    } else {
        return false;
    }
    drop_connection(dial);
    dial->step = DIAL_MAKING_ROOM;
    return true;
}

static size_t on_input(struct stream *stream, struct span input)
{
    struct dial *dial = stream->context;
    if (dial->step < DIAL_LOGGING_IN) {
        take_tls_answer(dial, input);
        return input.size;
    }
    return dial_login_read(dial, input);
}

static void on_ended(struct stream *stream, const char *error)
{
    struct dial *dial = stream->context;
    if (!error)
        error = "it closed the connection";
    if (!stream->handshaking)
        dial->contact = strcmp(error, strerror(EHOSTUNREACH)) == 0 ? DIAL_UNANSWERED : DIAL_CUT_OFF;
    if (dial->step == DIAL_CONNECTING) {
        connect_next(dial, error);
    } else if (!stream->handshaking) {
        dial_fail_to_connect(dial, error);
    } else if (!dial_try_the_other_way(dial)) {
        char reason[256];
        (void)snprintf(reason, sizeof reason, "TLS failed: %s", error);
        dial_fail_to_connect(dial, reason);
    }
}

static void on_resolved(void *job, void *context)
{
    struct dial *dial = context;
    dial->offload = NULL;
    dial->endpoints = *(struct endpoints *)job;
    connect_next(dial, dial->endpoints.error);
}

/* False if the dial cannot go on now: it waits, or it has failed. */
static bool follow_route(struct dial *dial)
{
    struct process *process = dial->process;
    config_unref(dial->config);
    dial->config = config_ref(process->config);
    /* In this order, so that a change in between outdates the target and not the node. */
    dial->target = route_target(&dial->route);
    dial->node = route_choose_node(&dial->route);
    dial->entry = dial->route.entry;
    dial->hosts_tried = 0;
    if (!dial->entry) {
        struct buffer fields = { 0 };
        write_error_fields(&fields, "3D000", ROUTE_REMOVED_TEXT);
        dial_finish(
            dial, &(struct dial_result){ .outcome = DIAL_REFUSED, .error = buffer_span(&fields) });
        buffer_free(&fields);
        return false;
    }
    if (dial->takes_database_of_route) {
        name_copy(dial->database, route_entry_dbname(dial->entry, dial->route.name));
        connect_query_prepare(&dial->connect_query, process->shared, dial->entry->connect_query,
                              dial->target, dial->user);
    }
    if (!dial->node) {
        if (dial->deadline && clock_now_us() > dial->deadline)
            dial_fail(dial, DIAL_UNAVAILABLE, "no PostgreSQL server is known to be the primary");
        else
            set_timer(dial, PRIMARY_POLL_US);
        return false;
    }
    if (!dial->entry->cluster->fixed_primary || !fence_is_silent(process->shared, dial->node))
        return true;
    dial->contact = DIAL_KNOWN_DOWN;
    dial_fail(dial, DIAL_UNAVAILABLE,
              "PostgreSQL at %s, port %d is down: it does not answer its health checks",
              dial->node->hostname, dial->node->port);
    return false;
}

static void connect_to_node(struct dial *dial)
{
    dial->endpoints.count = dial->is_bare;
    dial->position = 0;
    dial->destination.address = node_address(dial->node);
    dial->destination.cluster = dial->node->cluster->id;
    dial->endpoints.port = dial->node->port;
    (void)snprintf(dial->endpoints.host, sizeof dial->endpoints.host, "%s", dial->node->hostname);
    if (dial->is_bare || endpoints_parse(&dial->endpoints)) {
        connect_next(dial, dial->endpoints.error);
        return;
    }
    dial->step = DIAL_RESOLVING;
    set_timeout(dial);
    dial->offload = offload_start(&dial->process->loop, &dial->endpoints, sizeof dial->endpoints,
                                  endpoints_resolve, on_resolved, dial);
    if (!dial->offload)
        dial_fail_to_connect(dial, "could not start to look up the name");
}

bool dial_try_next_host(struct dial *dial, const char *last_error)
{
    const struct node *failed = dial->node;
    if (!dial->route.process || ++dial->hosts_tried == failed->cluster->node_count)
        return false;
    const struct node *next = route_pass_over(&dial->route, failed);
    if (!next)
        return false;
    log_message(LEVEL_WARNING, "PostgreSQL at %s, port %d is skipped: %s", failed->hostname,
                failed->port, last_error);
    nodes_note_attempt(dial->process->shared, dial->destination.address, false);
    drop_connection(dial);
    dial->node = next;
    connect_to_node(dial);
    return true;
}

static void begin(struct dial *dial)
{
    dial->destination = (struct destination){ .dialed_at = clock_now_us(),
                                              .configured_at = dial->process->configured_at };
    if (!dial->route.process || follow_route(dial))
        connect_to_node(dial);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct dial *dial = context;
    if (dial->step == DIAL_STARTING) {
        begin(dial);
    } else if (dial->step != DIAL_MAKING_ROOM) {
        dial->contact = dial->step == DIAL_RESOLVING ? DIAL_CONTACTED : DIAL_UNANSWERED;
        connect_next(dial, "no answer within connect_timeout");
    } else if (clock_now_us() >= dial->deadline || evicted_backend_is_gone(&dial->evicted)) {
        dial_connect_here(dial);
    } else {
        set_timer(dial, EVICTION_POLL_US);
    }
}

void dial_review_all(struct process *process)
{
    list_for_each (link, &process->dials) {
        struct dial *dial = container_of(link, struct dial, link);
        const char *reason;
        if (!dial->route.process || dial->step == DIAL_STARTING)
            continue;
        if (dial->target == route_target(&dial->route) &&
            fence_judge(process->shared, &dial->destination, &reason) != FENCE_CUT)
            continue;
        drop_connection(dial);
        dial->step = DIAL_STARTING;

        set_timer(dial, 0);
    }
}

static bool copy_request(struct dial *dial, const struct dial_request *request)
{
    const struct credentials *given = &request->credentials;
    int64_t timeout = dial->process->settings->every_node.connect_timeout;
    name_copy(dial->user, request->user);
    dial->takes_database_of_route = !request->database;
    name_copy(dial->database, request->database ? request->database : request->route->name);
    if (request->route)
        dial->route = *request->route;
    dial->node = request->node;
    dial->deadline = timeout ? clock_now_us() + timeout : 0;
    dial->eviction = request->eviction;
    dial->replacement_wait = request->is_replacement ? FIRST_REPLACEMENT_WAIT_US : 0;
    dial->only_asks = request->only_asks;
    dial->inspects = request->inspects;
    dial->is_compared = request->is_compared;
    dial->is_for_backend = request->is_for_backend;
    dial->is_for_sharing = request->is_for_sharing;
    dial->is_quiet = request->is_quiet;

    dial->is_bare = request->endpoint != NULL;
    dial->bare_with_tls = request->with_tls;
    if (request->endpoint)
        dial->endpoints.found[0] = *request->endpoint;
    buffer_append_span(&dial->startup, request->parameters);
    credentials_keep_password(&dial->password, given->password);
    dial->login = (struct server_login){
        .shared = dial->process->shared,
        .user = dial->user,
        .credentials = { .secret = given->secret ? &dial->secret : NULL,
                         .password = dial->password },
    };
    return !dial->startup.failed &&
           (!given->secret || credentials_copy_secret(&dial->secret, given->secret));
}

struct dial *dial_start(struct process *process, struct stream *stream,
                        const struct dial_request *request, dial_handler *done, void *context)
{
    static const struct stream_handler handler = { .input = on_input,
                                                   .ended = on_ended,
                                                   .established = on_established };
    struct dial *dial = calloc(1, sizeof *dial);
    if (!dial)
        return NULL;
    dial->process = process;
    dial->config = config_ref(process->config);
    dial->stream = stream;
    dial->done = done;
    dial->context = context;
    list_push_back(&process->dials, &dial->link);

    stream->handler = &handler;
    stream->context = dial;
    if (!copy_request(dial, request) ||
        !loop_set_timer(&process->loop, &dial->timer, 0, on_timer, dial))
        dial_abandon(&dial);
    return dial;
}
