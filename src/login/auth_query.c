#include "login/auth_query.h"

#include "config/passwd.h"

#include "login/login.h"
#include "login/prelogin_job.h"

#include <math.h>
#include <stdio.h>

struct finding {
    int64_t asked_at;
    double valid_until; /* seconds since 1970 */
    uint32_t login_epoch;
    bool is_doubted;
    char secret[512]; /* empty if there is none */
};

struct lookup {
    struct prelogin_job job;
    struct finding finding;
    bool has_row;
    const char *failure;
};

static struct cache_key key_of(const char *user)
{
    return CACHE_KEY(span_of_text("lookup"), span_of_text(user));
}

void auth_query_doubt(struct shared *shared, const char *user)
{
    struct cache_key key = key_of(user);
    struct finding finding;
    if (!cache_get_value(&shared->logins, &key, &finding, sizeof finding) || finding.is_doubted)
        return;
    finding.is_doubted = true;
    cache_put(&shared->logins, &key, span_of(&finding, sizeof finding));
}

static const char *take_secret(struct login *login, const struct finding *finding)
{
    if (!finding->secret[0])
        return "auth_query finds no such user, or no password";
    const char *problem = secret_parse(span_of_text(finding->secret), "", &login->secret);
    login->has_secret = !problem;
    if (login->has_secret && finding->valid_until < (double)clock_wall_us() / US_PER_S)
        return "the password has expired (VALID UNTIL)";
    return problem;
}

static void go_on(struct client *client, const struct finding *finding)
{
    struct login *login = login_of(client);
    prelogin_job_end(client);
    login->was_looked_up = true;
    login->failure = take_secret(login, finding);
    login_of(client)->next(client);
}

/* What was asked after this client came is as good as its own answer would be. */
static bool recall(struct client *client, int64_t since)
{
    const struct shared *shared = client->process->shared;
    struct cache_key key = key_of(login_of(client)->startup.user);
    struct finding finding;
    if (!cache_get_value(&shared->logins, &key, &finding, sizeof finding) ||
        finding.login_epoch != shared->login_epoch)
        return false;
    bool is_old = finding.asked_at < since;
    if (is_old && (finding.is_doubted || !login_may_rely_on(login_of(client), finding.asked_at)))
        return false;
    go_on(client, &finding);
    return true;
}

/* `outage` is NULL if the cause is for the log alone. */
static void go_without(struct client *client, const char *outage)
{
    prelogin_job_end(client);
    if (!login_asks_for_password(login_of(client)))
        login_of(client)->next(client);
    else
        client_fail(client, "08006", "could not look up the user's password with auth_query%s%s",
                    outage ? ": " : "; see droverd's log", outage ? outage : "");
}

static void fail(struct lookup *lookup, const char *reason)
{
    log_message(LEVEL_ERROR, "auth_query failed: %s", reason);
    go_without(lookup->job.client, NULL);
}

/* The columns are the name, the secret and, if there is a third, the expiry. */
static const char *take_row(struct finding *finding, struct span row)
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

static void take_reply(struct lookup *lookup, const struct message *reply)
{
    struct client *client = lookup->job.client;
    struct shared *shared = client->process->shared;
    if (reply->type == 'E') {
        fail(lookup, error_field(reply->body, 'M'));
    } else if (reply->type == 'D' && !lookup->failure) {
        lookup->failure = lookup->has_row ? "it returned more than one row"
                                          : take_row(&lookup->finding, reply->body);
        lookup->has_row = true;
    } else if (reply->type == 'Z' && lookup->failure) {
        fail(lookup, lookup->failure);
    } else if (reply->type == 'Z') {
        struct cache_key key = key_of(login_of(client)->startup.user);
        cache_put(&shared->logins, &key, span_of(&lookup->finding, sizeof lookup->finding));
        go_on(client, &lookup->finding);
    }
}

static size_t on_input(struct stream *stream, struct span input)
{
    struct lookup *lookup = container_of(stream, struct lookup, job.stream);
    struct message reply;
    enum framing framing = message_peek_whole(input, MESSAGE_HEAD_LIMIT, &reply);
    if (framing == FRAMING_INVALID)
        fail(lookup, "its result is too large");
    if (framing != FRAMING_OK)
        return 0;
    take_reply(lookup, &reply);
    return message_bytes(&reply).size;
}

static void on_ended(struct stream *stream, const char *error)
{
    fail(container_of(stream, struct lookup, job.stream),
         error ? error : "the server closed the connection");
}

static void on_dialed(void *context, const struct dial_result *result)
{
    static const struct stream_handler handler = { .input = on_input, .ended = on_ended };
    struct prelogin_job *job = context;
    const struct login *login = login_of(job->client);
    job->dial = NULL;
    if (result->outcome != DIAL_READY) {
        go_without(job->client,
                   result->outcome == DIAL_UNAVAILABLE ? error_field(result->error, 'M') : NULL);
        return;
    }
    struct buffer *out = stream_output(&job->stream);
    job->stream.handler = &handler;
    write_parse(out, "", login->config->settings->auth_query);
    write_bind_and_execute(out, "", login->startup.user, false);
    write_empty_message(out, 'S');
}

static void ask(struct prelogin_job *job)
{
    const struct config *config = login_of(job->client)->config;
    const char *user = config->settings->auth_user;
    struct finding *finding = &container_of(job, struct lookup, job)->finding;
    struct dial_request request = { .user = user,
                                    .database = config->settings->auth_database,
                                    .credentials.secret = passwd_find(config->passwords, user) };
    finding->asked_at = clock_now_us();
    finding->valid_until = INFINITY;
    finding->login_epoch = job->client->process->shared->login_epoch;
    prelogin_job_dial(job, &request, on_dialed);
}

void auth_query_begin(struct client *client, login_step_fn *done)
{
    login_of(client)->next = done;
    static const struct prelogin_job_type type = { sizeof(struct lookup), recall, ask };
    prelogin_job_begin(client, &type);
}
