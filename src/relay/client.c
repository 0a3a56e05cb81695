#include "relay/client.h"

#include "backend/linger.h"
#include "session/defaults.h"
#include "wire/pairs.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_TEXT_SIZE = 4096 };

static void *spare_client;

static bool register_client(struct client *client, const struct address *address)
{
    struct shared *shared = client->process->shared;
    client->index = table_claim(shared->clients, client->process->pid);
    if (client->index < 0)
        return false;
    HASH_ADD(hh, client->relay->clients, index, sizeof client->index, client);
    if (!client->hh.tbl) {
        shared_release_client(shared, client->index);
        return false;
    }
    client->record = &shared->clients.records[client->index];
    client->session.id = atomic_fetch_add(&shared->last_client_id, 1) + 1;
    client->progress_at = clock_now_us();
    *client->record = (struct client_record){ .since = client->progress_at,
                                              .connected_at = client->progress_at,
                                              .backend = -1,
                                              .process = client->process->index,
                                              .pool = -1,
                                              .address = *address };
    atomic_store_explicit(&client->record->id, client->session.id, memory_order_release);
    return true;
}

struct client *client_new(struct relay *relay, int fd, const struct address *address,
                          const struct client_ops *ops)
{
    struct client *client = loop_take_spare(&spare_client, sizeof *client);
    if (client)
        *client = (struct client){ .relay = relay,
                                   .process = relay->process,
                                   .session.table = &relay->statements };
    if (!client || !register_client(client, address)) {
        log_message(LEVEL_ERROR, "out of memory for a new client");
        free(client);
        close(fd);
        process_report_end(relay->process, false);
        return NULL;
    }
    process_hold(relay->process);
    fair_waiter_init(&client->waiter.place);
    stream_init(&client->stream, &relay->process->loop, NULL);
    client_set_state(client, ops, NULL);
    if (stream_open(&client->stream, fd))
        return client;
    client_close(client, "out of memory");
    return NULL;
}

struct client *client_find(const struct relay *relay, int32_t index)
{
    struct client *client;
    HASH_FIND(hh, relay->clients, &index, sizeof index, client);
    return client;
}

void client_set_state(struct client *client, const struct client_ops *ops, void *context)
{
    assert(!waiter_is_queued(&client->waiter));
    client->ops = ops;
    client->context = context;
    client->stream.handler = &ops->stream;
    client->waiter.ops = &ops->waiter;
    client->waiter.fails_fast = ops->state == CLIENT_STATE_LOGIN;
    client->waiter.is_unproven = false;
    client->waiter.own_parameters = NULL;
    if (client->watcher && ops->state >= CLIENT_STATE_RELAY)
        client->watcher->admitted(client);
}

void client_log(const struct client *client, enum log_level level, const char *format, ...)
{
    char text[MAX_TEXT_SIZE];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    const struct client_record *record = client->record;
    char host[ADDRESS_TEXT_SIZE];
    struct log_subject subject = { record->user, client->database, record->application,
                                   address_host(&record->address, host),
                                   address_port(&record->address) };
    /* In the text, so that repeats are counted for each address. */
    if (client_is(client, CLIENT_STATE_LOGIN) && level == LEVEL_WARNING)
        log_about(&subject, level, "client %s: %s", host, text);
    else
        log_about(&subject, level, "%s", text);
}

/* Its pool and its backend */

/* A worker counts first and looks then, so two that take the last place cannot both stay. */
static bool count_against_limit(struct client *client)
{
    const struct process *process = client->process;
    client->counted = true;
    process->record->clients++;
    if (shared_count_clients(process->shared) <= (uint64_t)process->settings->max_client_conn)
        return true;
    client_refuse(client, "sorry, too many clients already (max_client_conn is %d)",
                  process->settings->max_client_conn);
    return false;
}

void client_enter_pool(struct client *client, struct pool *pool)
{
    pool_join(pool);
    client->relay->pooled_count++;
    client->pool = pool;
    client->database = pool->owner.key.database;
    client->record->pool = pool->owner.index;
}

bool client_join_pool(struct client *client, const struct pool_key *key)
{
    if (client->process->role == PROCESS_WORKER && !count_against_limit(client))
        return false;
    struct pool *pool = pool_get(client->relay->pools, key);
    if (pool)
        client_enter_pool(client, pool);
    else
        client_refuse(client, "too many pairs of user and database are in use");
    return pool != NULL;
}

void client_rejoin_pool(struct client *client, struct pool *pool)
{
    client->counted = client->process->role == PROCESS_WORKER;
    client->process->record->clients += client->counted;
    client_enter_pool(client, pool);
}

/* False if the client has failed. */
static bool describe_need(struct client *client)
{
    if (client->session.has_own_defaults && !defaults_choose(&client->session, client->pool)) {
        client_fail(client, "53200", "out of memory");
        return false;
    }
    client->waiter.settings = client->session.settings;
    client->waiter.defaults = client->session.defaults;
    client->waiter.least_defaults = client->session.least_defaults;
    return true;
}

bool client_acquire(struct client *client)
{
    assert(!client->backend);
    if (waiter_is_queued(&client->waiter) || !describe_need(client))
        return false;
    pool_acquire(client->pool, &client->waiter);
    if (waiter_is_queued(&client->waiter))
        client_set_activity(client, CLIENT_WAITING, client->waiter.place.since);
    return client->backend != NULL;
}

void client_acquire_instead_of(struct client *client, struct backend *backend)
{
    if (!describe_need(client)) {
        backend_close(backend, "out of memory");
        return;
    }
    client_set_activity(client, CLIENT_WAITING, clock_now_us());
    pool_replace(client->pool, &client->waiter, backend);
}

void client_requeue(struct client *client)
{
    pool_requeue(client->pool, &client->waiter);
    if (waiter_is_queued(&client->waiter))
        client_set_activity(client, CLIENT_WAITING, clock_now_us());
}

void client_attach(struct client *client, struct backend *backend)
{
    assert(!client->backend && pool_of(backend) == client->pool);
    client->backend = backend;
    shared_set(client->record->backend, backend->slot);
    shared_set(backend->record->client, client->index);
    shared_add(backend->record->uses, 1);
}

void client_detach(struct client *client)
{
    pending_forget_session(&client->backend->pending, &client->session);
    shared_set(client->backend->record->client, -1);
    shared_set(client->record->backend, -1);
    shared_set(client->record->pins, 0);
    client->backend = NULL;
}

/* Its end */

static void log_departure(const struct client *client, const char *reason)
{
    char host[ADDRESS_TEXT_SIZE];
    const struct client_record *record = client->record;
    client_log(client, LEVEL_LOG,
               "disconnection: session time: %.3f s user=%s database=%s host=%s port=%u reason=%s",
               (double)(clock_now_us() - record->connected_at) / US_PER_S, record->user,
               client->database, address_host(&record->address, host),
               address_port(&record->address), reason);
}

void client_close(struct client *client, const char *reason)
{
    static const struct client_ops closed = { .state = CLIENT_STATE_CLOSED };
    const struct client_ops *ops = client->ops;
    struct process *process = client->process;
    bool was_client = client->database != NULL;
    if (ops == &closed)
        return;
    client->ops = &closed;
    shared_set(process->shared->cancel_keys[client->index], 0);
    if (was_client && !client->has_moved && process->settings->log_disconnections)
        log_departure(client, reason);
    if (client->watcher)
        client->watcher->closing(client);
    if (client->counted)
        shared_add(process->record->clients, -1U);
    if (client->reader)
        client->relay->balancer->closing(client);
    if (ops->closing)
        ops->closing(client);
    assert(!client->backend && !client->lease);
    if (client->pool) {
        client->relay->pooled_count--;
        pool_leave(client->pool, &client->waiter);
    }
    session_clear(&client->session);
    loop_drop_event(&client->timer);
    HASH_DEL(client->relay->clients, client);
    shared_release_client(process->shared, client->index);
    stream_close(&client->stream);
    loop_bury_as_spare(&process->loop, client, &spare_client);
    if (!client->has_moved)
        process_report_end(process, was_client);
    process_release(process);
}

void client_fail_with(struct client *client, struct span fields)
{
    if (client_is(client, CLIENT_STATE_CLOSED))
        return;
    const char *text = error_field(fields, 'M');
    if (!client->reply_is_cut || client->held_output)
        write_error(&client->stream.out, "FATAL", fields);
    /* Every client gets this one at a stop, which the log tells of once. */
    if (strcmp(error_field(fields, 'C'), "57P01") != 0)
        client_log(client, LEVEL_WARNING, "closing a client: %s", text);
    linger_if_needed(client->process, &client->stream);
    client_close(client, text);
}

void client_fail(struct client *client, const char *sqlstate, const char *format, ...)
{
    char text[MAX_TEXT_SIZE];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    struct buffer fields = { 0 };
    write_error_fields(&fields, sqlstate, text);
    client_fail_with(client, buffer_span(&fields));
    buffer_free(&fields);
}

void client_refuse(struct client *client, const char *format, ...)
{
    char text[MAX_TEXT_SIZE];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    shared_note_refusal(client->process->shared, text);
    client_fail(client, "53300", "%s", text);
}

void client_fail_with_backend(struct client *client, const char *reason, struct span fatal)
{
    if (fatal.size)
        client_fail_with(client, fatal);
    else
        client_fail(client, "08006", "lost the connection to PostgreSQL: %s", reason);
}

/* A client may say all that it has to say, Terminate included, and go without any answer. */
static bool terminate_is_unread(const struct client *client)
{
    static const uint8_t terminate[] = { 'X', 0, 0, 0, 4 };
    struct span rest = buffer_span(&client->stream.in);
    if (client->ops->state < CLIENT_STATE_RELAY || client->body_left)
        return false;
    for (struct message message; message_peek(rest, &message) == FRAMING_OK;) {
        if (span_equal(message_bytes(&message), span_of(terminate, sizeof terminate)))
            return true;
        rest = span_after(rest, message_bytes(&message).size);
    }
    return false;
}

void client_on_ended(struct stream *stream, const char *error)
{
    struct client *client = client_of(stream);
    if (error && stream->handshaking)
        client_log(client, LEVEL_WARNING, "TLS handshake with a client failed: %s", error);
    if (error == stream_no_room_for_input)
        client_fail(client, "53200", "%s", error);
    else if (error || !terminate_is_unread(client))
        client_close(client, error ? error : "the client closed the connection");
}

/* Its timer */

static void on_timer(evutil_socket_t fd, short what, void *client)
{
    (void)fd, (void)what;
    client_check_timeouts(client);
}

static void set_timer(struct client *client, int64_t delay)
{
    if (!loop_set_timer(&client->process->loop, &client->timer, delay, on_timer, client))
        client_log(client, LEVEL_ERROR, "out of memory for a client's timer");
}

void client_check_timeouts(struct client *client)
{
    int64_t now = clock_now_us();
    int64_t deadline =
        client->ops->check_timeouts ? client->ops->check_timeouts(client, now) : CLIENT_NO_DEADLINE;
    if (deadline == CLIENT_NO_DEADLINE || client_is(client, CLIENT_STATE_CLOSED))
        loop_drop_event(&client->timer);
    else
        set_timer(client, deadline - now);
}

void client_check_timeouts_soon(struct client *client)
{
    set_timer(client, 0);
}

int64_t client_idle_session_timeout(const struct client *client)
{
    const struct pool *pool = client->pool;
    if (!pool || pool->settings.policy.leases_at_login || client->session.pins)
        return 0;
    return idle_session_timeout_of(client->session.settings, pool->idle_session_timeout);
}

/* What it is told */

void client_note_rest(struct client *client, enum client_activity activity, int64_t now)
{
    client->cancel_is_due = false;
    client_set_activity(client, activity, now);
    stream_resume(&client->stream);
    if (activity == CLIENT_IDLE && client_idle_session_timeout(client))
        client_check_timeouts_soon(client);
}

/* The server has a ?, or since version 16 a \xNN, for each byte of a name that is not plain ASCII.
 */
static bool is_cleaned_from(const char *reported, const char *given)
{
    const char *at = reported;
    for (; *given && *at; given++) {
        char escape[sizeof "\\xNN"];
        (void)snprintf(escape, sizeof escape, "\\x%02x", (uint8_t)*given);
        size_t size = strnlen(at, strlen(escape));
        bool is_plain = *given >= ' ' && *given <= '~';
        if (*at == (is_plain ? *given : '?'))
            at++;
        else if (!is_plain && strncmp(at, escape, size) == 0)
            at += size;
        else
            return false;
    }
    return !*at && (!*given || at - reported >= NAME_SIZE - 1);
}

/* Operators are shown the name as the client gave it at its login, for as long as it has that one.
 */
static void publish_application(struct client *client, const char *reported)
{
    char *shown = client->record->application;
    if (strcmp(shown, reported) == 0 || is_cleaned_from(reported, shown))
        return;
    const char *first = pairs_find(atom_span(client->session.startup), "application_name");
    name_copy(shown, first && is_cleaned_from(reported, first) ? first : reported);
}

void client_report_parameters(struct client *client, struct atom *parameters)
{
    struct span rest = atom_span(parameters), known = atom_span(client->session.parameters);
    if (client->session.parameters == parameters)
        return;
    for (struct pair pair; pairs_next(&rest, &pair);) {
        const char *told = known.size ? pairs_find(known, pair.name) : NULL;
        if (told && strcmp(told, pair.value) == 0)
            continue;
        size_t size = (size_t)((const char *)rest.data - pair.name);
        write_message(client_output(client), 'S', span_of(pair.name, size));
        if (strcmp(pair.name, "application_name") == 0)
            publish_application(client, pair.value);
    }
    atom_assign(&client->session.parameters, parameters);
}
