#include "proxy/title.h"

#define DELAY_US (200 * US_PER_MS)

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

static uint64_t id_of(const struct client *client)
{
    return client && client->ops->state >= CLIENT_STATE_RELAY ? client->session.id : 0;
}

static struct {
    const char *state;
    uint64_t id;
} shown;

static void write_child(const struct daemon *daemon, const struct client *client)
{
    char host[ADDRESS_TEXT_SIZE];
    shown.state = state_of(client);
    shown.id = id_of(client);
    if (shown.id)
        drover_server_set_title(daemon->server, "child %s %s %s %s", client->record->user,
                                client->database, address_host(&client->record->address, host),
                                shown.state);
    else
        drover_server_set_title(daemon->server, "child %s", shown.state);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    const struct daemon *daemon = context;
    unsigned count = HASH_COUNT(daemon->engine->relay.clients);
    loop_drop_event(&daemon->engine->title_timer);
    if (daemon->engine->process.role == PROCESS_CHILD)
        write_child(daemon, daemon->engine->relay.clients);
    else
        drover_server_set_title(daemon->server, "worker with %u client%s", count,
                                count == 1 ? "" : "s");
}

static void write_soon(struct daemon *daemon)
{
    struct engine *engine = daemon->engine;
    if (!engine->title_timer)
        loop_set_timer(&engine->process.loop, &engine->title_timer, DELAY_US, on_timer, daemon);
}

void title_show_child(struct daemon *daemon)
{
    const struct client *client = daemon->engine ? daemon->engine->relay.clients : NULL;
    /* Without a client it runs no loop. */
    if (!client && daemon->engine)
        loop_drop_event(&daemon->engine->title_timer);
    if (state_of(client) == shown.state && id_of(client) == shown.id)
        return;
    if (client)
        write_soon(daemon);
    else
        write_child(daemon, NULL);
}

void title_show_worker(struct daemon *daemon)
{
    write_soon(daemon);
}
