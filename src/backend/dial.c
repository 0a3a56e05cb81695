#include "backend/dial.h"

#include "base/clock.h"
#include "config/tls_context.h"
#include "io/offload.h"
#include "wire/pairs.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_GREETING_BYTES = 64 * 1024 };

enum dial_step {
    DIAL_STARTING,
    DIAL_RESOLVING,
    DIAL_CONNECTING,
    DIAL_ASKING_TLS,
    DIAL_LOGGING_IN,
    DIAL_INSPECTING
};

struct dial {
    struct process *process;
    struct config *config;
    struct stream *stream;
    dial_handler *done;
    void *context;

    enum dial_step step;
    struct event *timer;
    int64_t timeout;
    struct offload *offload; /* a name lookup, or a key derivation */
    struct endpoints endpoints;
    size_t position;
    bool with_tls;
    bool may_switch; /* to the other of TLS and plain, at this address */

    char user[NAME_SIZE], database[NAME_SIZE];
    bool inspects, only_asks, is_quiet;
    bool is_bare, bare_with_tls; /* for a cancel request, which has no login */
    struct buffer packet, parameters;
    struct secret secret;
    char *password;
    uint8_t binding[EVP_MAX_MD_SIZE];
    struct server_login login;
    uint64_t cancel_key;
    struct inspection inspection;
};

static void connect_next(struct dial *dial, const char *last_error);
static void on_timer(evutil_socket_t fd, short what, void *context);

static void release(struct dial *dial)
{
    loop_drop_event(&dial->timer);
    offload_abandon(&dial->offload);
    server_login_free(&dial->login);
    buffer_free(&dial->packet);
    buffer_free(&dial->parameters);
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
    fail(dial, DIAL_UNAVAILABLE, "could not connect to PostgreSQL at %s, port %d: %s",
         dial->endpoints.host, dial->endpoints.port, reason);
}

static const struct endpoint *endpoint_of(const struct dial *dial)
{
    return &dial->endpoints.found[dial->position - 1];
}

static void set_timeout(struct dial *dial)
{
    if (!dial->timeout)
        loop_drop_event(&dial->timer);
    else
        loop_set_timer(&dial->process->loop, &dial->timer, dial->timeout, on_timer, dial);
}

static void connect_here(struct dial *dial)
{
    stream_close(dial->stream);
    offload_abandon(&dial->offload);
    server_login_free(&dial->login);
    buffer_free(&dial->parameters);
    dial->step = DIAL_CONNECTING;
    set_timeout(dial);
    int error = stream_connect(dial->stream, &endpoint_of(dial)->any, endpoint_of(dial)->size);
    if (error)
        connect_next(dial, strerror(error));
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

static void use_connection(struct dial *dial)
{
    SSL *tls = dial->stream->tls;
    if (dial->is_bare) {
        finish(dial, &(struct dial_result){ .outcome = DIAL_READY });
        return;
    }
    dial->step = DIAL_LOGGING_IN;
    dial->login.binding = tls ? tls_peer_binding(tls, dial->binding) : span_of(NULL, 0);
    buffer_append_span(stream_output(dial->stream), buffer_span(&dial->packet));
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
        fail_to_connect(dial, "its answer to the request for TLS makes no sense");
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

static void take_error(struct dial *dial, struct span error)
{
    const char *sqlstate = error_field(error, 'C');
    if (!dial->login.accepted && strcmp(sqlstate, "28000") == 0 && try_the_other_way(dial))
        return;
    char text[768];
    (void)snprintf(text, sizeof text, "PostgreSQL refused a login: %s", error_field(error, 'M'));
    log_failure(dial, text);
    bool may_pass = strncmp(sqlstate, "53", 2) == 0 || strncmp(sqlstate, "57P0", 4) == 0;
    finish(dial, &(struct dial_result){ .outcome = may_pass ? DIAL_UNAVAILABLE : DIAL_REFUSED,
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
    if (why == credentials_underived) {
        dial->offload = credentials_derive(&dial->process->loop, dial->password, &dial->login.salt,
                                           on_derived, dial);
        if (!dial->offload)
            fail_to_log_in(dial, DIAL_UNAVAILABLE, "could not start a thread to derive its keys");
    } else if (why) {
        fail_to_log_in(dial, dial->login.lacks_secret ? DIAL_NO_SECRET : DIAL_REFUSED, why);
    }
}

static void succeed(struct dial *dial)
{
    struct dial_result result = { .outcome = DIAL_READY,
                                  .endpoint = endpoint_of(dial),
                                  .cancel_key = dial->cancel_key,
                                  .inspection = &dial->inspection };
    if (!atom_take(&result.parameters, &dial->parameters)) {
        fail_to_connect(dial, "out of memory");
        return;
    }
    finish(dial, &result);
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
}

static void take_message(struct dial *dial, const struct message *message)
{
    struct reader reader = reader_over(message->body);
    struct pair pair;
    if (dial->step == DIAL_INSPECTING && !message_is_fatal(message)) {
        if (inspection_take_reply(&dial->inspection, message))
            succeed(dial);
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
    } else if (message->type != 'N') {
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

static void begin(struct dial *dial)
{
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

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct dial *dial = context;
    if (dial->step == DIAL_STARTING)
        begin(dial);
    else
        connect_next(dial, "no answer within connect_timeout");
}

static bool copy_request(struct dial *dial, const struct dial_request *request)
{
    const struct credentials *given = &request->credentials;
    name_copy(dial->user, request->user);
    name_copy(dial->database, request->database);
    dial->only_asks = request->only_asks;
    dial->inspects = request->inspects;
    dial->is_quiet = request->is_quiet;
    dial->timeout = request->node->connect_timeout;
    dial->endpoints.port = request->node->port;
    (void)snprintf(dial->endpoints.host, sizeof dial->endpoints.host, "%s",
                   request->node->hostname);
    dial->is_bare = request->endpoint != NULL;
    dial->bare_with_tls = request->with_tls;
    if (request->endpoint)
        dial->endpoints.found[dial->endpoints.count++] = *request->endpoint;
    write_startup(&dial->packet, request->user, request->database, request->parameters);
    credentials_keep_password(&dial->password, given->password);
    dial->login = (struct server_login){
        .shared = dial->process->shared,
        .user = dial->user,
        .credentials = { .secret = given->secret ? &dial->secret : NULL,
                         .password = dial->password },
    };
    return !dial->packet.failed &&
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

    stream->handler = &handler;
    stream->context = dial;
    if (!copy_request(dial, request) ||
        !loop_set_timer(&process->loop, &dial->timer, 0, on_timer, dial))
        dial_abandon(&dial);
    return dial;
}
