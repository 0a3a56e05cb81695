#include "proxy/title.h"

/* Until it has logged in, its names are only claims, and are not shown to the whole machine. */
static const char *state_of(const struct client *client)
{
    static const char *const names[] = { [CLIENT_LOGGING_IN] = "logging in",
                                         [CLIENT_IDLE] = "idle",
                                         [CLIENT_WAITING] = "waiting for a backend",
                                         [CLIENT_ACTIVE] = "active",
                                         [CLIENT_IDLE_IN_TRANSACTION] = "idle in transaction" };
    if (!client)
        return "waiting for a client";
    return names[client->ops->state >= CLIENT_STATE_RELAY ? shared_get(client->record->activity)
                                                          : CLIENT_LOGGING_IN];
}

void title_show_child(const struct daemon *daemon)
{
    static const char *shown;
    static uint64_t shown_id;
    static char host[ADDRESS_TEXT_SIZE];
    const struct client *client = daemon->engine ? daemon->engine->relay.clients : NULL;
    const char *state = state_of(client);
    uint64_t id = client && client->ops->state >= CLIENT_STATE_RELAY ? client->session.id : 0;
    if (state == shown && id == shown_id)
        return;
    if (id && id != shown_id)
        address_host(&client->record->address, host);
    shown = state;
    shown_id = id;
    if (id)
        drover_server_set_title(daemon->server, "child %s %s %s %s", client->record->user,
                                client->database, host, state);
    else
        drover_server_set_title(daemon->server, "child %s", state);
}

void title_show_worker(const struct daemon *daemon)
{
    unsigned count = HASH_COUNT(daemon->engine->relay.clients);
    drover_server_set_title(daemon->server, "worker with %u client%s", count,
                            count == 1 ? "" : "s");
}
