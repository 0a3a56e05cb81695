#include "login/server_method.h"

#include "backend_pool/login_cache.h"
#include "login/admission.h"
#include "login/auth.h"
#include "login/login.h"
#include "login/prelogin_job.h"

/* How long a refusal under trust keeps new names from making room for themselves. */
#define WARINESS_US (60 * US_PER_S)

/* The server sees droverd's address, so its trust is only for those who could have that too. */
static bool may_be_trusted(struct client *client)
{
    if (address_is_local(&client->record->address))
        return true;
    client->process->shared->login_failures++;
    client_fail(client, "28000",
                "PostgreSQL trusts droverd's address for user \"%s\", which proves nothing of a "
                "remote client: set enable_pool_hba = on and write a rule for it, or make the "
                "server demand a password",
                login_of(client)->startup.user);
    return false;
}

static void face(struct client *client, enum server_auth method)
{
    if (method > SERVER_AUTH_NONE)
        auth_meet_method(client, method);
    else if (may_be_trusted(client))
        admission_begin(client);
}

static bool is_wary_of_new_names(const struct process *process)
{
    int64_t refused_at = process->shared->server_refused_at;
    return process->shared->server_demands_passwords ||
           (process->role == PROCESS_WORKER && process->settings->max_backend_connections &&
            refused_at && clock_now_us() - refused_at < WARINESS_US);
}

/*
 * An ordinary login learns of a new method from the backends that it leads to. The console opens
 * none; and a client that is going to be refused never gets far enough to see a change.
 */
static bool needs_asking(const struct client *client, const struct cached_login *cached)
{
    bool remote = !address_is_local(&client->record->address);
    if (cached->method == SERVER_AUTH_UNKNOWN)
        return remote || login_of(client)->is_console || is_wary_of_new_names(client->process);
    if (cached->method > SERVER_AUTH_NONE ? cached->was_failed : remote)
        return clock_now_us() - cached->confirmed_at > US_PER_S;
    return cached->method == SERVER_AUTH_NONE && login_of(client)->is_console &&
           !login_may_rely_on(login_of(client), cached->confirmed_at);
}

static bool recall(struct client *client, int64_t since)
{
    (void)since;
    struct pool_key name = login_pool_key(client);
    struct cached_login cached = login_cache_find(client->process->shared, &name);
    if (needs_asking(client, &cached))
        return false;
    prelogin_job_end(client);
    face(client, cached.method);
    return true;
}

static void on_dialed(void *context, const struct dial_result *result)
{
    struct prelogin_job *job = context;
    struct client *client = job->client;
    struct pool_key name = login_pool_key(client);
    job->dial = NULL;
    prelogin_job_end(client);
    login_cache_learn_method(client->process->shared, &name, result);
    enum server_auth recorded = login_cache_find(client->process->shared, &name).method;
    if (dial_reveals_method(result))
        face(client, result->method);
    else if (result->outcome == DIAL_UNAVAILABLE && recorded != SERVER_AUTH_UNKNOWN)
        face(client, recorded);
    else if (result->outcome == DIAL_UNAVAILABLE && login_of(client)->is_console)
        client_fail(client, "28000",
                    "PostgreSQL cannot be asked how user \"%s\" must log in; set enable_pool_hba = "
                    "on to reach the console while it is down",
                    name.user);
    else if (!result->accepted || may_be_trusted(client))
        admission_fail(client, result);
}

static void ask(struct prelogin_job *job)
{
    prelogin_job_dial_as_client(job, on_dialed);
}

void server_method_find(struct client *client)
{
    static const struct prelogin_job_type type = { sizeof(struct prelogin_job), recall, ask };
    prelogin_job_begin(client, &type);
}
