/*
 * watchdog.c - noticing that clients wait while children are idle, and opening the gate again.
 * Deaths and SIGSTOP are reported to the supervisor, and mended at once. This is for what is not:
 * a debugger, a stuck event loop, a wake-up that was lost. A false alarm costs a wasted wake-up.
 */
#include "prefork/watchdog.h"

#include "prefork/client.h"
#include "prefork/gate.h"

#define KICK_BATCH 16

static void evict_holder(struct watchdog *watchdog, drover_server *server, int holder)
{
    /* Even the only idle blocking child, since the lobby sleeps while it counts as idle. */
    if (holder == NOBODY || (setting(server, DROVER_EVENTED) && drover__idle_count(server) < 2))
        return;
    /* An evented child may well be busy with its clients for that long. */
    if (drover__may_complain(&watchdog->stall_logged_us))
        drover__log(server, setting(server, DROVER_EVENTED) ? DROVER_LOG_DEBUG : DROVER_LOG_WARNING,
                    "child %d holds the accept gate but does not accept; passing it on",
                    slot_at(server, holder)->pid);
    drover__gate_evict(server, holder);
    drover__poke(server, holder); /* so that it rejoins when it can */
}

/* Those that can run count as idle again at once. */
static void kick_idle_children(drover_server *server)
{
    server->hub->overlooked = true;
    for (int i = 0, kicked = 0; kicked < KICK_BATCH && i < server->scoreboard->slots_used; i++) {
        if (!drover__idle_has(server, i))
            continue;
        drover__idle_clear(server, i);
        drover__poke(server, i);
        kicked++;
    }
}

static void open_gate(struct watchdog *watchdog, drover_server *server, enum gate_kind kind)
{
    if (kind == GATE_SYSV) {
        if (server->hub->sysv_holder == NOBODY)
            drover__sysv_force_open(server);
        else
            evict_holder(watchdog, server, server->hub->sysv_holder);
    } else if (kind != GATE_POSIX && !setting(server, DROVER_EVENTED)) {
        kick_idle_children(server);
    } else {
        evict_holder(watchdog, server, server->hub->holder);
        drover__turn_repair(server);
    }
}

void drover__watchdog_tick(struct watchdog *watchdog, drover_server *server)
{
    enum gate_kind kind = drover__gate_kind(&server->settings);
    /* Someone may have removed it: ipcrm, or logind when the server's user logs out. */
    if (kind == GATE_SYSV && drover__sysv_create(server) != 0 &&
        drover__may_complain(&watchdog->stall_logged_us))
        drover__log(server, DROVER_LOG_ERROR, "%s", server->error);

    bool any_idle = drover__idle_count(server) > 0;
    if (!any_idle && atomic_exchange(&server->hub->lobby_asleep, false))
        drover__bell_ring(server->lobby_bell);

    uint64_t taken = server->hub->taken;
    bool backlog = any_idle && (drover__client_in_handoff(server, HANDOFF_CHILDREN) ||
                                drover__client_at_listeners(server));
    bool stalled = backlog && watchdog->saw_backlog && taken == watchdog->taken;
    if (stalled)
        open_gate(watchdog, server, kind);
    watchdog->saw_backlog = backlog && !stalled;
    watchdog->taken = taken;
}
