#include "login/auth_query.h"

#include "backend_pool/login_cache.h"
#include "login/prelogin_job.h"
#include "monitor/user_lookup.h"

/* After this long without an answer, the server counts as one that cannot be asked. */
#define ANSWER_TIMEOUT_US (2 * US_PER_S)
#define ASK_AGAIN_US (100 * US_PER_MS)
#define SEND_AGAIN_US (5 * US_PER_MS)

static const char *take_secret(struct login *login, const struct user_finding *finding)
{
    if (!finding->secret[0])
        return "auth_query finds no such user, or no password";
    struct span text = span_of_text(finding->secret);
    const char *problem = login->config->settings->is_pgbouncer
                              ? secret_parse_bare(text, &login->secret)
                              : secret_parse(text, "", &login->secret);
    login->has_secret = !problem;
    if (login->has_secret && finding->valid_until < (double)clock_wall_us() / US_PER_S)
        return "the password has expired (VALID UNTIL)";
    return problem;
}

/* Without a finding, only a client that needs no password goes on. PgBouncer must know even that.
 */
static void go_on(struct client *client, const struct user_finding *finding, const char *outage)
{
    struct login *login = login_of(client);
    login->lookup_since = 0;
    loop_drop_event(&login->delay);
    login->was_looked_up = finding != NULL;
    if (finding) {
        login->failure = take_secret(login, finding);
        name_copy(login->found_name, finding->name);
    }
    if (finding || !(login_asks_for_password(login) || login->config->settings->is_pgbouncer))
        login->next(client);
    else
        client_fail(client, "08006", "could not look up the user's password with auth_query%s%s",
                    *outage ? ": " : "; see droverd's log", outage);
}

/* However slow the lookups of strangers are, they must not lock out a client that is known. */
static bool ask_monitor(struct client *client)
{
    const struct login *login = login_of(client);
    bool is_urgent =
        clock_now_us() - login->lookup_since > 2 * ASK_AGAIN_US && prelogin_job_knows(client);
    return user_lookup_request(client->process, login_route_name(client), login->startup.user,
                               is_urgent);
}

/* By the process's settings, not the login's: they say where its route leads now. */
static bool find_place(const struct client *client, struct lookup_place *place)
{
    return lookup_place_find(client->process->settings, login_route_name(client), place);
}

bool auth_query_is_possible(const struct client *client)
{
    struct lookup_place place;
    return find_place(client, &place);
}

static void ask_again(struct client *client)
{
    auth_query_begin(client, login_of(client)->next);
}

static void take_failure(struct client *client, const char *outage)
{
    login_of(client)->lookup_since = 0;
    if (!*outage || !login_wait_for_primary(client, outage, ask_again))
        go_on(client, NULL, outage);
}

/* What was asked after this client came is as good as its own answer would be. */
static void look_for_answer(struct client *client)
{
    const struct login *login = login_of(client);
    const struct shared *shared = client->process->shared;
    const char *user = login->startup.user;
    struct user_finding finding;
    struct lookup_failure failure;
    struct lookup_place place;
    if (!find_place(client, &place)) {
        go_on(client, NULL, "a reload has removed the setting");
        return;
    }
    const struct route_record *orders = route_orders(shared, place.route);
    if (orders->disabled) {
        client_fail(client, "55000", "database \"%s\" is disabled", place.route);
        return;
    }
    bool is_known = user_lookup_find(shared, &place, user, &finding);
    bool is_fresh = is_known && finding.asked_at >= login->lookup_since;
    bool has_failed = !is_fresh && user_lookup_find_failure(shared, &place, user, &failure) &&
                      failure.failed_at >= login->lookup_since;
    bool is_paused = login_is_paused(client) || (orders->paused && !login->is_console);
    bool cannot_ask = has_failed
                          ? !failure.was_asked
                          : is_paused || clock_now_us() - login->lookup_since > ANSWER_TIMEOUT_US;

    if (is_fresh ||
        (is_known && cannot_ask && login_cache_may_rely_on(client->process, finding.asked_at)))
        go_on(client, &finding, "");
    else if (has_failed)
        take_failure(client, failure.outage);
    else
        login_delay(client, is_paused || ask_monitor(client) ? ASK_AGAIN_US : SEND_AGAIN_US,
                    look_for_answer);
    explicit_bzero(&finding, sizeof finding);
}

void auth_query_begin(struct client *client, login_step_fn *done)
{
    login_of(client)->next = done;
    login_of(client)->lookup_since = clock_now_us();
    look_for_answer(client);
}

/* From the loop, since one login that goes on may end another. */
void auth_query_take_answer(struct logins *logins, const struct ipc_message *message)
{
    list_for_each (link, &logins->share.chores) {
        struct login *login = container_of(link, struct login, chore.link);
        if (login->lookup_since &&
            hash_bytes(span_of_text(login->startup.user)) == message->subject)
            login_delay(login->client, 0, look_for_answer);
    }
}
