#include "relay/timeouts.h"

#include "relay/lease.h"

#include <sys/param.h>

/* In a transaction, or in the midst of something, and it is the client's turn. */
static bool sits_on_backend(const struct client *client)
{
    const struct backend *backend = client->backend;
    if (!backend || client_is(client, CLIENT_STATE_REPLICATION))
        return false;
    if (stream_is_congested(&client->stream))
        return true;
    if (stream_is_congested(&backend->stream))
        return false;
    return shared_get(client->record->activity) == CLIENT_IDLE_IN_TRANSACTION ||
           backend->pending.in_copy || client->body_left;
}

/* PgBouncer's client_idle_timeout spares a client whose pool_mode lets it keep its backend. */
static bool counts_as_idle(const struct client *client, uint32_t activity)
{
    if (client->process->settings->is_pgbouncer && client->backend)
        return activity == CLIENT_IDLE && client->pool->settings.policy.releases_after_transaction;
    return activity == CLIENT_IDLE || activity == CLIENT_IDLE_IN_TRANSACTION;
}

static void end_for(struct client *client, const char *sqlstate, const char *setting)
{
    client_fail(client, sqlstate, "terminating connection due to %s",
                settings_name(client->process->settings, setting));
}

static int64_t check(struct client *client, int64_t idle_limit, int64_t transaction_limit,
                     int64_t now)
{
    uint32_t activity = shared_get(client->record->activity);
    int64_t changed_at = shared_get(client->record->since),
            since = MAX(changed_at, client->progress_at);
    int64_t idle_until = client_deadline(idle_limit, counts_as_idle(client, activity), since, now);
    int64_t sitting_until = client_deadline(transaction_limit, sits_on_backend(client), since, now);

    bool is_alone = activity == CLIENT_IDLE && !client->backend;
    int64_t session_until =
        client_deadline(client_idle_session_timeout(client), is_alone, since, now);

    /* Requests with no Sync or Flush after them look busy until their answers have been drawn. */
    if (client->lease && !client->body_left)
        backend_flush(client->backend);

    if (sitting_until <= now)
        end_for(client, "25P03", "client_idle_in_transaction_limit");
    else if (idle_until <= now)
        end_for(client, "57000", "client_idle_limit");
    else if (session_until <= now)
        client_fail(client, "57P05", "terminating connection due to idle-session timeout");
    return MIN(MIN(idle_until, sitting_until), session_until);
}

/* The time that it has waited for its backend does not count. */
static int64_t check_work(struct client *client, int64_t now)
{
    const struct pool_settings *settings = &client->pool->settings;
    struct backend *backend = client->backend;
    bool is_working = backend && !client_is(client, CLIENT_STATE_REPLICATION);
    bool runs = is_working && shared_get(client->record->activity) == CLIENT_ACTIVE;
    int64_t began = client->lease ? client->lease->run.started_at : 0;
    int64_t query_until =
        client_deadline(settings->query_timeout, runs,
                        runs ? MAX(shared_get(client->record->since), backend->ready_at) : 0, now);
    int64_t transaction_until =
        client_deadline(settings->transaction_timeout, is_working && began,
                        is_working ? MAX(began, shared_get(backend->record->since)) : 0, now);
    if (MIN(query_until, transaction_until) > now)
        return MIN(query_until, transaction_until);

    if (runs && client->lease)
        backend_cancel(backend, -1);
    if (query_until <= now)
        end_for(client, "57014", "query_timeout");
    else
        end_for(client, "25P04", "transaction_timeout");
    return CLIENT_NO_DEADLINE;
}

/* It is about the client alone, so under a forced user the entry of its own user still counts. */
static int64_t idle_limit_of(const struct client *client)
{
    const struct user_entry *own =
        client->pool->owner.key.is_forced
            ? settings_find_user(client->process->settings, client->record->user)
            : NULL;
    return own && own->overrides.client_idle_limit != NOT_SET
               ? own->overrides.client_idle_limit
               : client->pool->settings.idle_client_timeout;
}

int64_t timeouts_check_pooled(struct client *client, int64_t now)
{
    const struct pool_settings *settings = &client->pool->settings;
    int64_t work_until = check_work(client, now);
    if (client_is(client, CLIENT_STATE_CLOSED))
        return CLIENT_NO_DEADLINE;
    int64_t idle_until =
        check(client, idle_limit_of(client), settings->idle_transaction_timeout, now);
    return MIN(work_until, idle_until);
}

int64_t timeouts_check_console(struct client *client, int64_t now)
{
    return check(client, client->process->settings->client_idle_limit, 0, now);
}
