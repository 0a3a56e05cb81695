#include "backend/dial.h"

#include "backend/connect_query.h"
#include "base/clock.h"
#include "config/tls_context.h"
#include "io/offload.h"
#include "io/socket_owner.h"
#include "wire/pairs.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#define PRIMARY_POLL_US (20 * US_PER_MS)
/* A backend that was evicted to make room on the server is waited for this long. */
#define EVICTION_WAIT_US (250 * US_PER_MS)
#define EVICTION_POLL_US (2 * US_PER_MS)
enum { MAX_GREETING_BYTES = 64 * 1024, MAX_EVICTIONS = 8 };

enum dial_step {
    DIAL_STARTING,
    DIAL_RESOLVING,
    DIAL_MAKING_ROOM,
    DIAL_CONNECTING,
    DIAL_ASKING_TLS,
    DIAL_LOGGING_IN,
    DIAL_INSPECTING,
    DIAL_RUNNING_CONNECT_QUERY,
    DIAL_DISCARDING
};

struct dial {
    struct process *process;
    struct config *config;
    struct stream *stream;
    dial_handler *done;
    void *context;

    enum dial_step step;
    struct event *timer;
    struct list link;

    struct route route; /* its process is NULL if the dial is to one node */
    size_t hosts_tried;
    /* Both are in `config`. There is no node while the route has no primary. */
    const struct route_entry *entry;
    const struct node *node;
    struct destination destination;
    uint64_t target;
    int64_t deadline; /* of waiting for a primary, or for room */
    enum dial_contact contact;
    enum eviction eviction;
    struct evicted_backend evicted;
    int evictions;
    struct offload *offload; /* a name lookup, or a key derivation */
    struct endpoints endpoints;
    size_t position;
    bool with_tls;
    bool may_switch; /* to the other of TLS and plain, at this address */

    char user[NAME_SIZE], database[NAME_SIZE];
    bool takes_database_of_route;
    bool inspects, is_compared, is_for_backend, is_for_sharing, only_asks, is_quiet;
    bool is_bare, bare_with_tls; /* for a cancel request, which has no login */
    struct buffer startup;       /* pairs, as the caller gave them */
    struct buffer parameters, notices;
    struct secret secret;
    char *password;
    uint8_t binding[EVP_MAX_MD_SIZE];
    struct server_login login;
    uint64_t cancel_key;
    struct inspection inspection;
    struct connect_query connect_query;
};

static void connect_next(struct dial *dial, const char *last_error);
static bool try_next_host(struct dial *dial, const char *last_error);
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

static void finish(struct dial *dial, struct dial_result *result)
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

static void log_failure(const struct dial *dial, const char *text)
{
    struct log_subject subject = { .user = dial->user, .database = dial->database };
    log_about(&subject, dial->is_quiet ? LEVEL_DEBUG : LEVEL_WARNING, "%s", text);
}

__attribute__((format(printf, 3, 4))) static void fail(struct dial *dial, enum dial_outcome outcome,
                                                       const char *format, ...)
{
    char text[768];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (outcome != DIAL_NO_SECRET || !dial->only_asks)
        log_failure(dial, text);
    struct buffer fields = { 0 };
    write_error_fields(&fields, outcome == DIAL_NO_SECRET ? "28000" : "08006", text);
    finish(dial, &(struct dial_result){ .outcome = outcome, .error = buffer_span(&fields) });
    buffer_free(&fields);
}

static void fail_to_connect(struct dial *dial, const char *reason)
{
    if (try_next_host(dial, reason))
        return;
    fail(dial, DIAL_UNAVAILABLE, "could not connect to PostgreSQL at %s, port %d: %s",
         dial->endpoints.host, dial->endpoints.port, reason);
}

static const struct endpoint *endpoint_of(const struct dial *dial)
{
    return &dial->endpoints.found[dial->position - 1];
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

static void connect_here(struct dial *dial)
{
    const struct endpoint *endpoint = endpoint_of(dial);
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
        fail_to_connect(dial, last_error);
        return;
    }
    dial->position++;
    enum sslmode mode = dial->config->settings->backend_sslmode;
    bool tcp = endpoint_of(dial)->any.sa_family != AF_UNIX;
    bool may_use_tls = tcp && mode != SSLMODE_DISABLE && (!dial->is_bare || dial->bare_with_tls);
    dial->with_tls = may_use_tls && (mode >= SSLMODE_PREFER || dial->is_bare);
    dial->may_switch = may_use_tls && mode <= SSLMODE_PREFER;
    connect_here(dial);
}

/* As libpq does for `allow` and `prefer`. Returns whether there is such a second way. */
static bool try_the_other_way(struct dial *dial)
{
    if (!dial->may_switch)
        return false;
    dial->may_switch = false;
    dial->with_tls = !dial->with_tls;
    connect_here(dial);
    return true;
}

static void send_startup_packet(struct dial *dial)
{
    struct buffer defaults = { 0 }, parameters = { 0 }, *out = stream_output(dial->stream);
    if (dial->takes_database_of_route)
        buffer_append_span(&defaults, dial->entry->startup);
    buffer_append_span(&defaults, buffer_span(&dial->connect_query.defaults));
    startup_add_defaults(&parameters, buffer_span(&defaults), buffer_span(&dial->startup));
    write_startup(out, dial->user, dial->database, buffer_span(&parameters));
    out->failed |= defaults.failed || parameters.failed || dial->connect_query.defaults.failed;
    buffer_free(&defaults);
    buffer_free(&parameters);
}

static void use_connection(struct dial *dial)
{
    SSL *tls = dial->stream->tls;
    if (dial->is_bare) {
        finish(dial, &(struct dial_result){ .outcome = DIAL_READY });
        return;
    }
    dial->step = DIAL_LOGGING_IN;
    dial->login.binding = tls ? tls_peer_binding(tls, dial->binding) : span_of(NULL, 0);
    send_startup_packet(dial);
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
        fail_to_connect(dial, "it sent an invalid reply to the request for TLS");
    } else if (answer.data[0] == 'S') {
        stream_start_tls(dial->stream, tls_new_for_backend(dial->config->tls, dial->endpoints.host),
                         span_of(NULL, 0));
    } else if (dial->config->settings->backend_sslmode >= SSLMODE_REQUIRE) {
        fail_to_connect(dial, "it does not offer TLS, which backend_sslmode requires");
    } else {
        dial->may_switch = false;
        use_connection(dial);
    }
}

static bool make_room(struct dial *dial, struct span error)
{
    struct refused_login login = { dial->destination.address, dial->user, dial->database, error };
    if (dial->evictions++ == MAX_EVICTIONS ||
        !server_full_make_room(dial->process, &login, dial->eviction, &dial->evicted))
        return false;
    drop_connection(dial);
    dial->step = DIAL_MAKING_ROOM;
    dial->deadline = clock_now_us() + EVICTION_WAIT_US;
    set_timer(dial, EVICTION_POLL_US);
    return true;
}

static void take_error(struct dial *dial, struct span error)
{
    const char *sqlstate = error_field(error, 'C');
    if (!dial->login.accepted && strcmp(sqlstate, "28000") == 0 && try_the_other_way(dial))
        return;
    if (strcmp(sqlstate, "53300") == 0 && make_room(dial, error))
        return;
    bool may_pass = strncmp(sqlstate, "53", 2) == 0 || strncmp(sqlstate, "57P0", 4) == 0;
    if (!may_pass && connect_query_give_up_defaults(&dial->connect_query)) {
        connect_here(dial);
        return;
    }
    char text[768];
    (void)snprintf(text, sizeof text, "PostgreSQL refused a login: %s", error_field(error, 'M'));
    log_failure(dial, text);
    if (may_pass && try_next_host(dial, error_field(error, 'M')))
        return;
    /* Between BackendKeyData and ReadyForQuery the server runs nothing but login triggers. */
    bool is_from_trigger = !may_pass && dial->step == DIAL_LOGGING_IN && dial->cancel_key;
    finish(dial, &(struct dial_result){ .outcome = may_pass ? DIAL_UNAVAILABLE : DIAL_REFUSED,
                                        .has_login_trigger = is_from_trigger,
                                        .error = error });
}

static void fail_to_log_in(struct dial *dial, enum dial_outcome outcome, const char *why)
{
    fail(dial, outcome, "could not log in to PostgreSQL as user \"%s\": %s", dial->user, why);
}

static void on_derived(void *job, void *context)
{
    const struct derivation *derivation = job;
    struct dial *dial = context;
    const char *why = "out of memory";
    dial->offload = NULL;
    if (derivation->succeeded) {
        credentials_keep_derivation(dial->process->shared, derivation);
        why = server_login_prove(&dial->login, &derivation->keys, stream_output(dial->stream));
    }
    if (why)
        fail_to_log_in(dial, DIAL_UNAVAILABLE, why);
}

static void take_challenge(struct dial *dial, struct span body)
{
    const char *why = server_login_step(&dial->login, body, stream_output(dial->stream));
    /* The server does not say whether it was trust, peer, ident or cert that spared us a challenge.
     */
    if (dial->login.method == SERVER_AUTH_TRUST &&
        (endpoint_of(dial)->any.sa_family == AF_UNIX ||
         socket_owner_may_be_told(dial->stream->fd) ||
         (dial->stream->tls && SSL_get_certificate(dial->stream->tls))))
        dial->login.method = SERVER_AUTH_IDENTITY;
    if (why == credentials_underived) {
        dial->offload =
            credentials_derive(&dial->process->loop, credentials_password(&dial->login.credentials),
                               &dial->login.salt, on_derived, dial);
        if (!dial->offload)
            fail_to_log_in(dial, DIAL_UNAVAILABLE, "could not start a thread to derive its keys");
    } else if (why) {
        fail_to_log_in(dial, dial->login.lacks_secret ? DIAL_NO_SECRET : DIAL_REFUSED, why);
    }
}

/* False, and the dial has failed, if the route has led to a primary that has been deposed. */
static bool accept_server(struct dial *dial)
{
    const struct server_facts *server = &dial->inspection.server;
    dial->destination.server = *server;
    if (dial->route.standby)
        return true; /* nothing is written there, and each read makes sure of its server */
    uint32_t later = fence_later_timeline(dial->process->shared, dial->node, server);
    if (later) {
        char why[FENCE_EXPLANATION_SIZE];
        fail(dial, DIAL_UNAVAILABLE, "PostgreSQL at %s, port %d is not used: %s",
             dial->node->hostname, dial->node->port,
             fence_explain_old_primary(dial->node, server->timeline, later, why));
        return false;
    }
    fence_note_server(dial->process, dial->node, server);
    if (server->role != NODE_ROLE_STANDBY || !fence_awaits_promotion(dial->process, dial->node))
        return true;
    fail(dial, DIAL_UNAVAILABLE,
         "PostgreSQL at %s, port %d has become a standby, and no other node is the primary yet",
         dial->node->hostname, dial->node->port);
    return false;
}

static bool has_login_trigger(const struct dial *dial)
{
    return dial->inspection.has_login_trigger || dial->connect_query.needs_own_backend;
}

static void succeed(struct dial *dial)
{
    if (dial->route.process && !accept_server(dial))
        return;
    struct dial_result result = { .outcome = DIAL_READY,
                                  .has_login_trigger = has_login_trigger(dial),
                                  .node = dial->node->id,
                                  .endpoint = endpoint_of(dial),
                                  .cancel_key = dial->cancel_key,
                                  .inspection = &dial->inspection };
    if (!atom_take(&result.parameters, &dial->parameters)) {
        fail_to_connect(dial, "out of memory");
        return;
    }
    struct buffer notices = dial->notices;
    dial->notices = (struct buffer){ 0 };
    if (!notices.failed)
        result.notices = buffer_span(&notices);
    finish(dial, &result);
    buffer_free(&notices);
    atom_assign(&result.parameters, NULL);
}

static void take_greeting_end(struct dial *dial)
{
    if (!dial->inspects) {
        succeed(dial);
        return;
    }
    dial->step = DIAL_INSPECTING;
    inspection_begin(&dial->inspection, stream_output(dial->stream));
    if (dial->is_compared)
        inspection_add_defaults(&dial->inspection, stream_output(dial->stream));
}

static void take_last_answer(struct dial *dial)
{
    struct inspection *inspection = &dial->inspection;
    if (dial->step == DIAL_DISCARDING && inspection->error[0]) {
        fail(dial, DIAL_UNAVAILABLE, "could not discard what a login trigger has set up: %s",
             inspection->error);
    } else if (dial->step == DIAL_INSPECTING && dial->is_for_backend && dial->connect_query.text) {
        dial->step = DIAL_RUNNING_CONNECT_QUERY;
        connect_query_begin(&dial->connect_query, stream_output(dial->stream));
    } else if (dial->step != DIAL_DISCARDING && dial->is_for_sharing && has_login_trigger(dial)) {
        dial->step = DIAL_DISCARDING;
        inspection_discard_state(inspection, stream_output(dial->stream));
    } else {
        succeed(dial);
    }
}

static void take_connect_query_reply(struct dial *dial, const struct message *reply)
{
    struct connect_query *query = &dial->connect_query;
    enum connect_query_outcome outcome =
        connect_query_take_reply(query, reply, stream_output(dial->stream));
    if (outcome == CONNECT_QUERY_LOG_IN_AGAIN) {
        dial_hang_up(dial->stream);
        connect_here(dial);
    } else if (outcome == CONNECT_QUERY_DONE) {
        if (query->error[0])
            log_about(&(struct log_subject){ .user = dial->user, .database = dial->route.name },
                      LEVEL_WARNING, "connect_query failed: %s", query->error);
        /* It may well have succeeded on the primary, if it writes. */
        if (query->error[0] && dial->inspection.server.role == NODE_ROLE_STANDBY)
            dial->inspection.defaults_hash = 0;
        take_last_answer(dial);
    }
}

static void take_message(struct dial *dial, const struct message *message)
{
    struct reader reader = reader_over(message->body);
    struct pair pair;
    if (message->type == 'A' || (message->type == 'N' && dial->step == DIAL_LOGGING_IN)) {
        if (buffer_size(&dial->notices) < MAX_GREETING_BYTES)
            buffer_append_span(&dial->notices, message_bytes(message));
    } else if (dial->step >= DIAL_INSPECTING && message->type != 'S' &&
               !message_is_fatal(message)) {
        if (dial->step == DIAL_RUNNING_CONNECT_QUERY)
            take_connect_query_reply(dial, message);
        else if (inspection_take_reply(&dial->inspection, message))
            take_last_answer(dial);
    } else if (message->type == 'E') {
        take_error(dial, message->body);
    } else if (message->type == 'R') {
        take_challenge(dial, message->body);
    } else if (message->type == 'S' && pairs_next(&reader.rest, &pair) &&
               buffer_size(&dial->parameters) < MAX_GREETING_BYTES) {
        pairs_set(&dial->parameters, pair.name, pair.value);
    } else if (message->type == 'K') {
        dial->cancel_key = read_u64(&reader);
    } else if (message->type == 'Z' && dial->login.accepted) {
        take_greeting_end(dial);
    } else {
        fail_to_connect(dial, "it does not speak PostgreSQL's protocol");
    }
}

static size_t on_input(struct stream *stream, struct span input)
{
    struct dial *dial = stream->context;
    if (dial->step < DIAL_LOGGING_IN) {
        take_tls_answer(dial, input);
        return input.size;
    }
    struct message message;
    enum framing framing = message_peek_whole(input, MESSAGE_HEAD_LIMIT, &message);
    if (framing == FRAMING_INVALID)
        fail_to_connect(dial, "it does not speak PostgreSQL's protocol");
    if (framing != FRAMING_OK)
        return 0;
    take_message(dial, &message);
    return message_bytes(&message).size;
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
        fail_to_connect(dial, error);
    } else if (!try_the_other_way(dial)) {
        char reason[256];
        (void)snprintf(reason, sizeof reason, "TLS failed: %s", error);
        fail_to_connect(dial, reason);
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
        finish(dial,
               &(struct dial_result){ .outcome = DIAL_REFUSED, .error = buffer_span(&fields) });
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
            fail(dial, DIAL_UNAVAILABLE, "no PostgreSQL server is known to be the primary");
        else
            set_timer(dial, PRIMARY_POLL_US);
        return false;
    }
    if (!dial->entry->cluster->fixed_primary || !fence_is_silent(process->shared, dial->node))
        return true;
    dial->contact = DIAL_KNOWN_DOWN;
    fail(dial, DIAL_UNAVAILABLE,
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
        fail_to_connect(dial, "could not start to look up the name");
}

static bool try_next_host(struct dial *dial, const char *last_error)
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
    } else if (evicted_backend_is_gone(&dial->evicted) || clock_now_us() > dial->deadline) {
        connect_here(dial);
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
