#include "monitor/user_lookup.h"

#include "backend/dial.h"
#include "base/clock.h"
#include "config/passwd.h"

#include <math.h>
#include <stdio.h>

/* So that it does not hold up a smart shutdown of the server for long. */
#define IDLE_TIMEOUT_US (60 * US_PER_S)
/* However many logins fail meanwhile, the server gets no more attempts than this allows. */
#define RECONNECT_DELAY_US (50 * US_PER_MS)
/* A closed one is remembered for a moment, with how it has failed. */
#define MEMORY_US US_PER_S
enum { MAX_CONNECTIONS_PER_CLUSTER = 8 }; /* and as many urgent ones */
enum { MAX_QUEUED_USERS = 4096, MAX_ASKERS = 1024, MAX_QUERIES_AT_ONCE = 32 };

struct user_request {
    UT_hash_handle hh; /* while it is queued */
    struct list link;  /* once it has been sent */
    char user[NAME_SIZE];
    struct buffer askers; /* indexes of processes */
    bool has_row, has_failed;
    struct user_finding finding;
};

struct lookup_connection {
    struct stream stream;
    struct process *process;
    struct list link;
    struct lookup_place place;
    bool is_urgent;
    struct route route;
    struct dial *dial;
    struct destination destination;
    uint64_t target, endpoint_hash;
    int64_t retry_at;
    bool has_lost;               /* a connection with queries under way, since the last answer */
    struct user_request *queued; /* by user, and in order */
    struct list sent;
    struct event *timer;
};

struct user_lookup {
    struct process *process;
    struct list connections; /* the least recently asked first */
};

static struct cache_key key_of(const char *kind, const struct lookup_place *place, const char *user)
{
    return CACHE_KEY(span_of_text(kind), span_of(place->key.digest, SHA256_SIZE),
                     span_of_text(user));
}

bool user_lookup_request(const struct process *from, const char *route, const char *user,
                         bool is_urgent)
{
    struct buffer body = { 0 };
    write_text(&body, route);
    write_text(&body, user);
    bool is_sent =
        !body.failed &&
        process_tell_monitor(from, (struct ipc_message){ IPC_LOOK_UP, from->index, is_urgent },
                             buffer_span(&body));
    buffer_free(&body);
    return is_sent;
}

bool user_lookup_find(const struct shared *shared, const struct lookup_place *place,
                      const char *user, struct user_finding *finding)
{
    struct cache_key key = key_of("found", place, user);
    return cache_get_value(&shared->lookups, &key, finding, sizeof *finding);
}

bool user_lookup_find_failure(const struct shared *shared, const struct lookup_place *place,
                              const char *user, struct lookup_failure *failure)
{
    struct cache_key key = key_of("failed", place, user);
    return cache_get_value(&shared->lookups, &key, failure, sizeof *failure);
}

/* Answers */

static void free_request(struct user_request *request)
{
    list_remove(&request->link);
    buffer_free(&request->askers);
    explicit_bzero(&request->finding, sizeof request->finding);
    free(request);
}

/* Publishes the answer, if there is one, and wakes the askers. Without one they ask again. */
static void answer(struct lookup_connection *connection, struct user_request *request,
                   const char *kind, struct span value)
{
    struct ipc_message message = { .kind = IPC_LOOKED_UP,
                                   .subject = hash_bytes(span_of_text(request->user)) };
    if (kind) {
        struct cache_key key = key_of(kind, &connection->place, request->user);
        cache_put(&connection->process->shared->lookups, &key, value);
    }
    for (struct reader askers = reader_over(buffer_span(&request->askers)); askers.rest.size;)
        process_send(connection->process, (int32_t)read_u32(&askers), message, -1);
    free_request(request);
}

static void answer_failure(struct lookup_connection *connection, struct user_request *request,
                           bool was_asked, const char *outage)
{
    struct lookup_failure failure = { .failed_at = clock_now_us(), .was_asked = was_asked };
    (void)snprintf(failure.outage, sizeof failure.outage, "%s", outage);
    answer(connection, request, "failed", span_of(&failure, sizeof failure));
}

static struct user_request *dequeue(struct lookup_connection *connection)
{
    struct user_request *request = connection->queued;
    /* The analyzer does not see that this moves the head on. */
    if (request)
        HASH_DEL(connection->queued, request); // NOLINT(clang-analyzer-unix.Malloc)
    return request;
}

/* The connection */

static void go_on(struct lookup_connection *connection);
static void on_timer(evutil_socket_t fd, short what, void *context);

static void set_timer(struct lookup_connection *connection, int64_t delay)
{
    loop_set_timer(&connection->process->loop, &connection->timer, delay, on_timer, connection);
}

static void disconnect(struct lookup_connection *connection)
{
    dial_abandon(&connection->dial);
    dial_hang_up(&connection->stream);
    list_for_each (link, &connection->sent)
        answer(connection, container_of(link, struct user_request, link), NULL, span_of(NULL, 0));
}

/* Whoever has asked, and has no answer yet, asks again. */
static void remove_connection(struct lookup_connection *connection)
{
    disconnect(connection);
    for (struct user_request *request; (request = dequeue(connection));)
        answer(connection, request, NULL, span_of(NULL, 0));
    loop_drop_event(&connection->timer);
    list_remove(&connection->link);
    loop_bury(&connection->process->loop, connection);
}

/* A kept connection may have died long ago, so the first loss is no answer: its askers ask again.
 */
static void lose_connection(struct lookup_connection *connection, const char *reason)
{
    if (!list_empty(&connection->sent)) {
        log_message(LEVEL_ERROR, "auth_query failed: %s", reason);
        if (connection->has_lost)
            answer_failure(connection,
                           container_of(connection->sent.next, struct user_request, link), false,
                           "");
        connection->has_lost = true;
    }
    disconnect(connection);
    go_on(connection);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct lookup_connection *connection = context;
    if (stream_is_open(&connection->stream) && !connection->dial)
        lose_connection(connection, "no answer within authentication_timeout");
    else if (connection->dial || connection->queued)
        go_on(connection);
    else
        remove_connection(connection);
}

/* The columns are the name, the secret and, if there is a third, the expiry. */
static const char *take_row(struct user_finding *finding, struct span row)
{
    struct reader reader = reader_over(row);
    uint16_t columns = read_u16(&reader);
    struct span name = read_value(&reader);
    struct span secret = read_value(&reader);
    struct span expiry = columns > 2 ? read_value(&reader) : span_of(NULL, 0);
    char text[64], *end;
    if (columns < 2 || reader.overran)
        return "it must return the user's name and secret";
    if (secret.size >= sizeof finding->secret)
        return "the secret is longer than 511 bytes";
    if (name.size > 0 && name.size < NAME_SIZE)
        memcpy(finding->name, name.data, name.size);
    if (secret.size)
        memcpy(finding->secret, secret.data, secret.size);
    if (!expiry.data)
        return NULL;
    (void)snprintf(text, sizeof text, "%.*s", (int)expiry.size, (const char *)expiry.data);
    finding->valid_until = strtod(text, &end);
    return *end || end == text ? "its third column must be the expiry in seconds since 1970" : NULL;
}

static void note_failure(struct user_request *request, const char *reason)
{
    if (reason && !request->has_failed)
        log_message(LEVEL_ERROR, "auth_query failed: %s", reason);
    request->has_failed |= reason != NULL;
}

static void take_reply(struct lookup_connection *connection, const struct message *reply)
{
    struct user_request *request = container_of(connection->sent.next, struct user_request, link);
    if (reply->type == 'E') {
        note_failure(request, error_field(reply->body, 'M'));
    } else if (reply->type == 'D') {
        note_failure(request, request->has_row ? "it returned more than one row"
                                               : take_row(&request->finding, reply->body));
        request->has_row = true;
        if (!request->finding.name[0] && connection->process->settings->is_pgbouncer)
            note_failure(request, "its first column must be the user's name, of up to 63 bytes");
    } else if (reply->type == 'Z') {
        struct user_finding other;
        connection->has_lost = false;
        if (request->has_failed)
            answer_failure(connection, request, true, "");
        else if (user_lookup_find(connection->process->shared, &connection->place, request->user,
                                  &other) &&
                 other.asked_at > request->finding.asked_at)
            answer(connection, request, NULL,
                   span_of(NULL, 0)); /* the other connection has overtaken it */
        else
            answer(connection, request, "found",
                   span_of(&request->finding, sizeof request->finding));
        go_on(connection);
    }
}

static size_t on_input(struct stream *stream, struct span input)
{
    struct lookup_connection *connection = container_of(stream, struct lookup_connection, stream);
    struct message reply;
    enum framing framing = message_peek_whole(input, MESSAGE_HEAD_LIMIT, &reply);
    if (framing == FRAMING_SHORT)
        return 0;
    if (framing == FRAMING_INVALID || message_is_fatal(&reply)) {
        lose_connection(connection, framing == FRAMING_INVALID ? "its result is too large"
                                                               : error_field(reply.body, 'M'));
        return input.size;
    }
    if (!list_empty(&connection->sent))
        take_reply(connection, &reply);
    return message_bytes(&reply).size;
}

static void on_ended(struct stream *stream, const char *error)
{
    lose_connection(container_of(stream, struct lookup_connection, stream),
                    error ? error : "the server closed the connection");
}

static void on_dialed(void *context, const struct dial_result *result)
{
    static const struct stream_handler handler = { .input = on_input, .ended = on_ended };
    struct lookup_connection *connection = context;
    connection->dial = NULL;
    nodes_note_attempt(connection->process->shared, result->destination.address,
                       !dial_met_outage(result));
    if (result->outcome == DIAL_READY) {
        connection->stream.handler = &handler;
        connection->destination = result->destination;
        connection->target = result->target;
        connection->endpoint_hash = endpoint_hash(result->endpoint);
        go_on(connection);
        return;
    }
    connection->retry_at = clock_now_us() + RECONNECT_DELAY_US;
    route_request_check(&connection->route);
    for (struct user_request *request; (request = dequeue(connection));)
        answer_failure(connection, request, false,
                       result->outcome == DIAL_UNAVAILABLE ? error_field(result->error, 'M') : "");
    go_on(connection);
}

static void connect_to_server(struct lookup_connection *connection)
{
    static const char parameters[] = "application_name\0droverd auth_query";
    const struct config *config = connection->process->config;
    const char *user = connection->place.user;
    struct dial_request request = { .route = &connection->route,
                                    .user = user,
                                    .database = connection->place.database,
                                    .parameters = span_of(parameters, sizeof parameters),
                                    .credentials.secret = passwd_find(config->passwords, user),
                                    .eviction = EVICT_IDLE,
                                    .inspects = true };
    int64_t wait = connection->retry_at - clock_now_us();
    if (wait > 0)
        set_timer(connection, wait);
    else
        connection->dial =
            dial_start(connection->process, &connection->stream, &request, on_dialed, connection);
}

static void send_queries(struct lookup_connection *connection)
{
    const struct settings *settings = connection->process->settings;
    struct buffer *out = stream_output(&connection->stream);
    for (int count = 0; connection->queued && count < MAX_QUERIES_AT_ONCE; count++) {
        struct user_request *request = dequeue(connection);
        request->finding =
            (struct user_finding){ .asked_at = clock_now_us(), .valid_until = INFINITY };
        list_push_back(&connection->sent, &request->link);
        write_parse(out, "", connection->place.query);
        write_bind_and_execute(out, "", request->user, false);
        write_empty_message(out, 'S');
    }
    if (settings->authentication_timeout)
        set_timer(connection, settings->authentication_timeout);
    else
        loop_drop_event(&connection->timer);
}

static bool leads_elsewhere(struct lookup_connection *connection)
{
    const char *reason;
    return connection->target != route_target(&connection->route) ||
           fence_judge(connection->process->shared, &connection->destination, &reason) >=
               FENCE_LEAVE;
}

/* Does whatever is due. Safe to call at any time. */
static void go_on(struct lookup_connection *connection)
{
    if (connection->dial)
        return;
    if (stream_is_open(&connection->stream) && leads_elsewhere(connection))
        disconnect(connection);
    if (!list_empty(&connection->sent))
        return;

    int64_t life_time = connection->process->settings->backend_life_time;
    if (!stream_is_open(&connection->stream)) {
        if (connection->queued)
            connect_to_server(connection);
        else
            set_timer(connection, MEMORY_US);
    } else if (connection->queued) {
        send_queries(connection);
    } else if (route_is_paused(&connection->route) ||
               (life_time && clock_now_us() - connection->destination.dialed_at > life_time)) {
        disconnect(connection);
        set_timer(connection, MEMORY_US);
    } else {
        set_timer(connection, IDLE_TIMEOUT_US);
    }
}

/* Requests */

static void enqueue(struct lookup_connection *connection, const char *name, int32_t asker)
{
    char user[NAME_SIZE] = "";
    struct user_request *request;
    name_copy(user, name);
    HASH_FIND(hh, connection->queued, user, NAME_SIZE, request);
    if (!request && HASH_COUNT(connection->queued) < MAX_QUEUED_USERS &&
        (request = calloc(1, sizeof *request))) {
        memcpy(request->user, user, NAME_SIZE);
        list_init(&request->link);
        HASH_ADD(hh, connection->queued, user, NAME_SIZE, request);
        if (!request->hh.tbl) {
            free(request);
            return;
        }
    }
    if (!request || buffer_size(&request->askers) >= MAX_ASKERS * sizeof(uint32_t))
        return;
    for (struct reader askers = reader_over(buffer_span(&request->askers)); askers.rest.size;)
        if (read_u32(&askers) == (uint32_t)asker)
            return;
    write_u32(&request->askers, (uint32_t)asker);
}

static struct lookup_connection *connection_of(struct list *link)
{
    return container_of(link, struct lookup_connection, link);
}

static bool is_busy(const struct lookup_connection *connection)
{
    return connection->dial || connection->queued || !list_empty(&connection->sent);
}

static struct lookup_connection *add_connection(struct user_lookup *lookup,
                                                const struct lookup_place *place, bool is_urgent)
{
    struct lookup_connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    *connection = (struct lookup_connection){ .process = lookup->process,
                                              .place = *place,
                                              .is_urgent = is_urgent };
    stream_init(&connection->stream, &lookup->process->loop, NULL);
    route_init(&connection->route, lookup->process, place->route);
    list_init(&connection->sent);
    list_push_back(&lookup->connections, &connection->link);
    return connection;
}

/* A stranger can name any database, so at the limit the one that has rested longest makes room. */
static struct lookup_connection *find_connection(struct user_lookup *lookup,
                                                 const struct lookup_place *place, bool is_urgent)
{
    struct lookup_connection *resting = NULL;
    size_t count = 0;
    list_for_each (link, &lookup->connections) {
        struct lookup_connection *each = connection_of(link);
        if (each->is_urgent != is_urgent || each->place.cluster != place->cluster)
            continue;
        if (memcmp(each->place.key.digest, place->key.digest, SHA256_SIZE) == 0) {
            list_remove(link);
            list_push_back(&lookup->connections, link);
            return each;
        }
        count++;
        if (!resting && !is_busy(each))
            resting = each;
    }
    if (count >= MAX_CONNECTIONS_PER_CLUSTER && !resting)
        return NULL;
    if (count >= MAX_CONNECTIONS_PER_CLUSTER)
        remove_connection(resting);
    return add_connection(lookup, place, is_urgent);
}

static void take_request(struct user_lookup *lookup, const struct ipc_message *message,
                         struct span body)
{
    struct reader reader = reader_over(body);
    const char *route = read_text(&reader), *user = read_text(&reader);
    struct lookup_place place;
    if (!reader_finished(&reader) || !lookup_place_find(lookup->process->settings, route, &place))
        return;
    struct lookup_connection *connection = find_connection(lookup, &place, message->subject);
    if (connection) {
        enqueue(connection, user, message->index);
        go_on(connection);
    }
}

void user_lookup_take_message(struct user_lookup *lookup, const struct ipc_message *message,
                              struct span body)
{
    if (message->kind == IPC_LOOK_UP)
        take_request(lookup, message, body);
    if (message->kind != IPC_VACATE && message->kind != IPC_REVIEW)
        return;
    list_for_each (link, &lookup->connections) {
        struct lookup_connection *connection = connection_of(link);
        if (message->kind == IPC_REVIEW)
            go_on(connection);
        else if (message->subject == hash_bytes(span_of_text(connection->place.database)))
            remove_connection(connection);
    }
}

static bool is_open_to(const struct lookup_connection *connection, uint64_t address)
{
    return !connection->dial && stream_is_open(&connection->stream) &&
           connection->destination.address == address;
}

bool user_lookup_uses(const struct user_lookup *lookup, uint64_t address)
{
    list_for_each (link, &lookup->connections)
        if (is_open_to(connection_of(link), address))
            return true;
    return false;
}

int user_lookup_close_strays(struct user_lookup *lookup, uint64_t address,
                             const struct endpoints *endpoints)
{
    int count = 0;
    list_for_each (link, &lookup->connections) {
        struct lookup_connection *connection = connection_of(link);
        if (is_open_to(connection, address) &&
            !endpoints_have(endpoints, connection->endpoint_hash)) {
            remove_connection(connection);
            count++;
        }
    }
    return count;
}

void user_lookup_reload(struct user_lookup *lookup)
{
    list_for_each (link, &lookup->connections)
        remove_connection(connection_of(link));
}

struct user_lookup *user_lookup_new(struct process *process)
{
    struct user_lookup *lookup = calloc(1, sizeof *lookup);
    if (lookup) {
        lookup->process = process;
        list_init(&lookup->connections);
    }
    return lookup;
}

void user_lookup_free(struct user_lookup *lookup)
{
    if (lookup)
        user_lookup_reload(lookup);
    free(lookup);
}
