#include "login/startup_packet.h"

#include "hooks/session.h"
#include "io/proxy_header.h"
#include "login/admission.h"
#include "login/auth.h"
#include "login/challenge.h"
#include "login/console_access.h"
#include "login/startup_filter.h"
#include "relay/cancel.h"
#include "relay/peer_cancel.h"

#include "login/waiting_room.h"
#include "wire/pairs.h"

static bool offers_tls(const struct client *client)
{
    return login_of(client)->config->settings->ssl && !login_of(client)->tls.in_use &&
           client->record->address.any.sa_family != AF_UNIX;
}

static void start_tls(struct client *client, struct span early)
{
    stream_start_tls(&client->stream, tls_new_for_client(login_of(client)->config->tls), early);
}

static void on_tls_established(struct stream *stream)
{
    struct client *client = client_of(stream);
    struct tls_facts *facts = &login_of(client)->tls;
    const SSL *tls = client->stream.tls;
    if (login_of(client)->direct_tls && !tls_has_alpn(tls)) {
        client_fail(client, "08P01",
                    "received direct SSL connection request without ALPN protocol negotiation "
                    "extension");
        return;
    }
    struct span binding = tls_own_binding(tls);
    facts->in_use = true;
    facts->own_address = address_of_socket(stream->fd, false);
    facts->has_name = tls_peer_name(tls, facts->name);
    facts->binding_size = (uint8_t)binding.size;
    if (binding.size)
        memcpy(facts->binding, binding.data, binding.size);
}

static void take_ssl_request(struct client *client, bool more_follows)
{
    login_of(client)->asked_for_tls = true;
    if (!offers_tls(client)) {
        buffer_append_byte(client_output(client), 'N');
    } else if (more_follows) {
        /* Somebody on the way may have put it there, to pass for the client's own. */
        client_fail(client, "08P01", "received unencrypted data after SSL request");
    } else {
        login_of(client)->asked_for_gss = true; /* it is too late for that */
        buffer_append_byte(&client->stream.out, 'S');
        start_tls(client, span_of(NULL, 0));
    }
}

static void take_cancel_request(struct client *client, struct span packet)
{
    struct reader reader = reader_over(span_after(packet, 8));
    uint64_t key = read_u64(&reader);
    login_free(client);
    cancel_forward(client, reader_finished(&reader) ? key : 0);
}

static void note_who_it_is(struct client *client)
{
    const struct login *login = login_of(client);
    const char *application = pairs_find(buffer_span(&login->startup.settings), "application_name");
    client->database = login->startup.database;
    client->record->tls = login->tls.in_use;
    if (login->startup.replication)
        client->record->replication =
            login->startup.physical_replication ? REPLICATION_PHYSICAL : REPLICATION_LOGICAL;
    if (login->config->settings->is_pgbouncer)
        client->process->shared->client_sockets[client->index] = socket_facts_of(&client->stream);
    memcpy(client->record->user, login->startup.user, NAME_SIZE);
    name_copy(client->record->application, application ? application : "");
}

static int startup_number(const struct login *login, const char *name, int64_t unit, int otherwise)
{
    const char *text = pairs_find(buffer_span(&login->startup.settings), name);
    int64_t value;
    return text && settings_parse_number(name, text, &value) && value ? (int)(value / unit)
                                                                      : otherwise;
}

/* On a direct connection the server would set a client's own values on this socket. */
static void set_keepalives(const struct client *client)
{
    const struct login *login = login_of(client);
    struct keepalive usual = process_keepalive(client->process);
    struct keepalive keepalive = {
        startup_number(login, "tcp_keepalives_idle", US_PER_S, usual.idle_s),
        startup_number(login, "tcp_keepalives_interval", US_PER_S, usual.interval_s),
        startup_number(login, "tcp_keepalives_count", 1, usual.count),
        startup_number(login, "tcp_user_timeout", US_PER_MS, usual.user_timeout_ms)
    };
    /* It has the listener's values, unless it connected before that had them. */
    bool has_them = memcmp(&keepalive, &usual, sizeof usual) == 0 &&
                    client->record->connected_at - client->process->configured_at > US_PER_S;
    if (!has_them && client->record->address.any.sa_family != AF_UNIX)
        keepalive_apply(client->stream.fd, &keepalive);
}

static void take_startup(struct client *client, struct span packet, struct span input)
{
    struct login *login = login_of(client);
    struct startup_error error;
    if (!startup_parse(packet, &login->startup, &error)) {
        client_fail(client, error.sqlstate, "%s", error.text);
        return;
    }
    if (!startup_filter(&login->startup, login->config->settings, &client->record->address)) {
        client_fail(client, "53200", "out of memory");
        return;
    }
    login->step = LOGIN_PENDING;
    console_access_note_request(client);
    note_who_it_is(client);
    set_keepalives(client);
    if (login->ticket && !login->is_console) {
        if (login_has_descriptor(client))
            waiting_room_enter(client, input);
        return;
    }
    login_stay(client);
    if (buffer_size(&login->startup.negotiate))
        buffer_append_span(client_output(client), buffer_span(&login->startup.negotiate));
    if (!login->is_console &&
        !hooks_begin_session(client, login->tls.has_name ? login->tls.name : NULL, login->route))
        return;
    if (login->is_console && console_access_is_own_user(client))
        admission_begin(client);
    else
        auth_begin(client);
}

static void refuse_proxy(struct client *client, const char *mistake)
{
    char host[ADDRESS_TEXT_SIZE];
    client_fail(client, "08P01", "the connection from %s %s",
                address_host(&client->record->address, host), mistake);
}

/* A peer may share the proxy's address. It sends no header, and nothing that needs an address. */
static size_t take_proxy_header(struct client *client, struct span input)
{
    struct proxy_header header;
    enum framing framing = proxy_header_parse(input, &header);
    enum framing as_peer = peer_cancel_peek(client->process->settings, input);
    if (framing == FRAMING_OK) {
        login_of(client)->awaits_proxy_header = false;
        client->record->address = proxy_header_client(&header, &client->record->address);
        return header.size;
    }
    if (as_peer == FRAMING_OK)
        take_cancel_request(client, span_of(input.data, CANCEL_REQUEST_SIZE));
    else if (framing == FRAMING_INVALID && as_peer == FRAMING_INVALID)
        refuse_proxy(client, proxy_header_begins(input)
                                 ? "began with an invalid PROXY header"
                                 : "must begin with a PROXY header: see proxy_protocol_networks");
    return as_peer == FRAMING_OK ? input.size : 0;
}

static size_t take_packet(struct client *client, struct span input)
{
    struct login *login = login_of(client);
    bool is_first = !login->asked_for_tls && !login->asked_for_gss && !login->direct_tls;
    if (is_first && input.data[0] == TLS_HANDSHAKE_BYTE) {
        login->direct_tls = true;
        if (offers_tls(client))
            start_tls(client, input);
        else
            client_close(client, "it began with TLS, which is not offered");
        return input.size;
    }
    struct span packet;
    enum framing framing = startup_peek(input, &packet);
    if (framing == FRAMING_INVALID && proxy_header_begins(input) &&
        !client->record->address.is_proxied)
        refuse_proxy(client, "may not send a PROXY header: see proxy_protocol_networks");
    else if (framing == FRAMING_INVALID)
        client_fail(client, "08P01", "invalid length of startup packet");
    if (framing != FRAMING_OK)
        return 0;
    uint32_t code = startup_code(packet);
    if (code == CANCEL_REQUEST_CODE) {
        take_cancel_request(client, packet);
    } else if (code == SSL_REQUEST_CODE && !login->asked_for_tls) {
        take_ssl_request(client, input.size > packet.size);
    } else if (code == GSS_REQUEST_CODE && !login->asked_for_gss) {
        login->asked_for_gss = true;
        buffer_append_byte(client_output(client), 'N');
    } else if (login->awaits_catch_up || !login_may_go_on(client)) {
        return 0;
    } else {
        take_startup(client, packet, input);
    }
    return packet.size;
}

static size_t on_input(struct stream *stream, struct span input)
{
    struct client *client = client_of(stream);
    if (login_of(client)->awaits_proxy_header)
        return take_proxy_header(client, input);
    if (login_of(client)->step == LOGIN_STARTUP)
        return take_packet(client, input);
    return login_awaits_client(client) && login_may_go_on(client) ? challenge_input(client, input)
                                                                  : 0;
}

static bool may_shake_hands(struct stream *stream)
{
    return login_may_go_on(client_of(stream));
}

static const struct client_ops login_ops = {
    .state = CLIENT_STATE_LOGIN,
    .stream = { .input = on_input,
                .ended = client_on_ended,
                .established = on_tls_established,
                .may_shake_hands = may_shake_hands },
    .waiter = { .granted = admission_on_granted, .refused = admission_on_refused },
    .settings_replayed = admission_on_settings_replayed,
    .check_timeouts = login_check_timeouts,
    .closing = admission_on_closing,
};

/* A request for TLS is answered first, so that the client goes on meanwhile. */
static void catch_up(struct client *client)
{
    stream_flush(&client->stream);
    pools_catch_up(client->relay->pools);
    if (!client_is(client, CLIENT_STATE_LOGIN))
        return;
    login_of(client)->awaits_catch_up = false;
    stream_resume(&client->stream);
}

void startup_packet_serve(struct logins *logins, int fd, const struct sockaddr *address,
                          struct span note)
{
    struct client *client = login_new(logins, fd, address, NULL, &login_ops);
    if (!client)
        return;
    bool has_slept = client->process->role == PROCESS_CHILD;
    login_of(client)->awaits_catch_up = has_slept;
    /* The first packet of one that comes straight from a listener is usually there already. */
    if (!waiting_room_resume(client, note))
        stream_read(&client->stream);
    if (has_slept)
        catch_up(client);
}

void startup_packet_inspect(struct logins *logins, int fd, const struct sockaddr *address,
                            void *ticket)
{
    login_new(logins, fd, address, ticket, &login_ops);
}
