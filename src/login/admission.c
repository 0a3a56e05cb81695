#include "login/admission.h"

#include "backend_pool/login_cache.h"
#include "login/client_caps.h"
#include "login/console_access.h"
#include "login/prelogin_job.h"
#include "login/server_method.h"
#include "relay/cancel.h"
#include "relay/replication.h"
#include "relay/request.h"
#include "session/defaults.h"
#include "session/replay.h"
#include "wire/pairs.h"

#define RETRY_WHILE_FULL_US (100 * US_PER_MS)

static void log_arrival(const struct client *client)
{
    const struct login *login = login_of(client);
    char host[ADDRESS_TEXT_SIZE];
    client_log(client, LEVEL_LOG,
               "connection authorized: user=%s database=%s host=%s port=%u method=%s tls=%s",
               login->startup.user, login->startup.database,
               address_host(&client->record->address, host), address_port(&client->record->address),
               hba_method_name(login->proven ? login->method : HBA_TRUST),
               login->tls.in_use ? "on" : "off");
}

static void write_greeting(struct client *client, struct atom *parameters, uint64_t cancel_key)
{
    struct buffer *out = client_output(client);
    write_authentication(out, AUTH_OK, span_of(NULL, 0));
    client_report_parameters(client, parameters);
    size_t mark = message_begin(out, 'K');
    write_u64(out, cancel_key);
    message_end(out, mark);
    if (client->backend && !client->backend->login_notices.failed) {
        buffer_append_span(out, buffer_span(&client->backend->login_notices));
        buffer_free(&client->backend->login_notices);
    }
    write_ready(out, 'I');
}

/* Unless the client keeps it, the backend goes back, and the next such login is spared it. */
static void settle_backend(struct client *client)
{
    struct pool *pool = client->pool;
    struct backend *backend = client->backend;
    if (pool->settings.policy.leases_at_login || client->session.pins) {
        lease_keep_after_login(client->lease);
        return;
    }
    if (!backend_has_default(backend, "idle_session_timeout"))
        pool->idle_session_timeout = backend->login.idle_session_timeout;
    login_cache_note_accepted(client->process, &pool->owner.key, backend->record->fingerprint,
                              client->session.startup, backend->parameters);
    backend_release_soon(lease_end(client->lease));
}

/* `state` is what the client does from now on. */
static void let_in(struct client *client, struct atom *parameters, const struct client_ops *state)
{
    uint64_t cancel_key = cancel_issue_key(client);
    if (!cancel_key) {
        client_fail(client, "XX000", "could not generate a random cancel key");
        return;
    }
    write_greeting(client, parameters, cancel_key);
    defaults_note_greeting(&client->session, client->pool);
    if (client->process->settings->log_connections)
        log_arrival(client);

    prelogin_job_note_success(client);
    login_free(client);
    client_set_state(client, state, NULL);

    if (state != &console_ops)
        pool_note_login(client->pool);
    if (client->lease)
        settle_backend(client);
    client_note_rest(client, state == &replication_ops ? CLIENT_ACTIVE : CLIENT_IDLE,
                     clock_now_us());
    client_check_timeouts(client);
}

static void admit_to_console(struct client *client)
{
    struct atom *parameters = NULL;
    struct span pairs = console_access_admit(client);
    if (!pairs.size)
        return;
    if (atom_set(&parameters, pairs))
        let_in(client, parameters, &console_ops);
    else
        client_fail(client, "53200", "out of memory");
    atom_assign(&parameters, NULL);
}

/* Whether the server would still let this user in */

static bool claim_check(struct client *client)
{
    return login_cache_claim_check(client->process->shared, client->pool->hash,
                                   &login_of(client)->check_claim);
}

static void release_check(struct client *client)
{
    struct login *login = login_of(client);
    if (login && login->check_claim)
        login_cache_release_check(client->process->shared, client->pool->hash, &login->check_claim);
}

static bool is_current(const struct client *client, const struct cached_login *cached)
{
    return login_cache_is_current(client->process, cached, pool_target(client->pool),
                                  login_of(client)->asked_at);
}

static bool needs_check(struct client *client, const struct cached_login *cached)
{
    if (login_of(client)->is_checked)
        return false;
    return !is_current(client, cached) ||
           (login_cache_is_ageing(client->process, cached) && claim_check(client));
}

static bool is_vouched_for(struct client *client)
{
    struct cached_login cached =
        login_cache_find(client->process->shared, &client->pool->owner.key);
    return !needs_check(client, &cached);
}

static bool recall_check(struct client *client, int64_t since)
{
    (void)since;
    if (!is_vouched_for(client))
        return false;
    release_check(client);
    prelogin_job_end(client);
    admission_begin(client);
    return true;
}

/*
 * The pool's own backends may be what fills the server, so this is a wait for one of them; or for
 * the process that has served its check to exit.
 */
static bool may_wait_for_room(const struct client *client)
{
    int64_t timeout = client->pool->settings.wait_timeout,
            waited = clock_now_us() - client->record->connected_at;
    return (peers_totals(&client->pool->peers).open > 0 ||
            (login_of(client)->is_checked && waited < US_PER_S)) &&
           (!timeout || waited < timeout);
}

/* The trigger may judge otherwise of a login that has the client's startup options. */
static void retry_with_own_backend(struct client *client)
{
    login_of(client)->has_met_trigger = true;
    admission_begin(client);
}

static void on_checked(void *context, const struct dial_result *result)
{
    struct prelogin_job *job = context;
    struct client *client = job->client;
    job->dial = NULL;
    prelogin_job_end(client);
    login_cache_note_attempt(client->process, &client->pool->owner.key, result);
    if (result->outcome == DIAL_READY)
        login_cache_note_check(client->process, &client->pool->owner.key, result, NULL);
    release_check(client);
    if (result->outcome == DIAL_READY) {
        login_of(client)->is_checked = true;
        if (server_method_is_met(client, result->method))
            admission_begin(client);
    } else if (result->has_login_trigger) {
        login_of(client)->is_checked = true;
        retry_with_own_backend(client);
    } else if (dial_found_server_full(result) && may_wait_for_room(client)) {
        login_delay(client, RETRY_WHILE_FULL_US, admission_begin);
    } else if (!login_retry_dial(client, result, admission_begin)) {
        admission_fail(client, result);
    }
}

static void ask_for_check(struct prelogin_job *job)
{
    struct dial_request request = pool_dial_request(job->client->pool);
    request.only_asks = !login_of(job->client)->proven;
    request.eviction = EVICT_OWN;
    prelogin_job_dial(job, &request, on_checked);
}

static void check_with_server(struct client *client)
{
    static const struct prelogin_job_type type = { sizeof(struct prelogin_job), claim_check,
                                                   recall_check, ask_for_check };
    client_set_activity(client, CLIENT_LOGGING_IN, clock_now_us());
    prelogin_job_begin(client, &type);
}

/* A login with options cannot serve as a check, and its backend takes the last one's outcome. */
static bool wants_defaults(struct client *client)
{
    struct session *session = &client->session;
    return session->has_own_defaults && defaults_choose(session, client->pool) && session->defaults;
}

/* A client that will keep no backend needs none now, if the server has accepted its like. */
static void admit_without_backend(struct client *client, const struct cached_login *cached)
{
    struct pool *pool = client->pool;
    struct atom *parameters = NULL;
    bool is_known = is_current(client, cached);
    if (is_known)
        pool->idle_session_timeout = cached->idle_session_timeout;
    /* In an empty pool, the backend that is opened for it is the check. */
    if ((is_known || peers_totals(&pool->peers).open > 0 || wants_defaults(client)) &&
        needs_check(client, cached))
        check_with_server(client);
    else if (!is_known ||
             !login_cache_find_accepted(client->process, &pool->owner.key, cached->fingerprint,
                                        client->session.startup, &parameters))
        client_acquire(client);
    else if (server_method_is_met(client, cached->method))
        let_in(client, parameters, &relay_ops);
    atom_assign(&parameters, NULL);
}

/* Its startup packet goes to the server as it is. `instead_of` may be NULL. */
static void open_own_backend(struct client *client, struct backend *instead_of)
{
    client->waiter.own_parameters = &login_of(client)->startup.verbatim;
    pool_open_own(client->pool, &client->waiter, instead_of);
}

static bool join_pool(struct client *client)
{
    struct pool_key key = login_serving_key(client);
    if (!login_has_route(client) || !login_has_descriptor(client) ||
        !client_join_pool(client, &key) || !client_caps_admit(client))
        return false;
    login_of(client)->is_in_pool = true;
    return true;
}

void admission_begin(struct client *client)
{
    struct login *login = login_of(client);
    if (login->is_console) {
        admit_to_console(client);
        return;
    }
    /* Only now, so that who cannot prove itself takes no room from those who can. */
    if (!login->is_in_pool && !join_pool(client))
        return;
    const struct pool_key key = client->pool->owner.key;
    /* It has proved who it is, and what the server demands of the forced user is not its affair. */
    if (key.is_forced) {
        login->proven = true;
        client->entitlement = SERVER_AUTH_SCRAM;
    }
    client->waiter.is_unproven = !login->proven;
    pool_learn_credentials(client->pool,
                           login->was_looked_up && login->has_secret ? &login->secret : NULL,
                           login->password);

    struct cached_login cached = login_cache_find(client->process->shared, &key);
    bool needs_own =
        login->startup.needs_real_login || login->has_met_trigger || cached.has_login_trigger;
    client->waiter.own_parameters = needs_own ? &login->startup.verbatim : NULL;

    if (!session_start(&client->session, buffer_span(&login->startup.settings))) {
        client_fail(client, "53200", "out of memory");
        return;
    }
    defaults_recall(&client->session, client->pool);
    if (key.replication)
        open_own_backend(client, NULL);
    else if (!client->pool->settings.policy.leases_at_login && !needs_own)
        admit_without_backend(client, &cached);
    else if (!needs_own && wants_defaults(client) && needs_check(client, &cached))
        check_with_server(client);
    else
        client_acquire(client);
}

/* The backend may have the client's very settings already, from when its user had more rights. */
static void try_settings(struct client *client, struct backend *backend)
{
    if (!login_cache_may_rely_on(client->process, backend->state.settings_checked_at)) {
        replay_distrust(backend);
        backend->state.settings_checked_at = clock_now_us();
    }
    /* The server's timer has run since the backend's last request, and the next one restarts it. */
    if (idle_session_timeout_of(backend->state.settings, backend->login.idle_session_timeout))
        replay_force(backend);
    lease_begin(client, backend);
}

/* Its startup settings are that backend's defaults. */
static void keep_own_backend(struct client *client, struct backend *backend)
{
    session_start(&client->session, span_of(NULL, 0));
    client->session.pins = PIN_STARTUP;
    lease_begin(client, backend);
}

static void take_own_backend(struct client *client, struct backend *backend)
{
    struct login *login = login_of(client);
    if (login->startup.replication) {
        replication_attach(client, backend);
        let_in(client, backend->parameters, &replication_ops);
    } else if (login->startup.needs_real_login || backend->login.has_login_trigger) {
        keep_own_backend(client, backend);
    } else {
        /* The trigger has been dropped, so the client need not be pinned. */
        login->has_met_trigger = false;
        backend_close(backend, "its database has no login trigger any more");
        admission_begin(client);
    }
}

static bool needs_own_backend(const struct client *client, const struct backend *granted)
{
    return client->waiter.own_parameters || granted->login.has_login_trigger ||
           login_cache_find(client->process->shared, &client->pool->owner.key).has_login_trigger;
}

void admission_on_granted(struct waiter *waiter, struct backend *backend)
{
    struct client *client = client_of_waiter(waiter);
    enum server_auth method = backend->login.method;
    bool is_own_login = backend->login.destination.dialed_at >= login_of(client)->asked_at;
    if (!is_own_login && !is_vouched_for(client)) {
        backend_release_soon(backend);
        check_with_server(client);
    } else if (!server_method_has_earned(client, method)) {
        backend_release_soon(backend);
        server_method_is_met(client, method);
    } else if (backend->opened_for == waiter) {
        take_own_backend(client, backend);
    } else if (needs_own_backend(client, backend)) {
        open_own_backend(client, backend);
    } else if (!defaults_note_backend(&client->session, backend)) {
        backend_release_soon(backend);
        client_acquire(client);
    } else {
        try_settings(client, backend);
    }
}

/*
 * Whether a login may accept what SET has refused: a setting that "cannot be changed now", one of a
 * module that an earlier client has loaded, a tablespace that does not exist, or a text search
 * configuration that is not built in.
 */
static bool login_may_accept(const struct client *client, struct span error)
{
    struct span rest = atom_span(client->session.startup);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (strchr(pair.name, '.') || strcmp(pair.name, "temp_tablespaces") == 0 ||
            strcmp(pair.name, TEXT_SEARCH_SETTING) == 0)
            return true;
    return strcmp(error_field(error, 'C'), "55P02") == 0;
}

static void log_in_for_real(struct client *client, struct backend *instead_of)
{
    login_of(client)->startup.needs_real_login = true;
    open_own_backend(client, instead_of);
}

void admission_on_settings_replayed(struct client *client, struct span error)
{
    if (!error.size) {
        let_in(client, client->backend->parameters, &relay_ops);
    } else if (login_may_accept(client, error)) {
        log_in_for_real(client, lease_end(client->lease));
    } else {
        client->process->shared->login_failures++;
        write_authentication(&client->stream.out, AUTH_OK, span_of(NULL, 0));
        client_fail_with(client, error);
    }
}

void admission_fail(struct client *client, const struct dial_result *result)
{
    struct login *login = login_of(client);
    /* What the server says to one that it has let in is not for a client that has not earned that.
     */
    if ((result->accepted || server_auth_needs_password(result->method)) &&
        !server_method_is_met(client, result->method))
        return;
    client->process->shared->login_failures++;

    if (result->accepted)
        write_authentication(&client->stream.out, AUTH_OK, span_of(NULL, 0));
    if (strcmp(error_field(result->error, 'C'), "3D000") == 0 && !login->is_console &&
        strcmp(login->startup.database, CONSOLE_DATABASE) == 0)
        client_fail(client, "3D000",
                    "%s, and only admin_users and stats_users may use the console of that name",
                    error_field(result->error, 'M'));
    else
        client_fail_with(client, result->error);
}

void admission_on_refused(struct waiter *waiter, struct span error,
                          const struct dial_result *attempt)
{
    struct client *client = client_of_waiter(waiter);
    if (!attempt)
        client_fail_with(client, error);
    else if (attempt->has_login_trigger && !waiter->own_parameters)
        retry_with_own_backend(client);
    else if (attempt->accepted && attempt->outcome == DIAL_REFUSED && !waiter->own_parameters &&
             pairs_find(atom_span(waiter->defaults), TEXT_SEARCH_SETTING))
        log_in_for_real(client, NULL);
    else if (dial_found_server_full(attempt) && !login_of(client)->startup.replication &&
             may_wait_for_room(client))
        login_delay(client, RETRY_WHILE_FULL_US, admission_begin);
    else if (!login_retry_dial(client, attempt, admission_begin))
        admission_fail(client, attempt);
}

void admission_on_closing(struct client *client)
{
    release_check(client);
    login_free(client);
    if (client->lease)
        lease_abandon(client->lease);
    else
        replication_abandon(client);
}
