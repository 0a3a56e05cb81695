#include "proxy/engine.h"

#include "backend/linger.h"
#include "backend/tunnel.h"
#include "backend_pool/maintenance.h"
#include "backend_pool/transfer.h"
#include "backend_pool/vacate.h"
#include "io/ring.h"
#include "login/auth_query.h"
#include "login/waiting_room.h"
#include "relay/cancel.h"

#include <errno.h>
#include <unistd.h>

static void kill_client(struct engine *engine, const struct ipc_message *message)
{
    static const char text[] = "terminating connection due to administrator command";
    struct client *client = client_find(&engine->relay, message->index);
    if (!client || client->session.id != message->subject)
        return;
    if (client_is(client, CLIENT_STATE_QUEUED))
        waiting_room_dismiss(client, "57P01", text);
    else
        client_fail(client, "57P01", "%s", text);
}

/* If the client is not here, the requester looks for it again once `ack` is closed. */
static void take_cancel(struct engine *engine, const struct ipc_message *message, int ack)
{
    if (cancel_receive(&engine->relay, message, ack))
        return;
    departures_settle(&engine->departures, message->subject);
    if (ack >= 0)
        close(ack);
}

static void on_message(void *context, const struct ipc_message *message, struct span body, int fd)
{
    struct engine *engine = context;
    struct pool *pool;
    /* For any message, since a mailbox that is full of others has lost the one that says so. */
    pools_follow_nodes(&engine->pools);
    switch (message->kind) {
    case IPC_CANCEL:
        take_cancel(engine, message, fd);
        break;
    case IPC_BACKEND:
        transfer_receive(&engine->pools, message, body, fd);
        break;
    case IPC_STANDBY_NEWS:
        read_balancer_review(&engine->balancer);
        break;
    case IPC_KILL:
        kill_client(engine, message);
        break;
    case IPC_LOOKED_UP:
        auth_query_take_answer(&engine->logins, message);
        break;
    case IPC_VACATE:
        if ((pool = pool_at(&engine->pools, message->index)))
            vacate_pool(pool);
        break;
    case IPC_OFFER:
        if ((pool = pool_at(&engine->pools, message->index)))
            transfer_offer_idle(pool);
        break;
    case IPC_REVIEW_POOL:
        if ((pool = pool_at(&engine->pools, message->index)))
            maintenance_run(pool);
        break;
    default:
        engine_review(engine);
        break;
    }
}

/* Only a worker has enough sockets to write to in one turn. */
static void choose_way_of_writing(struct process *process)
{
    struct loop *loop = &process->loop;
    if (!process->settings->use_io_uring || process->role != PROCESS_WORKER) {
        ring_free(loop->ring);
        loop->ring = NULL;
    } else if (!loop->ring && !(loop->ring = ring_new())) {
        log_message(LEVEL_INFO, "io_uring is not available, so writes are made one by one: %s",
                    strerror(errno));
    }
}

/* Keepalives find a dead peer only while nothing is under way: see io/keepalive.h. */
static void check_peers(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct engine *engine = context;
    for (struct client *client = engine->relay.clients; client; client = client->hh.next) {
        if (!client->backend)
            continue;
        stream_check_peer(&client->stream);
        stream_check_peer(&client->backend->stream);
    }
    tunnel_check_peers(&engine->process);
    int64_t period = engine->process.settings->tcp_keepalives_interval;
    loop_set_timer(&engine->process.loop, &engine->peer_check, period ? period : 60 * US_PER_S,
                   check_peers, engine);
}

/* RELOAD at the console waits for this. A child hears of a reload only between clients. */
static void publish_configuration(const struct process *process)
{
    bool takes_reloads = process->role == PROCESS_WORKER && !process->draining;
    process->record->configured_at = takes_reloads ? process->configured_at : 0;
}

struct engine *engine_new(const struct engine_setup *setup)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        log_message(LEVEL_ERROR, "could not start to serve: out of memory");
        return NULL;
    }
    struct process *process = &engine->process;
    if (!process_init(process, &setup->process, on_message, engine)) {
        process_destroy(process);
        free(engine);
        return NULL;
    }
    pools_init(&engine->pools, process);
    read_balancer_init(&engine->balancer);
    local_commands_init(&engine->commands, &process->loop, setup->responder,
                        setup->responder_context);
    engine->relay = (struct relay){ .process = process,
                                    .pools = &engine->pools,
                                    .interceptor = &engine->commands.interceptor,
                                    .balancer = &engine->balancer.balancer,
                                    .statements.process = process };
    logins_init(&engine->logins, &engine->relay, &setup->lobby);
    departures_init(&engine->departures, &engine->logins);
    choose_way_of_writing(process);
    check_peers(-1, 0, engine);
    maintenance_prewarm(&engine->pools);
    publish_configuration(process);
    return engine;
}

void engine_free(struct engine *engine)
{
    struct relay *relay = &engine->relay;
    engine->process.host = (struct process_host){ .context = engine->process.host.context };
    departures_set_plan(&engine->departures, DEPARTURE_NONE);
    /* First, so that a departing client's backend is not lent to the next. */
    for (struct client *client = relay->clients; client; client = client->hh.next) {
        if (waiter_is_queued(&client->waiter))
            pool_give_up(client->pool, &client->waiter);
        if (client->backend)
            backend_close_on_release(client->backend, "droverd is shutting down");
    }
    while (relay->clients)
        client_fail(relay->clients, "57P01",
                    "terminating connection because droverd is shutting down");
    logins_destroy(&engine->logins);
    local_commands_destroy(&engine->commands);
    pools_destroy(&engine->pools);
    tunnel_close_all(&engine->process);
    linger_close_all(&engine->process);
    loop_drop_event(&engine->peer_check);
    loop_drop_event(&engine->title_timer);
    lease_free_spares(relay);
    fingerprints_free(&relay->fingerprints);
    process_destroy(&engine->process);
    free(engine);
}

/* After SUSPEND, requests may be waiting in the input of clients that have a backend. */
static void follow_suspension(struct engine *engine)
{
    for (struct client *client = engine->relay.clients; client; client = client->hh.next)
        if (client->lease)
            stream_resume(&client->stream);
}

void engine_review(struct engine *engine)
{
    follow_suspension(engine);
    pools_follow_nodes(&engine->pools);
    maintenance_run_all(&engine->pools);
}

static void check_timeouts(const struct engine *engine)
{
    for (struct client *client = engine->relay.clients; client; client = client->hh.next)
        client_check_timeouts_soon(client);
}

void engine_reload(struct engine *engine, struct config *config)
{
    process_set_config(&engine->process, config);
    pools_reload(&engine->pools);
    dial_review_all(&engine->process);
    check_peers(-1, 0, engine);
    choose_way_of_writing(&engine->process);
    maintenance_prewarm(&engine->pools);
    check_timeouts(engine);
    engine_review(engine);
    publish_configuration(&engine->process);
}

void engine_drain(struct engine *engine, enum departure_plan plan, bool expired)
{
    engine->process.draining = true;
    engine->process.expiring = expired;
    publish_configuration(&engine->process);
    tunnel_recall_all(&engine->process);
    departures_set_plan(&engine->departures, plan);
    engine_review(engine);
}
