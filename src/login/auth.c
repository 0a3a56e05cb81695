#include "login/auth.h"

#include "backend_pool/login_cache.h"
#include "base/clock.h"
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

static void on_secret_found(struct client *client)
{
    if (login_asks_for_password(login_of(client)))
        challenge_begin(client, on_answered);
    else
        succeed(client);
}

/* Even a client that needs no password may need a backend that does. */
static void find_secret(struct client *client, enum hba_method method)
{
    struct login *login = login_of(client);
    const struct secret *stored = passwd_find(login->config->passwords, login->startup.user);
    login->method = method;
    login->step = LOGIN_PENDING;
    if (stored)
        login->has_secret = credentials_copy_secret(&login->secret, stored);
    bool needed = login_asks_for_password(login) || !login->is_console;
    if (!stored && needed && login->config->settings->auth_user[0])
        auth_query_begin(client, on_secret_found);
    else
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

static const char *check_certificate(const struct login *login)
{
    if (!login->tls.has_name)
        return "the method \"cert\" needs a client certificate that ssl_ca_cert has signed";
    return strcasecmp(login->tls.name, login->startup.user) == 0
               ? NULL
               : "the common name of the certificate is not the user's name";
}

static const char *check_peer(const struct client *client)
{

    struct passwd account, *found = NULL;
    char storage[4096];
    if (client->record->address.any.sa_family != AF_UNIX ||
        getpwuid_r(login_system_user(client), &account, storage, sizeof storage, &found) != 0 ||
        !found)
        return "the client's system user is unknown";
    return strcmp(found->pw_name, login_of(client)->startup.user) == 0
               ? NULL
               : "the client's system user has another name";
}

static void reject(struct client *client, enum hba_outcome outcome)
{
    const struct login *login = login_of(client);
    char host[ADDRESS_TEXT_SIZE];
    client->process->shared->login_failures++;
    client_fail(client, "28000", "%s for host \"%s\", user \"%s\", database \"%s\", %s",
                outcome == HBA_MATCH ? "pool_hba.conf rejects connection"
                                     : "no pool_hba.conf entry",
                address_host(&client->record->address, host), login->startup.user,
                login->startup.physical_replication ? "replication" : login->startup.database,
                login->tls.in_use ? "SSL encryption" : "no encryption");
}

struct host_lookup {
    struct address address;
    char name[HBA_HOST_NAME_SIZE];
};

static void follow_rules(struct client *client, const char *host_name);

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
        failure = decision.method == HBA_CERT ? check_certificate(login) : check_peer(client);
    if (decision.outcome == HBA_NEED_HOST_NAME)
        find_host_name(client);
    else if (decision.method == HBA_REJECT)
        reject(client, decision.outcome);
    else if (failure)
        fail(client, failure);
    else
        find_secret(client, decision.method);
}

void auth_begin(struct client *client)
{
    login_of(client)->asked_at = clock_now_us();
    if (login_of(client)->config->hba)
        follow_rules(client, NULL);
    else
        server_method_find(client);
}
