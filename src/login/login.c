#include "login/login.h"

#include "backend_pool/login_cache.h"
#include "base/network.h"
#include "login/prelogin_job.h"

#include <sys/param.h>

/* A login that stalls for this long loses its child to those who wait. */
#define SILENCE_WHEN_CROWDED_US (2 * US_PER_S)

#define RETRY_WITHOUT_PRIMARY_US (100 * US_PER_MS)
/* Clients that come this soon after a server's first failure have come with the one that met it. */
#define START_OF_OUTAGE_US (100 * US_PER_MS)

static void *spare_login;

void logins_init(struct logins *logins, struct relay *relay, const struct lobby_host *lobby)
{
    *logins = (struct logins){ .relay = relay, .lobby = *lobby };
    share_init(&logins->share, &relay->process->loop);
    list_init(&logins->jobs_of_known);
    list_init(&logins->jobs_of_strangers);
}

void logins_destroy(struct logins *logins)
{
    share_destroy(&logins->share);
}

bool login_may_go_on(struct client *client)
{
    struct login *login = login_of(client);
    if (client->process->role == PROCESS_CHILD)
        return true;
    bool was_put_off = login->chore.is_due;
    if (share_admit(&login->logins->share, &login->chore))
        return true;
    if (!was_put_off)
        login->put_off_at = clock_now_us();
    return false;
}

/* The wait was no silence of the client's. */
static void go_on(struct chore *chore)
{
    struct login *login = container_of(chore, struct login, chore);
    shared_add(login->client->record->since, clock_now_us() - login->put_off_at);
    stream_go_on(&login->client->stream);
}

static void refuse_for_descriptors(struct client *client, int64_t limit)
{
    client_refuse(client,
                  "sorry, too many clients already: a process of droverd may have only %lld files "
                  "open (raise ulimit -n, or LimitNOFILE for systemd)",
                  (long long)limit);
}

bool login_has_descriptor(struct client *client)
{
    struct logins *logins = login_of(client)->logins;
    struct descriptor_shares shares =
        descriptor_budget_shares(&logins->descriptors, logins->relay->pools);
    if ((int64_t)logins->relay->pooled_count < shares.clients)
        return true;
    refuse_for_descriptors(client, shares.limit);
    return false;
}

/* The newcomer may be a cancel request or an administrator, so it is the oldest login that goes. */
static void make_room_for_arrival(struct logins *logins)
{
    struct relay *relay = logins->relay;
    struct descriptor_shares shares = descriptor_budget_shares(&logins->descriptors, relay->pools);
    if ((int64_t)HASH_COUNT(relay->clients) >= shares.clients + shares.arrivals &&
        !list_empty(&logins->share.chores))
        refuse_for_descriptors(
            container_of(logins->share.chores.next, struct login, chore.link)->client,
            shares.limit);
}

static bool is_proxy(const struct settings *settings, const struct address *address)
{
    for (size_t i = 0; i < settings->proxy_protocol_networks.count; i++)
        if (network_contains(settings->proxy_protocol_networks.items[i], &address->any))
            return true;
    return false;
}

struct client *login_new(struct logins *logins, int fd, const struct sockaddr *address,
                         void *ticket, const struct client_ops *ops)
{
    struct process *process = logins->relay->process;
    struct address peer = address_from(address);
    if (process->role != PROCESS_CHILD)
        make_room_for_arrival(logins);
    struct client *client = client_new(logins->relay, fd, &peer, ops);
    struct login *login = client ? loop_take_spare(&spare_login, sizeof *login) : NULL;
    if (!login) {
        if (ticket)
            logins->lobby.keep_arrival(process->host.context, ticket);
        if (client)
            client_close(client, "out of memory");
        return NULL;
    }
    *login = (struct login){ .logins = logins, .client = client };
    share_join(&logins->share, &login->chore, go_on);
    login->config = config_ref(process->config);
    login->ticket = ticket;
    login->awaits_proxy_header = is_proxy(process->settings, &peer);
    client->context = login;
    client_check_timeouts(client);
    return client;
}

void login_stay(struct client *client)
{
    struct login *login = login_of(client);
    if (login->ticket)
        login->logins->lobby.keep_arrival(client->process->host.context, login->ticket);
    login->ticket = NULL;
}

void login_free(struct client *client)
{
    struct login *login = login_of(client);
    if (!login)
        return;
    login_stay(client);
    share_leave(&login->logins->share, &login->chore);
    offload_abandon(&login->host_lookup);
    prelogin_job_end(client);
    loop_drop_event(&login->delay);
    scram_server_free(&login->scram);
    secret_free(&login->secret);
    credentials_keep_password(&login->password, NULL);
    startup_free(&login->startup);
    config_unref(login->config);
    loop_bury_as_spare(&client->process->loop, login, &spare_login);
    client->context = NULL;
}

const char *login_route_name(const struct client *client)
{
    const struct login *login = login_of(client);
    if (login->is_console)
        return login->config->settings->routes.has_section ? HOME_ROUTE : "postgres";
    return login->route[0] ? login->route : login->startup.database;
}

struct pool_key login_pool_key(const struct client *client)
{
    const struct login *login = login_of(client);
    return pool_key_as_user(login->config->settings, login->startup.user, login_route_name(client),
                            login->startup.replication);
}

struct pool_key login_serving_key(const struct client *client)
{
    const struct login *login = login_of(client);
    return pool_key_for(login->config->settings, login->startup.user, login_route_name(client),
                        login->startup.replication);
}

bool login_has_route(struct client *client)
{
    const char *name = login_route_name(client);
    bool is_listed = settings_find_route(client->process->settings, name);
    if (login_of(client)->is_console ||
        (is_listed && !route_orders(client->process->shared, name)->disabled))
        return true;
    client->process->shared->login_failures++;
    if (is_listed)
        client_fail(client, "55000", "database \"%s\" is disabled", name);
    else
        client_fail(client, "3D000", "no such database: %s", name);
    return false;
}

bool login_is_paused(const struct client *client)
{
    const struct shared *shared = client->process->shared;
    return !login_of(client)->is_console &&
           (shared->paused || route_orders(shared, login_route_name(client))->paused);
}

uid_t login_system_user(const struct client *client)
{
    const struct address *address = &client->record->address;
    const struct tls_facts *tls = &login_of(client)->tls;
    if (address->is_proxied)
        return UNKNOWN_USER;
    if (address->any.sa_family == AF_UNIX)
        return socket_owner_of_peer(client->stream.fd);
    /* With TLS the socket may be in the lobby. */
    struct address own =
        tls->in_use ? tls->own_address : address_of_socket(client->stream.fd, false);
    return socket_owner_of_connection(address, &own);
}

void login_conclude_challenge(struct client *client, bool is_right)
{
    struct login *login = login_of(client);
    login->step = LOGIN_PENDING;
    if (!is_right && !login->failure)
        login->failure = "the password is wrong";
    login->next(client);
}

static void on_delay_over(evutil_socket_t fd, short what, void *client)
{
    (void)fd, (void)what;
    login_of(client)->after_delay(client);
}

void login_delay(struct client *client, int64_t delay, login_step_fn *step)
{
    login_of(client)->after_delay = step;
    if (!loop_set_timer(&client->process->loop, &login_of(client)->delay, delay, on_delay_over,
                        client))
        client_fail(client, "53200", "out of memory");
}

static struct route route_of(const struct client *client)
{
    struct route route;
    route_init(&route, client->process, login_route_name(client));
    return route;
}

static int64_t end_of_wait(const struct client *client)
{
    int64_t began = MAX(client->record->connected_at, login_of(client)->paused_until);
    return client_deadline(client->process->settings->pool_wait_timeout, true, began, 0);
}

/* False, and the client has been refused, if it has waited long enough. */
static bool may_wait_for_primary(struct client *client, const char *outage, int64_t now)
{
    if (now < end_of_wait(client))
        return true;
    if (client->pool)
        shared_add(client->pool->owner.record->wait_timeouts, 1);
    client_fail(client, "53300", "no backend came free within %s: %s",
                settings_name(client->process->settings, "pool_wait_timeout"), outage);
    return false;
}

/*
 * PgBouncer lets a client wait if its pool has never had a server, as at boot, or if it came before
 * the failure was known. It refuses the rest.
 */
static bool waits_as_in_pgbouncer(const struct client *client, struct route *route)
{
    if (client->pool && !login_cache_find(client->process->shared, &client->pool->owner.key).target)
        return true;
    int64_t came_at = clock_wall_us() - (clock_now_us() - client->record->connected_at);
    return came_at < route_missed_since(route) + START_OF_OUTAGE_US;
}

bool login_wait_for_primary(struct client *client, const char *outage, login_step_fn *step)
{
    struct login *login = login_of(client);
    struct route route = route_of(client);
    int64_t now = clock_now_us();
    bool is_pgbouncer = client->process->settings->is_pgbouncer;
    /* Should the only server stay away, its clients get its own error, as they would directly. */
    bool awaits_restart = !is_pgbouncer && route_may_come_back(&route) && now < end_of_wait(client);
    if (login->is_console)
        return false;
    if (awaits_restart || route_can_fail_over(&route))
        login->outage_until = now;
    else if (!is_pgbouncer || !waits_as_in_pgbouncer(client, &route))
        return false;
    if (may_wait_for_primary(client, outage, now)) {
        route_request_check(&route);
        client_set_activity(client, CLIENT_WAITING, client->record->connected_at);
        login_delay(client, RETRY_WITHOUT_PRIMARY_US, step);
    }
    return true;
}

bool login_retry_dial(struct client *client, const struct dial_result *result, login_step_fn *step)
{
    return dial_met_outage(result) &&
           login_wait_for_primary(client, error_field(result->error, 'M'), step);
}

/* An attempt on a server that hangs takes long to fail, and other logins queue behind it. */
static bool is_held_up_by_outage(const struct client *client)
{
    if (login_awaits_client(client) || login_of(client)->is_console)
        return false;
    struct route route = route_of(client);
    return route_lacks_primary(&route);
}

int64_t login_check_timeouts(struct client *client, int64_t now)
{
    const struct process *process = client->process;
    struct login *login = login_of(client);
    int64_t timeout = process->settings->authentication_timeout;

    /* During a pause or a failover logins are meant to wait, and then have their whole time. */
    if (!login_awaits_client(client) && login_is_paused(client)) {
        login->paused_until = now;
    } else if (is_held_up_by_outage(client)) {
        login->outage_until = now;
        if (!may_wait_for_primary(client, "no PostgreSQL server answers as the primary", now))
            return CLIENT_NO_DEADLINE;
    }
    int64_t began =
        MAX(client->record->connected_at, MAX(login->paused_until, login->outage_until));
    int64_t deadline = client_deadline(timeout, true, began, now);
    if (deadline <= now) {
        const char *failure = client->pool && login->proven ? client->pool->last_failure : NULL;
        client_fail(client, "57014", "the login took longer than %s%s%s",
                    settings_name(process->settings, "authentication_timeout"), failure ? ": " : "",
                    failure ? failure : "");
        return CLIENT_NO_DEADLINE;
    }
    /* A pause must be noticed well before the deadline. */
    if (timeout)
        deadline = MIN(deadline, now + timeout / 2);
    if (end_of_wait(client) > now)
        deadline = MIN(deadline, end_of_wait(client));

    bool is_silent = login_awaits_client(client) && !login->chore.is_due;
    int64_t silent_until =
        client_deadline(SILENCE_WHEN_CROWDED_US, is_silent, client->record->since, now);
    if (silent_until > now)
        return MIN(deadline, silent_until);
    if (process_is_crowded(process))
        client_fail(client, "57014", "the login stalled while other clients were waiting");
    return MIN(deadline, now + SILENCE_WHEN_CROWDED_US / 4);
}
