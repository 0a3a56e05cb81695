#include "login/prelogin_job.h"

#include "io/offload.h"
#include "login/login.h"

enum { TURNS_PER_QUEUE = 2 };
#define TOKEN_POLL_US (5 * US_PER_MS)
#define PAUSE_POLL_US (20 * US_PER_MS)

static struct cache_key key_of_known(const struct client *client)
{
    char host[ADDRESS_TEXT_SIZE];
    return CACHE_KEY(span_of_text("known"), span_of_text(login_of(client)->startup.user),
                     span_of_text(address_host(&client->record->address, host)));
}

bool prelogin_job_knows(const struct client *client)
{
    struct cache_key key = key_of_known(client);
    struct cache_entry entry;
    return cache_get(&client->process->shared->logins, &key, &entry);
}

void prelogin_job_note_success(struct client *client)
{
    struct login *login = login_of(client);
    if ((login->rate_token.taken_at || login->was_looked_up) && !prelogin_job_knows(client)) {
        struct cache_key key = key_of_known(client);
        cache_put(&client->process->shared->logins, &key, span_of(NULL, 0));
    }
    rate_limit_refund(client->process->shared, &login->rate_token);
}

static struct list *queue_of(const struct prelogin_job *job)
{
    struct logins *logins = login_of(job->client)->logins;
    return job->is_known ? &logins->jobs_of_known : &logins->jobs_of_strangers;
}

static void on_timer(evutil_socket_t fd, short what, void *context);

static bool wake_in(struct prelogin_job *job, int64_t delay)
{
    return loop_set_timer(&job->client->process->loop, &job->timer, delay, on_timer, job);
}

static void give_turns(struct list *queue)
{
    int count = 0;
    list_for_each (link, queue) {
        struct prelogin_job *job = container_of(link, struct prelogin_job, link);
        if (++count > TURNS_PER_QUEUE)
            break;
        if (!job->has_turn)
            job->has_turn = wake_in(job, 0);
    }
}

static void take_turn(struct prelogin_job *job)
{
    struct client *client = job->client;
    struct shared *shared = client->process->shared;
    if (job->type->recall(client, job->since))
        return;
    bool paused = login_is_paused(client);
    job->was_asked =
        !paused && (!job->type->may_ask || job->type->may_ask(client)) &&
        rate_limit_take(shared, &login_of(client)->rate_token, job->is_known, clock_now_us());
    int64_t delay = paused ? PAUSE_POLL_US : TOKEN_POLL_US;
    if (!wake_in(job, job->was_asked ? RATE_LIMIT_RENEWAL_US : delay))
        client_fail(client, "53200", "out of memory");
    else if (job->was_asked)
        job->type->ask(job);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct prelogin_job *job = context;
    if (!job->was_asked) {
        take_turn(job);
        return;
    }
    rate_limit_renew(job->client->process->shared, &login_of(job->client)->rate_token,
                     clock_now_us());
    wake_in(job, RATE_LIMIT_RENEWAL_US);
}

void prelogin_job_begin(struct client *client, const struct prelogin_job_type *type)
{
    int64_t now = clock_now_us();
    if (type->recall(client, now))
        return;
    struct prelogin_job *job = calloc(1, type->size);
    if (!job) {
        client_fail(client, "53200", "out of memory");
        return;
    }
    /* Whoever is to end a pause must not queue behind those who wait for its end. */
    bool urgent = login_of(client)->is_console && client->process->shared->paused;
    *job = (struct prelogin_job){ .client = client,
                                  .type = type,
                                  .since = now,
                                  .is_known = urgent || prelogin_job_knows(client) };
    stream_init(&job->stream, &client->process->loop, NULL);
    (urgent ? list_push_front : list_push_back)(queue_of(job), &job->link);
    login_of(client)->job = job;
    give_turns(queue_of(job));
}

void prelogin_job_dial(struct prelogin_job *job, const struct dial_request *request,
                       dial_handler *done)
{
    job->dial = dial_start(job->client->process, &job->stream, request, done, job);
    if (!job->dial)
        client_fail(job->client, "53200", "out of memory");
}

void prelogin_job_dial_as_client(struct prelogin_job *job, dial_handler *done)
{
    const struct login *login = login_of(job->client);
    struct pool_key name = login_pool_key(job->client);
    struct route route;
    route_init(&route, job->client->process, name.database);
    struct dial_request request = { .route = &route,
                                    .eviction = name.replication ? EVICT_NOTHING : EVICT_IDLE,
                                    .user = name.user,

                                    .credentials.password = login->password,
                                    .only_asks = !login->password };
    if (name.replication)
        request.parameters = buffer_span(&login->startup.verbatim);
    prelogin_job_dial(job, &request, done);
}

void prelogin_job_end(struct client *client)
{
    struct prelogin_job *job = login_of(client)->job;
    if (!job)
        return;
    login_of(client)->job = NULL;
    dial_abandon(&job->dial);
    offload_abandon(&job->offload);
    dial_hang_up(&job->stream);
    if (job->was_asked)
        rate_limit_rest(client->process->shared, &login_of(client)->rate_token);
    loop_drop_event(&job->timer);
    list_remove(&job->link);
    loop_bury(&client->process->loop, job);
    give_turns(queue_of(job));
}
