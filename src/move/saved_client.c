#include "move/saved_client.h"

#include "backend/encoding.h"
#include "backend_pool/maintenance.h"
#include "hooks/session.h"
#include "relay/lease.h"
#include "relay/replication.h"
#include "relay/request.h"
#include "wire/fields.h"

#include <unistd.h>

/* Raise it only for a change that an older release must not pass over. */
enum { SAVED_CLIENT_VERSION = 1 };

static const char unreadable[] = "the other release cannot read its state";

static const struct member client_members[] = {
    MEMBER(struct client, skip),
    MEMBER(struct client, entitlement),
    MEMBER(struct client, progress_at),
    MEMBER(struct client, session.inner_resets),
    MEMBER(struct client, session.unread_draws),
    { 0 },
};

static const struct member record_members[] = {
    MEMBER(struct client_record, user),
    MEMBER(struct client_record, application),
    MEMBER(struct client_record, since),
    MEMBER(struct client_record, connected_at),
    MEMBER(struct client_record, statements),
    MEMBER(struct client_record, tls),
    MEMBER(struct client_record, is_console),
    MEMBER(struct client_record, is_own_user),
    MEMBER(struct client_record, console),
    MEMBER(struct client_record, replication),
    { 0 },
};

static const struct member key_members[] = {
    MEMBER(struct pool_key, user),
    MEMBER(struct pool_key, database),
    MEMBER(struct pool_key, is_balanced_session),
    MEMBER(struct pool_key, replication),
    MEMBER(struct pool_key, is_forced),
    MEMBER(struct pool_key, mode),
    { 0 },
};

static const struct member backend_members[] = {
    MEMBER(struct backend_record, id),
    MEMBER(struct backend_record, fingerprint),
    MEMBER(struct backend_record, defaults_hash),
    MEMBER(struct backend_record, uses),
    MEMBER(struct backend_record, statements),
    MEMBER(struct backend_record, dialed_at),
    MEMBER(struct backend_record, connected_at),
    MEMBER(struct backend_record, server_pid),
    MEMBER(struct backend_record, node),
    MEMBER(struct backend_record, cluster),
    MEMBER(struct backend_record, address),
    MEMBER(struct backend_record, endpoint_hash),
    MEMBER(struct backend_record, tls),
    { 0 },
};

/* Where state is not tracked these outlast a transaction, and a change of backend goes by them. */
static const struct member tracker_members[] = {
    MEMBER(struct tracker, changes.flags),
    MEMBER(struct tracker, changes.has_run),
    MEMBER(struct tracker, changes.wrote),
    { 0 },
};

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

/* Each part has its writer beside its reader. */

static void put_stream(struct buffer *out, const struct stream *stream, struct span unread)
{
    fields_put(out, "input", unread.size ? unread : buffer_span(&stream->in));
    fields_put(out, "output", buffer_span(&stream->out));
}

static void get_stream(struct span saved, struct stream *stream)
{
    buffer_append_span(&stream->in, fields_get(saved, "input"));
    buffer_append_span(stream_output(stream), fields_get(saved, "output"));
    /* The stream is then ended when it is flushed. */
    stream->out.failed |= stream->in.failed;
    stream_resume(stream);
}

static void put_facts(struct buffer *out, const struct socket_facts *facts)
{
    address_put(out, "own_address", &facts->own);
    address_put(out, "peer_address", &facts->peer);
    fields_put_number(out, "peer_pid", (uint64_t)facts->peer_pid);
    fields_put_text(out, "cipher", facts->tls);
}

static struct socket_facts get_facts(struct span saved, int fd)
{
    struct socket_facts facts = { .own = address_get(saved, "own_address"),
                                  .peer = address_get(saved, "peer_address"),
                                  .fd = fd,
                                  .peer_pid = (int32_t)fields_get_number(saved, "peer_pid") };
    strncpy(facts.tls, fields_get_text(saved, "cipher"), sizeof facts.tls - 1);
    return facts;
}

/* Without what its clients have brought at their logins, a pool could open no backend for them. */
static void put_credentials(struct buffer *out, struct pool *pool)
{
    fields_put_text(out, "looked_up", pool->looked_up.text);
    fields_put_text(out, "password", pool->password);
    const struct credentials stored = { .secret = pool_dial_request(pool).credentials.secret };
    struct scram_keys keys;
    if (!stored.secret || stored.secret->kind != SECRET_SCRAM ||
        credentials_scram(pool->owner.process->shared, &stored, &stored.secret->verifier.salt,
                          &keys))
        return;
    fields_put(out, "client_key", span_of(keys.client_key, SCRAM_KEY_SIZE));
    fields_put(out, "server_key", span_of(keys.server_key, SCRAM_KEY_SIZE));
    fields_put(out, "stored_key", span_of(keys.stored_key, SCRAM_KEY_SIZE));
    explicit_bzero(&keys, sizeof keys);
}

static bool get_key(struct span saved, const char *name, uint8_t key[SCRAM_KEY_SIZE])
{
    struct span value = fields_get(saved, name);
    if (value.size == SCRAM_KEY_SIZE)
        memcpy(key, value.data, value.size);
    return value.size == SCRAM_KEY_SIZE;
}

static void get_credentials(struct span saved, struct pool *pool)
{
    struct scram_keys keys;
    if (get_key(saved, "client_key", keys.client_key) &&
        get_key(saved, "server_key", keys.server_key) &&
        get_key(saved, "stored_key", keys.stored_key))
        credentials_learn_keys(pool->owner.process->shared, &keys);
    explicit_bzero(&keys, sizeof keys);

    /* What a login has brought here is newer. */
    if (pool->looked_up.text || pool->password)
        return;
    const char *password = fields_get_text(saved, "password");
    struct secret secret = { 0 };
    secret_parse_bare(span_of_text(fields_get_text(saved, "looked_up")), &secret);
    pool_learn_credentials(pool, secret.text ? &secret : NULL, *password ? password : NULL);
    secret_free(&secret);
}

static void put_pool(struct buffer *out, struct pool *pool)
{
    struct buffer fields = { 0 };

    fields_put_members(&fields, key_members, &pool->owner.key);
    fields_put_number(&fields, "idle_session_timeout", (uint64_t)pool->idle_session_timeout);
    fields_put_number(&fields, "names_lastval", pool->owner.record->names_lastval);
    fields_put_buffer(out, "pool", &fields);
    put_credentials(out, pool);
}

/* No limit on clients applies: this one has been let in already. */
static bool get_pool(struct span saved, struct client *client, const char **objection)
{
    struct span fields = fields_get(saved, "pool");
    struct pool_key key = { 0 };

    fields_get_members(fields, key_members, &key);
    if (key.mode != POOL_MODE_SESSION && client->process->role != PROCESS_WORKER) {
        *objection = "its pool_mode needs workers, and there are none now";
        return false;
    }
    struct pool *pool = pool_get(client->relay->pools, &key);
    if (!pool)
        return false;
    client_rejoin_pool(client, pool);
    get_credentials(saved, pool);
    if (!pool->idle_session_timeout)
        pool->idle_session_timeout = (int64_t)fields_get_number(fields, "idle_session_timeout");
    if (fields_get_number(fields, "names_lastval"))
        peers_announce_lastval(&pool->peers);
    pool->keeps_warm |= !key.replication;
    maintenance_soon(pool);
    return true;
}

static void put_lease(struct buffer *out, const struct lease *lease)
{
    fields_put_members(out, tracker_members, &lease->tracker);
    fields_put(out, "candidates", buffer_span(&lease->tracker.changes.candidates));
}

static void get_lease(struct span fields, struct lease *lease)
{
    fields_get_members(fields, tracker_members, &lease->tracker);
    buffer_append_span(&lease->tracker.changes.candidates, fields_get(fields, "candidates"));
}

static void put_backend(struct buffer *out, const struct client *client)
{
    const struct backend *backend = client->backend;
    struct buffer fields = { 0 }, state = { 0 };
    backend_encode(backend, &state);
    fields_put_buffer(&fields, "state", &state);
    fields_put_members(&fields, backend_members, backend->record);
    put_facts(&fields, &backend->record->socket);
    put_stream(&fields, &backend->stream, span_of(NULL, 0));
    if (client->lease)
        put_lease(&fields, client->lease);
    fields_put_buffer(out, "backend", &fields);
}

/* Takes over `fd`. It is open already, so it gets a slot whatever the limits say. */
static bool get_backend(struct span fields, struct client *client, int fd, const char **objection)
{
    struct pool *pool = client->pool;
    int32_t slot = slot_take_exempt(&pool->claim);
    struct backend *backend = slot >= 0 ? backend_new(&pool->owner, slot) : NULL;
    if (!backend) {
        close(fd);
        return false;
    }
    if (!backend_decode(backend, fields_get(fields, "state"))) {
        *objection = unreadable;
        close(fd);
    }
    if (*objection || !stream_open(&backend->stream, fd)) {
        backend_free(backend);
        return false;
    }
    if (pool_is_shared(pool) && !pool->owner.key.replication)
        backend->record->slot = SLOT_HELD;
    backend_start(backend);
    /* The lease knew what a reset must look for, and a TLS backend keeps the old process alive. */
    backend_close_on_release(backend, "it has moved to this process with its client");
    if (pool->owner.key.replication) {
        replication_attach(client, backend);
    } else if (lease_resume(client, backend)) {
        get_lease(fields, client->lease);
    } else {
        close(stream_detach(&backend->stream)); /* so that the server is not sent Terminate */
        backend_free(backend);
        return false;
    }
    fields_get_members(fields, backend_members, backend->record);
    backend->record->socket = get_facts(fields, fd);
    return true;
}

bool saved_client_write(struct client *client, struct span unread, struct buffer *out)
{
    struct buffer commands = { 0 }, session = { 0 }, record = { 0 };
    if (client->intercepted && !client->relay->interceptor->save(client, &commands)) {
        buffer_free(&commands);
        return false;
    }
    const struct shared *shared = client->process->shared;
    fields_put_number(out, "version", SAVED_CLIENT_VERSION);
    fields_put_buffer(out, "commands", &commands);
    session_encode(&client->session, &session);
    fields_put_buffer(out, "session", &session);
    fields_put_members(&record, record_members, client->record);
    fields_put_buffer(out, "record", &record);
    fields_put_members(out, client_members, client);
    fields_put_number(out, "has_asked", client->has_asked);
    fields_put_number(out, "cancel_key", shared->cancel_keys[client->index]);

    address_put(out, "address", &client->record->address);
    put_facts(out, &shared->client_sockets[client->index]);
    put_stream(out, &client->stream, unread);
    hooks_save_session(client, out);
    if (client->backend)
        put_backend(out, client);
    /* Last, so that no copy of a secret is left behind when the buffer grows. */
    buffer_reserve(out, 4 * (size_t)SECRET_MAX_LENGTH);
    if (client->pool)
        put_pool(out, client->pool);
    return !out->failed;
}

static int32_t keep_cancel_key(const struct client *client)
{
    struct shared *shared = client->process->shared;
    int32_t index = table_claim(shared->clients, client->process->pid);
    if (index < 0)
        return -1;
    shared->clients.records[index] =
        (struct client_record){ .backend = -1, .process = client->process->index, .pool = -1 };
    shared->cancel_keys[index] = shared->cancel_keys[client->index];
    shared->handovers++;
    return index;
}

struct client_sockets saved_client_take_out(struct client *client)
{
    struct client_sockets sockets = { stream_detach(&client->stream), -1, -1,
                                      keep_cancel_key(client) };
    struct backend *backend = client->backend;
    if (backend) {
        if (client->lease) {
            lease_end(client->lease);
        } else {
            client_detach(client);
            backend_take_back(backend);
        }
        sockets.backend_fd = stream_detach(&backend->stream);
        sockets.slot = backend->slot;
        backend->record->sender = client->process->pid;
        backend_set_activity(backend, BACKEND_MOVING, clock_now_us());
        backend_hand_over(backend);
    }
    client->has_moved = true;
    client_close(client, "it has moved");
    return sockets;
}

void client_sockets_release(struct shared *shared, struct client_sockets *sockets)
{
    close_if_open(sockets->fd);
    close_if_open(sockets->backend_fd);
    shared->handovers++;
    if (sockets->slot >= 0)
        shared_release_backend(shared, sockets->slot);
    if (sockets->record >= 0)
        shared_release_client(shared, sockets->record);
    *sockets = (struct client_sockets){ -1, -1, -1, -1 };
}

static bool get_client(struct span saved, struct client *client, const char **objection)
{
    if (fields_get_number(saved, "version") != SAVED_CLIENT_VERSION ||
        !session_decode(&client->session, fields_get(saved, "session"))) {
        *objection = unreadable;
        return false;
    }
    struct client_record *record = client->record;
    fields_get_members(fields_get(saved, "record"), record_members, record);
    fields_get_members(saved, client_members, client);
    client->has_asked = fields_get_number(saved, "has_asked");

    record->id = client->session.id;
    client->process->shared->client_sockets[client->index] = get_facts(saved, client->stream.fd);
    if (record->is_console)
        client->database = console_database(record->console);
    else if (!get_pool(saved, client, objection))
        return false;
    bool replicates = client->pool && client->pool->owner.key.replication;
    client_set_state(client,
                     record->is_console ? &console_ops
                     : replicates       ? &replication_ops
                                        : &relay_ops,
                     NULL);
    record->activity = replicates ? CLIENT_ACTIVE : CLIENT_IDLE;
    struct span commands = fields_get(saved, "commands");
    if (commands.size && !client->relay->interceptor->restore(client, commands))
        *objection = "the other release does not know a command that it has prepared";
    return !*objection;
}

struct client *saved_client_restore(struct relay *relay, struct span saved, int fd, int backend_fd,
                                    const char **objection)
{
    struct address address = address_get(saved, "address");
    struct client *client = client_new(relay, fd, &address, &relay_ops);
    *objection = NULL;
    bool is_whole = client && get_client(saved, client, objection);
    struct span backend = fields_get(saved, "backend");
    if (is_whole && backend.size)
        is_whole = backend_fd >= 0 && get_backend(backend, client, backend_fd, objection);
    else
        close_if_open(backend_fd);
    if (is_whole) {
        if (client->backend)
            get_stream(backend, &client->backend->stream);
        get_stream(saved, &client->stream);
        relay->process->shared->cancel_keys[client->index] = fields_get_number(saved, "cancel_key");
        client_check_timeouts_soon(client);
        return client;
    }
    if (client) {
        struct client_sockets sockets = saved_client_take_out(client);
        client_sockets_release(relay->process->shared, &sockets);
        process_report_end(relay->process, false);
    }
    return NULL;
}
