/*
 * watchdog.c - noticing a process that hangs, and clients that wait while children are idle.
 * Deaths and SIGSTOP are reported to the supervisor, and mended at once. This is for what is not:
 * a debugger, a stuck event loop, a wake-up that was lost. A false alarm at the gate costs a wasted
 * wake-up.
 */
#include "prefork/watchdog.h"

#include <inttypes.h>

#include "prefork/children.h"
#include "prefork/client.h"
#include "prefork/gate.h"

#define KICK_BATCH 16
#define PINGS_PER_TIMEOUT 4
#define SUPERVISOR_STALL_US (300 * US_PER_MS)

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

void drover__watchdog_check_gate(struct watchdog *watchdog, drover_server *server)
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

static void kill_hung(drover_server *server, const struct slot *slot, int64_t silent_us)
{
    kill(slot->pid, SIGKILL);
    count_one(server, DROVER_TOTAL_TIMED_OUT);
    drover__log(server, DROVER_LOG_WARNING,
                "%s %d has hung for %" PRId64 " ms, and client_timeout is %" PRId64
                " ms; killing it",
                slot->role == DROVER_ROLE_LOBBY ? "lobby" : "child", slot->pid,
                silent_us / US_PER_MS, setting(server, DROVER_CLIENT_TIMEOUT));
}

/*
 * A blocking child notes when it enters a hook. An evented process cannot, since libevent calls the
 * application: so the supervisor notes the time and pokes it, and its loop clears the note.
 */
void drover__watchdog_check_heartbeats(struct watchdog *watchdog, drover_server *server)
{
    int64_t timeout_us = setting_us(server, DROVER_CLIENT_TIMEOUT), now_us = clock_now_us();
    /* If the whole machine stood still, the children get until the next look to show that they
     * live. */
    bool stalled = watchdog->looked_us && now_us - watchdog->looked_us > SUPERVISOR_STALL_US;
    watchdog->looked_us = stalled ? 0 : now_us;
    if (!timeout_us || stalled)
        return;
    bool ping = now_us - watchdog->pinged_us >= timeout_us / PINGS_PER_TIMEOUT;
    if (ping)
        watchdog->pinged_us = now_us;
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        struct slot *slot = slot_at(server, i);
        if (!is_own_process(server, i) || slot->role == DROVER_ROLE_HELPER)
            continue;
        int64_t since_us = slot->heartbeat_us;
        if (since_us == 0 && ping && (slot->evented || slot->role == DROVER_ROLE_LOBBY)) {
            slot->heartbeat_us = now_us;
            drover__poke(server, i);
        } else if (since_us > 0 && now_us - since_us >= timeout_us &&
                   atomic_compare_exchange_strong(&slot->heartbeat_us, &since_us,
                                                  HEARTBEAT_MISSED)) {
            kill_hung(server, slot, now_us - since_us);
        }
    }
}
