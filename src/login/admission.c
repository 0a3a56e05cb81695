#include "login/admission.h"

#include "backend_pool/login_cache.h"
#include "login/auth.h"
#include "login/auth_query.h"
#include "login/prelogin_job.h"
#include "relay/cancel.h"
#include "relay/replication.h"
#include "relay/request.h"

static const char console_parameters[] = "client_encoding\0UTF8\0"
                                         "DateStyle\0ISO, MDY\0"
                                         "integer_datetimes\0on\0"
                                         "is_superuser\0off\0"
                                         "server_encoding\0UTF8\0"
                                         "server_version\0"
                                         "15.0 (droverd)\0"
                                         "standard_conforming_strings\0on\0"
                                         "TimeZone\0UTC";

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
    write_ready(out, 'I');
}

/* Unless the client keeps it, the backend goes back, and the next such login is spared it. */
static void settle_backend(struct client *client)
{
    struct pool *pool = client->pool;
    struct shared *shared = client->process->shared;
    struct backend *backend = client->backend;
    if (!pool->settings.policy.releases_after_transaction || client->session.pins) {
        lease_keep_after_login(client->lease);
        return;
    }
    if (login_cache_find(shared, &pool->owner.key).method == SERVER_AUTH_UNKNOWN)
        login_cache_note_method(shared, &pool->owner.key, backend->login.method);
    login_cache_note_accepted(shared, &pool->owner.key, route_target(pool->route),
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
    if (client->process->settings->log_connections)
        log_arrival(client);
    client->on_trust = !login_of(client)->proven;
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
    client->database = CONSOLE_DATABASE;
    client->record->is_console = true;
    if (atom_set(&parameters, span_of(console_parameters, sizeof console_parameters)))
        let_in(client, parameters, &console_ops);
    else
        client_fail(client, "53200", "out of memory");
    atom_assign(&parameters, NULL);
}

/*
 * Without a backend, a pool's memory of trust may be of any age. Had the server begun to demand a
 * password since, our secret would answer it for a client that has proved nothing.
 */
static bool is_still_trusted(struct pool *pool)
{
    if (login_cache_find(pool->owner.process->shared, &pool->owner.key).method != SERVER_AUTH_NONE)
        return false;
    struct credentials credentials = pool_credentials(pool);
    return (!credentials.secret && !credentials.password) || peers_totals(&pool->peers).open > 0;
}

static bool admit_from_cache(struct client *client)
{
    struct pool *pool = client->pool;
    struct atom *parameters = NULL;
    if (!pool->settings.policy.releases_after_transaction ||
        login_of(client)->startup.has_switches ||
        !(login_of(client)->proven || is_still_trusted(pool)) ||
        !login_cache_find_accepted(client->process->shared, &pool->owner.key,
                                   route_target(pool->route), client->session.startup, &parameters))
        return false;
    let_in(client, parameters, &relay_ops);
    atom_assign(&parameters, NULL);
    return true;
}

/* Its startup packet goes to the server as it is. `instead_of` may be NULL. */
static void open_own_backend(struct client *client, struct backend *instead_of)
{
    struct login *login = login_of(client);
    login->has_own_backend = true;
    pool_open_own(client->pool, &client->waiter, buffer_span(&login->startup.verbatim), instead_of);
}

void admission_begin(struct client *client)
{
    struct login *login = login_of(client);
    if (login->is_console) {
        admit_to_console(client);
        return;
    }
    /* Only now, so that who cannot prove itself takes no room from those who can. */
    struct pool_key key = login_pool_key(client);
    if (!login->is_in_pool && !client_join_pool(client, &key))
        return;
    login->is_in_pool = true;
    login->has_own_backend = false;
    client->waiter.is_unproven = !login->proven;
    pool_learn_credentials(client->pool,
                           login->was_looked_up && login->has_secret ? &login->secret : NULL,
                           login->password);

    if (!session_start(&client->session, buffer_span(&login->startup.settings)))
        client_fail(client, "53200", "out of memory");
    else if (key.replication && !route_primary(client->pool->route))
        login_delay(client, PRIMARY_POLL_US, admission_begin);
    else if (key.replication)
        open_own_backend(client, NULL);
    else if (!admit_from_cache(client))
        client_acquire(client);
}

void admission_on_granted(struct waiter *waiter, struct backend *backend)
{
    struct client *client = client_of_waiter(waiter);
    struct login *login = login_of(client);
    if (!login->proven && backend->login.method > SERVER_AUTH_NONE) {
        login_cache_note_method(client->process->shared, &backend->owner->key,
                                backend->login.method);
        backend_release_soon(backend);
        auth_meet_method(client, backend->login.method);
    } else if (login->startup.replication) {
        replication_attach(client, backend);
        let_in(client, backend->parameters, &replication_ops);
    } else if (login->has_own_backend) {
        /* Its startup settings are that backend's defaults. */
        session_start(&client->session, span_of(NULL, 0));
        client->session.pins = PIN_STARTUP;
        lease_begin(client, backend);
    } else if (login->startup.has_switches) {
        open_own_backend(client, backend);
    } else {
        lease_begin(client, backend);
    }
}

void admission_on_settings_synced(struct client *client, struct span error)
{
    if (!error.size) {
        let_in(client, client->backend->parameters, &relay_ops);
    } else if (strcmp(error_field(error, 'C'), "55P02") == 0) {
        /* "Cannot be changed now": it may well be allowed in a startup packet. */
        open_own_backend(client, lease_end(client->lease));
    } else {
        client->process->shared->login_failures++;
        write_authentication(&client->stream.out, AUTH_OK, span_of(NULL, 0));
        client_fail_with(client, error);
    }
}

void admission_fail(struct client *client, const struct dial_result *result)
{
    struct login *login = login_of(client);
    /* What the server says after a password is not for a client that has given none. */
    if (!login->proven && result->method > SERVER_AUTH_NONE) {
        auth_meet_method(client, result->method);
        return;
    }
    client->process->shared->login_failures++;
    if (login->was_looked_up && result->outcome != DIAL_UNAVAILABLE)
        auth_query_doubt(client->process->shared, login->startup.user);
    if (result->accepted)
        write_authentication(&client->stream.out, AUTH_OK, span_of(NULL, 0));
    if (strcmp(error_field(result->error, 'C'), "3D000") == 0 && !login->is_console &&
        strcmp(login->startup.database, CONSOLE_DATABASE) == 0)
        client_fail(client, "3D000", "%s, and only admin_users may use the console of that name",
                    error_field(result->error, 'M'));
    else
        client_fail_with(client, result->error);
}

void admission_on_refused(struct waiter *waiter, struct span error,
                          const struct dial_result *attempt)
{
    if (attempt)
        admission_fail(client_of_waiter(waiter), attempt);
    else
        client_fail_with(client_of_waiter(waiter), error);
}

void admission_on_closing(struct client *client)
{
    login_free(client);
    if (client->lease)
        lease_abandon(client->lease);
    else
        replication_abandon(client);
}
