/*
 * dial_login.c - what a dial does once it is connected: the startup packet, the server's challenge
 * and greeting, and then droverd's own first queries.
 */
#include "backend/dial_state.h"
#include "config/tls_context.h"
#include "io/socket_owner.h"
#include "wire/pairs.h"

#include <stdio.h>

enum { MAX_GREETING_BYTES = 64 * 1024 };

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

void dial_login_begin(struct dial *dial)
{
    SSL *tls = dial->stream->tls;
    dial->step = DIAL_LOGGING_IN;
    dial->login.binding = tls ? tls_peer_binding(tls, dial->binding) : span_of(NULL, 0);
    send_startup_packet(dial);
}

static void take_error(struct dial *dial, struct span error)
{
    const char *sqlstate = error_field(error, 'C');
    if (!dial->login.accepted && strcmp(sqlstate, "28000") == 0 && dial_try_the_other_way(dial))
        return;
    if (strcmp(sqlstate, "53300") == 0 && dial_make_room(dial, error))
        return;
    bool may_pass = strncmp(sqlstate, "53", 2) == 0 || strncmp(sqlstate, "57P0", 4) == 0;
    if (!may_pass && connect_query_give_up_defaults(&dial->connect_query)) {
        dial_connect_here(dial);
        return;
    }
    char text[768];
    (void)snprintf(text, sizeof text, "PostgreSQL refused a login: %s", error_field(error, 'M'));
    dial_log_failure(dial, text);
    if (may_pass && dial_try_next_host(dial, error_field(error, 'M')))
        return;
    /* Between BackendKeyData and ReadyForQuery the server runs nothing but login triggers. */
    bool is_from_trigger = !may_pass && dial->step == DIAL_LOGGING_IN && dial->cancel_key;
    dial_finish(dial, &(struct dial_result){ .outcome = may_pass ? DIAL_UNAVAILABLE : DIAL_REFUSED,
                                             .has_login_trigger = is_from_trigger,
                                             .error = error });
}

static void fail_to_log_in(struct dial *dial, enum dial_outcome outcome, const char *why)
{
    dial_fail(dial, outcome, "could not log in to PostgreSQL as user \"%s\": %s", dial->user, why);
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
        (dial_endpoint(dial)->any.sa_family == AF_UNIX ||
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
        dial_fail(dial, DIAL_UNAVAILABLE, "PostgreSQL at %s, port %d is not used: %s",
                  dial->node->hostname, dial->node->port,
                  fence_explain_old_primary(dial->node, server->timeline, later, why));
        return false;
    }
    fence_note_server(dial->process, dial->node, server);
    if (server->role != NODE_ROLE_STANDBY || !fence_awaits_promotion(dial->process, dial->node))
        return true;
    dial_fail(dial, DIAL_UNAVAILABLE,
              "PostgreSQL at %s, port %d is a standby, and no other node is the primary yet",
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
                                  .endpoint = dial_endpoint(dial),
                                  .cancel_key = dial->cancel_key,
                                  .inspection = &dial->inspection };
    if (!atom_take(&result.parameters, &dial->parameters)) {
        dial_fail_to_connect(dial, "out of memory");
        return;
    }
    struct buffer notices = dial->notices;
    dial->notices = (struct buffer){ 0 };
    if (!notices.failed)
        result.notices = buffer_span(&notices);
    dial_finish(dial, &result);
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
        dial_fail(dial, DIAL_UNAVAILABLE, "could not discard what a login trigger has set up: %s",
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
        dial_connect_here(dial);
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
        dial_fail_to_connect(dial, "it does not speak PostgreSQL's protocol");
    }
}

size_t dial_login_read(struct dial *dial, struct span input)
{
    struct message message;
    enum framing framing = message_peek_whole(input, MESSAGE_HEAD_LIMIT, &message);
    if (framing == FRAMING_INVALID)
        dial_fail_to_connect(dial, "it does not speak PostgreSQL's protocol");
    if (framing != FRAMING_OK)
        return 0;
    take_message(dial, &message);
    return message_bytes(&message).size;
}
