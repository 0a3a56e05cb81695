#include "login/clear_password.h"

#include "backend_pool/login_cache.h"
#include "login/login.h"
#include "login/prelogin_job.h"

static void let_in(struct client *client)
{
    prelogin_job_end(client);
    login_conclude_challenge(client, true);
}

static void on_refusal_due(struct client *client)
{
    login_conclude_challenge(client, false);
}

static void refuse(struct client *client)
{
    struct login *login = login_of(client);
    int64_t spent = clock_now_us() - login->rate_token.taken_at;
    prelogin_job_end(client);
    login_delay(client, RATE_LIMIT_PERIOD_US - spent % RATE_LIMIT_PERIOD_US, on_refusal_due);
}

/* Its value is when the server was asked, and took this password. */
static struct cache_key key_of_password(const struct client *client)
{
    const struct shared *shared = client->process->shared;
    struct pool_key name = login_pool_key(client);
    return CACHE_KEY(span_of_text("taken"), span_of(shared->secret, sizeof shared->secret),
                     span_of(&name, sizeof name), span_of_text(login_of(client)->password));
}

static bool is_known_to_be_right(const struct client *client)
{
    const struct login *login = login_of(client);
    struct shared *shared = client->process->shared;
    if (login->failure)
        return false;
    if (login->has_secret)
        return credentials_know_password(shared, &login->secret, login->startup.user,
                                         login->password);
    struct cache_key key = key_of_password(client);
    int64_t asked_at;
    return cache_get_value(&shared->logins, &key, &asked_at, sizeof asked_at) &&
           login_cache_may_rely_on(client->process, asked_at);
}

static bool recall(struct client *client, int64_t since)
{
    (void)since;
    bool right = is_known_to_be_right(client);
    if (right)
        let_in(client);
    return right;
}

/* The server takes a password before it looks for NOLOGIN. Under a forced user it never looks
 * again. */
static bool is_barred(const struct client *client, const struct dial_result *result)
{
    return login_serving_key(client).is_forced &&
           strcmp(error_field(result->error, 'C'), "28000") == 0;
}

static void begin_job(struct client *client);

static void on_dialed(void *context, const struct dial_result *result)
{
    struct prelogin_job *job = context;
    struct client *client = job->client;
    struct login *login = login_of(client);
    job->dial = NULL;
    bool has_checked = result->accepted && server_auth_needs_password(result->method);
    if (has_checked && !is_barred(client, result)) {
        struct cache_key key = key_of_password(client);
        cache_put(&client->process->shared->logins, &key,
                  span_of(&login->rate_token.taken_at, sizeof login->rate_token.taken_at));
        let_in(client);
    } else if (result->accepted || result->outcome != DIAL_UNAVAILABLE) {
        login->failure =
            result->accepted && !has_checked
                ? "nothing can check the password, since the user is not in pool_passwd "
                  "and the server asks for none: add the user to pool_passwd"
                : "the server refused it";
        refuse(client);
    } else {
        prelogin_job_end(client);
        if (!login_retry_dial(client, result, begin_job))
            client_fail_with(client, result->error);
    }
}

static void on_derived(void *derivation, void *context)
{
    struct prelogin_job *job = context;
    struct client *client = job->client;
    job->offload = NULL;
    if (credentials_accept_derivation(client->process->shared, &login_of(client)->secret,
                                      derivation))
        let_in(client);
    else
        refuse(client);
}

static void derive(struct prelogin_job *job)
{
    struct client *client = job->client;
    job->offload = credentials_derive(&client->process->loop, login_of(client)->password,
                                      &login_of(client)->secret.verifier.salt, on_derived, job);
    if (!job->offload)
        client_fail(client, "53000", "could not start a thread to check the password");
}

static void ask(struct prelogin_job *job)
{
    const struct login *login = login_of(job->client);
    if (login->failure || (login->has_secret && login->secret.kind != SECRET_SCRAM))
        refuse(job->client);
    else if (login->has_secret)
        derive(job);
    else
        prelogin_job_dial_as_client(job, on_dialed);
}

static void begin_job(struct client *client)
{
    static const struct prelogin_job_type type = { sizeof(struct prelogin_job), NULL, recall, ask };
    prelogin_job_begin(client, &type);
}

void clear_password_check(struct client *client, const char *password)
{
    struct login *login = login_of(client);
    login->step = LOGIN_PENDING;
    credentials_keep_password(&login->password, password);
    if (!password[0]) {
        login->failure = "the password is empty";
        login_conclude_challenge(client, false);
    } else if (!login->password) {
        client_fail(client, "53200", "out of memory");
    } else {
        begin_job(client);
    }
}
