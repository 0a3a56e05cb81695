#include "proxy/lobby.h"

#include "backend_pool/obstacle.h"

#include "login/startup_packet.h"
#include "login/waiting_room.h"
#include "move/arrival.h"

static bool queue_arrival(void *context, void *ticket, int fd, struct span note)
{
    (void)context;
    return drover_client_queue(ticket, fd, note.data, note.size) == 0;
}

static void keep_arrival(void *context, void *ticket)
{
    (void)context;
    drover_client_take(ticket);
}

/* Logins to the console have left the library's count of arrivals. */
static bool is_crowded(void *context)
{
    enum { MANY_CONNECTIONS = 256 };
    return HASH_COUNT(((struct daemon *)context)->engine->relay.clients) > MANY_CONNECTIONS;
}

static int on_start(drover_server *server)
{
    struct daemon *daemon = daemon_of(server);
    struct engine_setup setup = {
        .process = { .base = drover_server_base(server),
                     .role = PROCESS_LOBBY,
                     .host = { .busy_changed = daemon_hold_while_busy, .is_crowded = is_crowded } },
        .lobby = { .queue_arrival = queue_arrival, .keep_arrival = keep_arrival },
    };
    log_set_process_name("lobby");
    daemon_start_engine(daemon, setup);
    return daemon->engine ? 0 : drover_server_fail(server, "could not set up the lobby");
}

static void on_arrival(drover_server *server, drover_client *client)
{
    struct logins *logins = &daemon_of(server)->engine->logins;
    size_t size;
    const void *note = drover_client_note(client, &size);
    int fd = drover_client_fd(client);
    if (!arrival_is_offer(span_of(note, size))) {
        startup_packet_inspect(logins, fd, drover_client_address(client, NULL), client);
        return;
    }
    drover_client_take(client);
    arrival_take(logins, fd); /* a client of the console */
}

static const char *explain(const struct settings *settings, enum drover_refusal reason)
{
    if (reason == DROVER_REFUSED_TIMEOUT)
        return "sorry, too many clients already: no child came free within pool_wait_timeout";
    if (reason == DROVER_REFUSED_STOPPING)
        return "droverd is shutting down";
    if (settings->reserved_connections > 0)
        return "sorry, too many clients already: every child is busy, and with "
               "reserved_connections set no client may wait";
    return "sorry, too many clients already: every child is busy, and the queue has reached "
           "max_waiting_clients";
}

static void on_refusal(drover_server *server, drover_client *client, enum drover_refusal reason)
{
    struct daemon *daemon = daemon_of(server);
    struct buffer text = { 0 };
    buffer_append_text(&text, explain(daemon->config->settings, reason));
    if (reason == DROVER_REFUSED_TIMEOUT) {
        struct holders holders =
            obstacle_holders(daemon->shared, &(struct obstacle){ .kind = OBSTACLE_CHILDREN });
        holders_explain(&holders, &text);
    }
    waiting_room_refuse(daemon->shared, drover_client_fd(client),
                        reason == DROVER_REFUSED_STOPPING ? "57P03" : "53300", buffer_text(&text));
    buffer_free(&text);
}

static void on_dequeue(drover_server *server, drover_client *client, bool passed_on)
{
    size_t size;
    const void *note = drover_client_note(client, &size);
    if (daemon_of(server)->engine)
        waiting_room_leave(&daemon_of(server)->engine->relay, span_of(note, size), passed_on);
}

void lobby_set_hooks(drover_server *server)
{
    drover_server_on_start(server, DROVER_ROLE_LOBBY, on_start);
    drover_server_on_arrival(server, on_arrival);
    drover_server_on_refusal(server, on_refusal);
    drover_server_on_dequeue(server, on_dequeue);
    drover_server_on_reload(server, DROVER_ROLE_LOBBY, daemon_reload_engine);
    drover_server_on_phase(server, DROVER_ROLE_LOBBY, daemon_follow_phase);
    drover_server_on_exit(server, DROVER_ROLE_LOBBY, daemon_free_engine);
}
