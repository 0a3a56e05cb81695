#include "login/auth.h"

#include "backend_pool/login_cache.h"
#include "base/clock.h"
#include "config/ident.h"
#include "config/passwd.h"
#include "io/offload.h"
#include "login/admission.h"
#include "login/auth_query.h"
#include "login/challenge.h"
#include "login/login.h"
#include "login/server_method.h"

#include <pwd.h>
#include <strings.h>

/* The client hears the same whatever the reason, which goes to the log alone. */
static void fail(struct client *client, const char *reason)
{
    struct login *login = login_of(client);
    const char *user = login->startup.user;
    client->process->shared->login_failures++;
    client_log(client, LEVEL_WARNING, "the login of user \"%s\" failed: %s", user, reason);
    if (!login->config->hba) {
        struct pool_key name = login_pool_key(client);
        login_cache_note_failure(client->process->shared, &name);
    }

    if (login->method == HBA_CERT || login->method == HBA_PEER)
        client_fail(client, "28000", "%s authentication failed for user \"%s\"",
                    login->method == HBA_CERT ? "certificate" : "Peer", user);
    else if (login->method == HBA_TRUST)
        client_fail(client, "28000", "\"trust\" authentication failed for user \"%s\"", user);
    else
        client_fail(client, "28P01", "password authentication failed for user \"%s\"", user);
}

static void succeed(struct client *client)
{
    login_of(client)->proven = true;
    login_of(client)->asked_at = clock_now_us();
    client->entitlement = SERVER_AUTH_SCRAM;
    admission_begin(client);
}

static void on_answered(struct client *client)
{
    if (login_of(client)->failure)
        fail(client, login_of(client)->failure);
    else
        succeed(client);
}

static void follow_rules(struct client *client, const char *host_name);

/* Whatever the method, PgBouncer lets in only users that it knows, unless it ignores the name. */
static const char *check_as_pgbouncer(const struct login *login)
{
    if (login->config->settings->auth_type == AUTH_TYPE_ANY || login->has_secret)
        return NULL;
    if (!login->found_name[0] && !passwd_lists(login->config->passwords, login->startup.user))
        return login->was_looked_up ? "auth_query finds no such user"
                                    : "the user is not in auth_file";
    return login_asks_for_password(login) ? "the user has no password" : NULL;
}

/* For PgBouncer, the name that auth_query returns is the user's. The rules must allow that too. */
static bool takes_found_name(struct client *client)
{
    struct login *login = login_of(client);
    if (!login->config->settings->is_pgbouncer || !login->found_name[0] ||
        strcmp(login->found_name, login->startup.user) == 0)
        return false;
    if (login->is_console) {
        login->failure = "auth_query returns another name, which the console does not take";
        return false;
    }
    name_copy(login->startup.user, login->found_name);
    name_copy(client->record->user, login->found_name);
    return true;
}

static void on_secret_found(struct client *client)
{
    struct login *login = login_of(client);
    if (takes_found_name(client)) {
        follow_rules(client, NULL);
        return;
    }
    const char *objection =
        login->config->settings->is_pgbouncer ? check_as_pgbouncer(login) : NULL;
    if (objection)
        login->failure = objection;
    if (login_asks_for_password(login))
        challenge_begin(client, on_answered);
    else if (objection)
        fail(client, objection);
    else
        succeed(client);
}

/* Even a client that needs no password may need a backend that does. */
static bool needs_lookup(const struct client *client)
{
    const struct login *login = login_of(client);
    const struct settings *settings = login->config->settings;
    if (passwd_lists(login->config->passwords, login->startup.user) ||
        settings->auth_type == AUTH_TYPE_ANY)
        return false;
    return settings->is_pgbouncer || login_asks_for_password(login) ||
           !login_is_judged_apart(client);
}

static void find_secret(struct client *client, enum hba_method method)
{
    struct login *login = login_of(client);
    const struct settings *settings = login->config->settings;
    const struct secret *stored = passwd_find(login->config->passwords, login->startup.user);
    login->method = method;
    login->step = LOGIN_PENDING;
    /* The file wins over what auth_query has said under another name: the pool logs in by it. */
    if (passwd_lists(login->config->passwords, login->startup.user))
        login->has_secret = stored && credentials_copy_secret(&login->secret, stored);
    bool is_renamed = settings->is_pgbouncer && login->was_looked_up;
    if (!is_renamed && needs_lookup(client) && auth_query_is_possible(client))
        auth_query_begin(client, on_secret_found);
    /* A user who could not be looked up for want of a route must not hear of a wrong password. */
    else if (stored || settings->is_pgbouncer || !*settings->auth_user || login_has_route(client))
        on_secret_found(client);
}

void auth_meet_method(struct client *client, enum server_auth method)
{
    client_set_activity(client, CLIENT_LOGGING_IN, clock_now_us());
    if (method == SERVER_AUTH_PASSWORD)
        find_secret(client, HBA_PASSWORD);
    else
        find_secret(client, method == SERVER_AUTH_MD5 ? HBA_MD5 : HBA_SCRAM);
}

/* Without a map, the client must have proved to be the one of the user's own name. */
static bool is_mapped(const struct client *client, const char *map, ident_test *test,
                      const void *context)
{
    const struct login *login = login_of(client);
    return map ? ident_allows(login->config->ident, map, login->startup.user, test, context)
               : test(login->startup.user, context);
}

static bool is_in_certificate(const char *name, const void *context)
{
    const struct client *client = context;
    const struct login *login = login_of(client);
    if (login->config->settings->is_pgbouncer)
        return client->stream.tls && tls_peer_has_name(client->stream.tls, name);
    return login->tls.has_name && strcasecmp(login->tls.name, name) == 0;
}

static const char *check_certificate(const struct client *client, const char *map)
{
    if (is_mapped(client, map, is_in_certificate, client))
        return NULL;
    if (!login_of(client)->tls.has_name)
        return "the method \"cert\" needs a client certificate that ssl_ca_cert has signed";
    return map ? "the rule's user map does not map the certificate's name to that user"
               : "the common name of the certificate is not the user's name";
}

static bool is_same_name(const char *name, const void *other)
{
    return strcmp(name, other) == 0;
}

static const char *check_peer(const struct client *client, const char *map)
{
    struct passwd account, *found = NULL;
    char storage[4096];
    if (client->record->address.any.sa_family != AF_UNIX ||
        getpwuid_r(login_system_user(client), &account, storage, sizeof storage, &found) != 0 ||
        !found)
        return "the client's system user is unknown";
    if (is_mapped(client, map, is_same_name, found->pw_name))
        return NULL;
    return map ? "the rule's user map does not map the client's system user to that user"
               : "the client's system user is not the user that it logs in as";
}

static void reject(struct client *client, enum hba_outcome outcome)
{
    const struct login *login = login_of(client);
    char host[ADDRESS_TEXT_SIZE];
    client->process->shared->login_failures++;
    client_fail(client, "28000", "%s%s %s for host \"%s\", user \"%s\", database \"%s\", %s",
                outcome == HBA_MATCH ? "" : "no ",
                login->config->settings->is_pgbouncer ? "auth_hba_file" : "pool_hba.conf",
                outcome == HBA_MATCH ? "rejects connection" : "entry",
                address_host(&client->record->address, host), login->startup.user,
                login->startup.physical_replication ? "replication" : login->startup.database,
                login->tls.in_use ? "SSL encryption" : "no encryption");
}

struct host_lookup {
    struct address address;
    char name[HBA_HOST_NAME_SIZE];
};

static void look_up_host(void *job)
{
    struct host_lookup *lookup = job;
    hba_look_up_host(&lookup->address.any, lookup->name);
}

static void on_host_found(void *job, void *context)
{
    struct client *client = context;
    login_of(client)->host_lookup = NULL;
    follow_rules(client, ((struct host_lookup *)job)->name);
}

static void find_host_name(struct client *client)
{
    struct host_lookup lookup = { .address = client->record->address };
    login_of(client)->host_lookup = offload_start(&client->process->loop, &lookup, sizeof lookup,
                                                  look_up_host, on_host_found, client);
    if (!login_of(client)->host_lookup)
        client_fail(client, "53000", "too many host names are being looked up for pool_hba.conf");
}

static void follow_rules(struct client *client, const char *host_name)
{
    struct login *login = login_of(client);
    struct hba_client who = { .address = &client->record->address.any,
                              .tls = login->tls.in_use,
                              .physical_replication = login->startup.physical_replication,
                              .user = login->startup.user,
                              .database = login->startup.database,
                              .host_name = host_name };
    struct hba_decision decision = hba_match(login->config->hba, &who);
    const char *failure = NULL;
    login->method = decision.method;
    if (decision.method == HBA_CERT || decision.method == HBA_PEER)
        failure = decision.method == HBA_CERT ? check_certificate(client, decision.map)
                                              : check_peer(client, decision.map);
    if (decision.outcome == HBA_NEED_HOST_NAME)
        find_host_name(client);
    else if (decision.method == HBA_REJECT)
        reject(client, decision.outcome);
    else if (failure)
        fail(client, failure);
    else
        find_secret(client, decision.method);
}

/* What a pgbouncer.ini demands before any rule. If false, the client has been refused. */
static bool may_try(struct client *client)
{
    const struct login *login = login_of(client);
    const struct settings *settings = login->config->settings;
    const char *objection = NULL;
    if (settings->client_tls_sslmode >= SSLMODE_REQUIRE && !login->tls.in_use &&
        client->record->address.any.sa_family != AF_UNIX)
        objection = "SSL required";
    else if (settings->auth_type == AUTH_TYPE_ANY && !login_has_route(client))
        return false;
    else if (settings->auth_type == AUTH_TYPE_ANY && !login_is_judged_apart(client))
        objection = "auth_type = any needs a forced user for this database";
    if (objection) {
        client->process->shared->login_failures++;
        client_fail(client, "28000", "%s", objection);
    }
    return !objection;
}

void auth_begin(struct client *client)
{
    if (!may_try(client))
        return;
    login_of(client)->asked_at = clock_now_us();
    if (login_of(client)->config->hba)
        follow_rules(client, NULL);
    else
        server_method_find(client);
}
