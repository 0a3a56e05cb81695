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
enum { MAX_QUEUED_USERS = 4096, MAX_ASKERS = 1024, MAX_QUERIES_AT_ONCE = 32 };

struct user_request {
    UT_hash_handle hh; /* while it is queued */
    struct list link;  /* once it has been sent */
    char user[NAME_SIZE];
    struct buffer askers; /* indexes of processes */
    bool has_row, has_failed;
    struct user_finding finding;
};

struct user_lookup {
    struct stream stream;
    struct process *process;
    struct user_lookup *urgent; /* the second connection; NULL in that one itself */
    struct route route;
    struct dial *dial;
    struct destination destination;
    uint64_t target;
    int64_t retry_at;
    bool has_lost;               /* a connection with queries under way, since the last answer */
    struct user_request *queued; /* by user, and in order */
    struct list sent;
    struct event *timer;
};

static struct cache_key key_of(const char *kind, const char *user)
{
    return CACHE_KEY(span_of_text(kind), span_of_text(user));
}

bool user_lookup_request(const struct process *from, const char *user, bool is_urgent)
{
    return process_tell_monitor(from, (struct ipc_message){ IPC_LOOK_UP, from->index, is_urgent },
                                span_of_text(user));
}

bool user_lookup_find(const struct shared *shared, const char *user, struct user_finding *finding)
{
    struct cache_key key = key_of("found", user);
    return cache_get_value(&shared->lookups, &key, finding, sizeof *finding);
}

bool user_lookup_find_failure(const struct shared *shared, const char *user,
                              struct lookup_failure *failure)
{
    struct cache_key key = key_of("failed", user);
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
static void answer(struct user_lookup *lookup, struct user_request *request, const char *kind,
                   struct span value)
{
    struct ipc_message message = { .kind = IPC_LOOKED_UP,
                                   .subject = hash_bytes(span_of_text(request->user)) };
    if (kind) {
        struct cache_key key = key_of(kind, request->user);
        cache_put(&lookup->process->shared->lookups, &key, value);
    }
    for (struct reader askers = reader_over(buffer_span(&request->askers)); askers.rest.size;)
        process_send(lookup->process, (int32_t)read_u32(&askers), message, -1);
    free_request(request);
}

static void answer_failure(struct user_lookup *lookup, struct user_request *request, bool was_asked,
                           const char *outage)
{
    struct lookup_failure failure = { .failed_at = clock_now_us(), .was_asked = was_asked };
    (void)snprintf(failure.outage, sizeof failure.outage, "%s", outage);
    answer(lookup, request, "failed", span_of(&failure, sizeof failure));
}

static struct user_request *dequeue(struct user_lookup *lookup)
{
    struct user_request *request = lookup->queued;
    /* The analyzer does not see that this moves the head on. */
    if (request)
        HASH_DEL(lookup->queued, request); // NOLINT(clang-analyzer-unix.Malloc)
    return request;
}

/* The connection */

static void go_on(struct user_lookup *lookup);
static void on_timer(evutil_socket_t fd, short what, void *context);

static void set_timer(struct user_lookup *lookup, int64_t delay)
{
    loop_set_timer(&lookup->process->loop, &lookup->timer, delay, on_timer, lookup);
}

static void disconnect(struct user_lookup *lookup)
{
    dial_abandon(&lookup->dial);
    dial_hang_up(&lookup->stream);
    list_for_each (link, &lookup->sent)
        answer(lookup, container_of(link, struct user_request, link), NULL, span_of(NULL, 0));
}

/* A kept connection may have died long ago, so the first loss is no answer: its askers ask again.
 */
static void lose_connection(struct user_lookup *lookup, const char *reason)
{
    if (!list_empty(&lookup->sent)) {
        log_message(LEVEL_ERROR, "auth_query failed: %s", reason);
        if (lookup->has_lost)
            answer_failure(lookup, container_of(lookup->sent.next, struct user_request, link),
                           false, "");
        lookup->has_lost = true;
    }
    disconnect(lookup);
    go_on(lookup);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct user_lookup *lookup = context;
    if (stream_is_open(&lookup->stream) && !lookup->dial)
        lose_connection(lookup, "no answer within authentication_timeout");
    else
        go_on(lookup);
}

/* The columns are the name, the secret and, if there is a third, the expiry. */
static const char *take_row(struct user_finding *finding, struct span row)
{
    struct reader reader = reader_over(row);
    uint16_t columns = read_u16(&reader);
    read_value(&reader);
    struct span secret = read_value(&reader);
    struct span expiry = columns > 2 ? read_value(&reader) : span_of(NULL, 0);
    char text[64], *end;
    if (columns < 2 || reader.overran)
        return "it must return the user's name and secret";
    if (secret.size >= sizeof finding->secret)
        return "the secret is longer than 511 bytes";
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

static void take_reply(struct user_lookup *lookup, const struct message *reply)
{
    struct user_request *request = container_of(lookup->sent.next, struct user_request, link);
    if (reply->type == 'E') {
        note_failure(request, error_field(reply->body, 'M'));
    } else if (reply->type == 'D') {
        note_failure(request, request->has_row ? "it returned more than one row"
                                               : take_row(&request->finding, reply->body));
        request->has_row = true;
    } else if (reply->type == 'Z') {
        struct user_finding other;
        lookup->has_lost = false;
        if (request->has_failed)
            answer_failure(lookup, request, true, "");
        else if (user_lookup_find(lookup->process->shared, request->user, &other) &&
                 other.asked_at > request->finding.asked_at)
            answer(lookup, request, NULL,
                   span_of(NULL, 0)); /* the other connection has overtaken it */
        else
            answer(lookup, request, "found", span_of(&request->finding, sizeof request->finding));
        go_on(lookup);
    }
}

static size_t on_input(struct stream *stream, struct span input)
{
    struct user_lookup *lookup = container_of(stream, struct user_lookup, stream);
    struct message reply;
    enum framing framing = message_peek_whole(input, MESSAGE_HEAD_LIMIT, &reply);
    if (framing == FRAMING_SHORT)
        return 0;
    if (framing == FRAMING_INVALID || message_is_fatal(&reply)) {
        lose_connection(lookup, framing == FRAMING_INVALID ? "its result is too large"
                                                           : error_field(reply.body, 'M'));
        return input.size;
    }
    if (!list_empty(&lookup->sent))
        take_reply(lookup, &reply);
    return message_bytes(&reply).size;
}

static void on_ended(struct stream *stream, const char *error)
{
    lose_connection(container_of(stream, struct user_lookup, stream),
                    error ? error : "the server closed the connection");
}

static void on_dialed(void *context, const struct dial_result *result)
{
    static const struct stream_handler handler = { .input = on_input, .ended = on_ended };
    struct user_lookup *lookup = context;
    lookup->dial = NULL;
    if (result->outcome == DIAL_READY) {
        lookup->stream.handler = &handler;
        lookup->destination = result->destination;
        lookup->target = result->target;
        go_on(lookup);
        return;
    }
    lookup->retry_at = clock_now_us() + RECONNECT_DELAY_US;
    route_request_check(&lookup->route);
    for (struct user_request *request; (request = dequeue(lookup));)
        answer_failure(lookup, request, false,
                       result->outcome == DIAL_UNAVAILABLE ? error_field(result->error, 'M') : "");
}

static void connect_to_server(struct user_lookup *lookup)
{
    static const char parameters[] = "application_name\0droverd auth_query";
    const struct config *config = lookup->process->config;
    const char *user = config->settings->auth_user;
    struct dial_request request = { .route = &lookup->route,
                                    .user = user,
                                    .database = config->settings->auth_database,
                                    .parameters = span_of(parameters, sizeof parameters),
                                    .credentials.secret = passwd_find(config->passwords, user),
                                    .eviction = EVICT_IDLE,
                                    .inspects = true };
    int64_t wait = lookup->retry_at - clock_now_us();
    if (wait > 0)
        set_timer(lookup, wait);
    else
        lookup->dial = dial_start(lookup->process, &lookup->stream, &request, on_dialed, lookup);
}

static void send_queries(struct user_lookup *lookup)
{
    const struct settings *settings = lookup->process->settings;
    struct buffer *out = stream_output(&lookup->stream);
    for (int count = 0; lookup->queued && count < MAX_QUERIES_AT_ONCE; count++) {
        struct user_request *request = dequeue(lookup);
        request->finding =
            (struct user_finding){ .asked_at = clock_now_us(), .valid_until = INFINITY };
        list_push_back(&lookup->sent, &request->link);
        write_parse(out, "", settings->auth_query);
        write_bind_and_execute(out, "", request->user, false);
        write_empty_message(out, 'S');
    }
    if (settings->authentication_timeout)
        set_timer(lookup, settings->authentication_timeout);
    else
        loop_drop_event(&lookup->timer);
}

static bool leads_elsewhere(struct user_lookup *lookup)
{
    const char *reason;
    return lookup->target != route_target(&lookup->route) ||
           fence_judge(lookup->process->shared, &lookup->destination, &reason) >= FENCE_LEAVE;
}

/* Does whatever is due. Safe to call at any time. */
static void go_on(struct user_lookup *lookup)
{
    if (lookup->dial)
        return;
    if (stream_is_open(&lookup->stream) && leads_elsewhere(lookup))
        disconnect(lookup);
    if (!list_empty(&lookup->sent))
        return;

    int64_t life_time = lookup->process->settings->backend_life_time;
    if (!stream_is_open(&lookup->stream)) {
        if (lookup->queued)
            connect_to_server(lookup);
    } else if (lookup->queued) {
        send_queries(lookup);
    } else if (lookup->process->shared->paused ||
               (life_time && clock_now_us() - lookup->destination.dialed_at > life_time)) {
        disconnect(lookup);
    } else {
        set_timer(lookup, IDLE_TIMEOUT_US);
    }
}

/* Requests */

static void enqueue(struct user_lookup *lookup, struct span name, int32_t asker)
{
    char user[NAME_SIZE] = "";
    struct user_request *request;
    if (name.size >= NAME_SIZE)
        return;
    memcpy(user, name.data, name.size);
    HASH_FIND(hh, lookup->queued, user, NAME_SIZE, request);
    if (!request && HASH_COUNT(lookup->queued) < MAX_QUEUED_USERS &&
        (request = calloc(1, sizeof *request))) {
        memcpy(request->user, user, NAME_SIZE);
        list_init(&request->link);
        HASH_ADD(hh, lookup->queued, user, NAME_SIZE, request);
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

void user_lookup_take_message(struct user_lookup *lookup, const struct ipc_message *message,
                              struct span body)
{
    const struct settings *settings = lookup->process->settings;
    if (lookup->urgent)
        user_lookup_take_message(lookup->urgent, message, body);
    if (message->kind == IPC_LOOK_UP && *settings->auth_user && message->subject == !lookup->urgent)
        enqueue(lookup, body, message->index);
    if (message->kind == IPC_VACATE &&
        message->subject == hash_bytes(span_of_text(settings->auth_database)))
        disconnect(lookup);
    if (lookup->queued || message->kind == IPC_REVIEW)
        go_on(lookup);
}

void user_lookup_reload(struct user_lookup *lookup)
{
    if (lookup->urgent)
        user_lookup_reload(lookup->urgent);

    disconnect(lookup);
    go_on(lookup);
}

static struct user_lookup *new_connection(struct process *process)
{
    struct user_lookup *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return NULL;
    lookup->process = process;
    stream_init(&lookup->stream, &process->loop, NULL);
    route_init(&lookup->route, process, HOME_ROUTE);
    list_init(&lookup->sent);
    return lookup;
}

struct user_lookup *user_lookup_new(struct process *process)
{
    struct user_lookup *lookup = new_connection(process);
    if (lookup && (lookup->urgent = new_connection(process)))
        return lookup;
    free(lookup);
    return NULL;
}

void user_lookup_free(struct user_lookup *lookup)
{
    if (!lookup)
        return;
    user_lookup_free(lookup->urgent);
    disconnect(lookup);
    for (struct user_request *request; (request = dequeue(lookup));)
        free_request(request);
    loop_drop_event(&lookup->timer);
    free(lookup);
}
