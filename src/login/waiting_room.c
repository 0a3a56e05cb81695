#include "login/waiting_room.h"

#include "base/clock.h"

#include "backend/tunnel.h"
#include "wire/fields.h"

#include <unistd.h>

/* All that a queued client has. The socket is the host's. */
struct queued_client {
    int fd;
    struct pool_record *pool; /* in which its wait is counted; NULL if there was no room for one */
    char database[NAME_SIZE];
};

/* A note is named fields, since the lobby or child that reads it may be of another release. */
static void write_note(struct buffer *note, const struct client *client, struct span input)
{
    const struct tls_facts *tls = &login_of(client)->tls;
    fields_put(note, "input", input);
    fields_put_number(note, "id", client->session.id);
    fields_put_number(note, "index", (uint64_t)client->index);
    address_put(note, "address", &client->record->address); /* perhaps from a PROXY header */
    if (!tls->in_use)
        return;
    fields_put_number(note, "tls", true);
    fields_put(note, "tls_binding", span_of(tls->binding, tls->binding_size));
    fields_put_text(note, "tls_name", tls->has_name ? tls->name : NULL);
    address_put(note, "own_address", &tls->own_address);
}

static void read_tls_facts(struct span note, struct tls_facts *tls)
{
    struct span binding = fields_get(note, "tls_binding");
    *tls = (struct tls_facts){ .in_use = fields_get_number(note, "tls"),
                               .has_name = fields_get(note, "tls_name").size > 0,
                               .own_address = address_get(note, "own_address") };
    strncpy(tls->name, fields_get_text(note, "tls_name"), sizeof tls->name - 1);
    if (binding.size && binding.size <= sizeof tls->binding) {
        tls->binding_size = (uint8_t)binding.size;
        memcpy(tls->binding, binding.data, binding.size);
    }
}

/* The socket's buffer is empty, and a client that is gone needs no reason. */
static void send_fatal(int fd, const char *sqlstate, const char *text)
{
    struct buffer error = { 0 };
    write_own_error(&error, "FATAL", sqlstate, text, NULL);
    (void)send(fd, buffer_span(&error).data, buffer_size(&error), MSG_NOSIGNAL | MSG_DONTWAIT);
    buffer_free(&error);
}

void waiting_room_refuse(struct shared *shared, int fd, const char *sqlstate, const char *text)
{
    send_fatal(fd, sqlstate, text);
    close(fd);
    shared_note_refusal(shared, text);
    log_message(LEVEL_WARNING, "refusing a client: %s", text);
}

void waiting_room_dismiss(struct client *client, const char *sqlstate, const char *text)
{
    const struct queued_client *queued = client->context;
    send_fatal(queued->fd, sqlstate, text);
    shutdown(queued->fd, SHUT_RDWR);
    client_close(client, text);
}

/* A plain descriptor that stands for the connection, or -1. */
static int give_up_socket(struct client *client)
{
    stream_flush(&client->stream);
    if (!stream_is_open(&client->stream))
        return -1;
    return client->stream.tls ? tunnel_open(client->process, &client->stream)
                              : stream_detach(&client->stream);
}

static void on_closing(struct client *client)
{
    loop_bury(&client->process->loop, client->context);
}

/* Returns the ticket, or NULL if memory ran out. */
static void *become_queued(struct client *client, int fd)
{
    static const struct client_ops ops = { .state = CLIENT_STATE_QUEUED, .closing = on_closing };
    struct queued_client *queued = malloc(sizeof *queued);
    if (!queued) {
        close(fd);
        return NULL;
    }
    struct pool_key key = login_serving_key(client);
    struct pool *pool = pool_get(client->relay->pools, &key);
    *queued = (struct queued_client){ .fd = fd, .pool = pool ? pool->owner.record : NULL };
    name_copy(queued->database, key.database);
    client->database = queued->database;
    if (pool)
        client_enter_pool(client, pool);

    void *ticket = login_of(client)->ticket;
    login_of(client)->ticket = NULL;
    login_free(client);
    client_set_state(client, &ops, queued);
    client_check_timeouts(client);
    client_set_activity(client, CLIENT_WAITING, client->record->connected_at);
    return ticket;
}

void waiting_room_enter(struct client *client, struct span input)
{
    const struct lobby_host *lobby = &login_of(client)->logins->lobby;
    const struct process *process = client->process;
    struct buffer note = { 0 };
    write_note(&note, client, input);
    int fd = note.failed ? -1 : give_up_socket(client);
    void *ticket = fd >= 0 ? become_queued(client, fd) : NULL;
    if (!ticket) {
        client_close(client, "it could not be queued for a child");
    } else if (!lobby->queue_arrival(process->host.context, ticket, fd, buffer_span(&note))) {
        lobby->keep_arrival(process->host.context, ticket);
        waiting_room_refuse(process->shared, fd, "53300",
                            "sorry, too many clients already: every child is busy, and this client "
                            "has sent too much to wait");
        client_close(client, "it has sent too much to wait for a child");
    }
    buffer_free(&note);
}

void waiting_room_leave(const struct relay *relay, struct span note, bool passed_on)
{
    struct client *client = client_find(relay, (int32_t)fields_get_number(note, "index"));
    if (!client || client->session.id != fields_get_number(note, "id"))
        return;
    int64_t waited = clock_now_us() - client->record->connected_at;
    int64_t limit = relay->process->settings->pool_wait_timeout;
    struct pool_record *pool = ((struct queued_client *)client->context)->pool;
    /* The host's clock started a moment before ours. */
    bool timed_out = !passed_on && limit && waited + 5 * US_PER_MS >= limit;
    if (pool && passed_on)
        histogram_add(&pool->waits, waited);
    if (pool && timed_out)
        shared_add(pool->wait_timeouts, 1);
    if (passed_on)
        client->database = NULL; /* its session goes on, and the child logs its end */
    client_close(client, timed_out ? "no child came free within pool_wait_timeout"
                                   : "it left, or was refused, while it waited for a child");
}

bool waiting_room_resume(struct client *client, struct span note)
{
    if (!note.size)
        return false;
    client->record->address = address_get(note, "address");
    login_of(client)->awaits_proxy_header = false;
    read_tls_facts(note, &login_of(client)->tls);
    buffer_append_span(&client->stream.in, fields_get(note, "input"));
    stream_resume(&client->stream);
    return true;
}
