#include "login/server_method.h"

#include "backend_pool/login_cache.h"
#include "config/passwd.h"
#include "login/admission.h"
#include "login/auth.h"
#include "login/login.h"
#include "login/prelogin_job.h"

#include <unistd.h>

/* How long a refusal under trust keeps new names from making room for themselves. */
#define WARINESS_US (60 * US_PER_S)

/*
 * A login without a challenge was granted to droverd, and proves something only of a client that
 * could have had it too: one at droverd's address and, where that may count, of its system user.
 * Root can become any user.
 */
bool server_method_has_earned(struct client *client, enum server_auth method)
{
    if (method <= client->entitlement)
        return true;
    if (server_auth_needs_password(method) || !address_is_local(&client->record->address))
        return false;
    uid_t user = method == SERVER_AUTH_IDENTITY ? login_system_user(client) : 0;
    if (user != 0 && user != geteuid())
        return false;
    client->entitlement = method;
    return true;
}

bool server_method_is_met(struct client *client, enum server_auth method)
{
    if (server_method_has_earned(client, method))
        return true;
    if (server_auth_needs_password(method)) {
        auth_meet_method(client, method);
        return false;
    }
    bool is_local = address_is_local(&client->record->address);
    client->process->shared->login_failures++;
    client_fail(client, "28000",
                "PostgreSQL %s for user \"%s\", so droverd cannot verify a %s: set enable_pool_hba "
                "= on and write a rule for it, or make the server demand a password",
                is_local ? "asks droverd for no password" : "trusts droverd's address",
                login_of(client)->startup.user,
                is_local ? "client that runs as another system user" : "remote client");
    return false;
}

static void face(struct client *client, enum server_auth method)
{
    if (server_method_is_met(client, method))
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
 * A client that gets as far as admission learns of a new method there. One that is judged apart
 * does not; nor does a client that is going to be refused, or to be asked for a password that it
 * may not have.
 */
static bool needs_asking(struct client *client, const struct cached_login *cached, int64_t since)
{
    if (cached->method == SERVER_AUTH_UNKNOWN)
        return !address_is_local(&client->record->address) || login_is_judged_apart(client) ||
               is_wary_of_new_names(client->process);
    if (cached->confirmed_at >= since)
        return false;
    bool needs_password = server_auth_needs_password(cached->method);
    bool is_refused = !needs_password && !server_method_has_earned(client, cached->method);
    if ((is_refused || (needs_password && cached->was_failed)) &&
        since - cached->confirmed_at > US_PER_S)
        return true;
    return (is_refused || needs_password || login_is_judged_apart(client)) &&
           !login_cache_may_rely_on(client->process, cached->confirmed_at);
}

static bool recall(struct client *client, int64_t since)
{
    struct pool_key name = login_pool_key(client);
    struct cached_login cached = login_cache_find(client->process->shared, &name);
    if (needs_asking(client, &cached, since))
        return false;
    prelogin_job_end(client);
    face(client, cached.method);
    return true;
}

/* Under a forced user a client need not be a role of the server's, if it has a password here. */
static bool is_known_here_alone(const struct client *client, const struct dial_result *result)
{
    const struct login *login = login_of(client);
    return result->accepted && strcmp(error_field(result->error, 'C'), "28000") == 0 &&
           login_serving_key(client).is_forced &&
           passwd_find(login->config->passwords, login->startup.user);
}

/* Under a forced user nothing would show that the server has since begun to ask for more. */
static bool may_go_by(const struct client *client, const struct cached_login *recorded)
{
    return recorded->method != SERVER_AUTH_UNKNOWN &&
           (server_auth_needs_password(recorded->method) || !login_serving_key(client).is_forced ||
            login_cache_may_rely_on(client->process, recorded->confirmed_at));
}

static void on_dialed(void *context, const struct dial_result *result)
{
    struct prelogin_job *job = context;
    struct client *client = job->client;
    struct pool_key name = login_pool_key(client);
    job->dial = NULL;
    prelogin_job_end(client);
    login_cache_learn_method(client->process->shared, &name, result);
    struct cached_login recorded = login_cache_find(client->process->shared, &name);
    if (dial_reveals_method(result))
        face(client, result->method);
    else if (is_known_here_alone(client, result))
        auth_meet_method(client, SERVER_AUTH_MD5);
    else if (result->outcome == DIAL_UNAVAILABLE && may_go_by(client, &recorded))
        face(client, recorded.method);
    else if (result->outcome == DIAL_UNAVAILABLE && login_of(client)->is_console)
        client_fail(client, "28000",
                    "PostgreSQL cannot be asked how user \"%s\" must log in; set enable_pool_hba = "
                    "on to reach the console while it is down",
                    name.user);
    else if (!login_retry_dial(client, result, server_method_find))
        admission_fail(client, result);
}

static void ask(struct prelogin_job *job)
{
    prelogin_job_dial_as_client(job, on_dialed);
}

void server_method_find(struct client *client)
{
    static const struct prelogin_job_type type = { sizeof(struct prelogin_job), NULL, recall, ask };
    if (login_has_route(client))
        prelogin_job_begin(client, &type);
}
