#include "cluster/standbys.h"

#include "base/clock.h"

#include <sys/param.h>

#define HICCUP_US (20 * US_PER_MS)

static bool is_on(const struct pool_overrides *overrides, bool otherwise)
{
    return overrides->load_balance_mode == NOT_SET ? otherwise : overrides->load_balance_mode;
}

bool standbys_are_used(const struct settings *settings, const struct cluster *cluster)
{
    const struct routes *routes = &settings->routes;
    if (!cluster_has_standbys(settings, cluster))
        return false;
    for (size_t i = 0; i < routes->user_count; i++)
        if (is_on(&routes->users[i].overrides, false))
            return true;
    for (size_t i = 0; i < routes->entry_count; i++)
        if (routes->entries[i].cluster == cluster &&
            is_on(&routes->entries[i].overrides, settings->load_balance_mode))
            return true;
    return false;
}

struct read_record *standbys_record(struct shared *shared, uint64_t address)
{
    return &keyed_claim(shared->addresses, address)->reads;
}

bool standby_is_usable(const struct read_record *standby, uint64_t primary)
{
    return standby->follows == primary && standby->state == STANDBY_READY && !standby->is_detached;
}

static bool is_within_bytes(const struct read_record *standby, const struct freshness *needed)
{
    return !needed->delay_bytes || standby->delay_bytes <= needed->delay_bytes;
}

/* The monitor writes the times last, so they are read first. */
bool standby_is_fresh(const struct read_record *standby, const struct freshness *needed)
{
    return standby->known_at > needed->known_at &&
           (!needed->current_at || standby->current_at > needed->current_at) &&
           standby->state == STANDBY_READY && is_within_bytes(standby, needed);
}

bool standby_lags(const struct read_record *standby, const struct freshness *needed,
                  int64_t timeout)
{
    int64_t known_at = standby->known_at;
    /* Then the monitor, or a node, does not even answer. One miss may be a hiccup of the machine.
     */
    if (standby->missed_at >= known_at && needed->known_at - known_at > timeout + HICCUP_US)
        return true;
    if (!is_within_bytes(standby, needed))
        return true;
    return needed->current_at && standby->current_at <= needed->current_at &&
           standby->delay_us > MAX(timeout, needed->delay_us);
}

static void raise_to(_Atomic int64_t *field, int64_t time)
{
    for (int64_t old = *field; old < time && !atomic_compare_exchange_weak(field, &old, time);)
        continue;
}

void standby_ask(const struct process *from, struct read_record *standby, uint64_t address,
                 int64_t now)
{
    raise_to(&standby->wanted_at, now);
    struct ipc_message message = { .kind = IPC_READ_INDEX, .subject = address };
    if (!standby->is_attended && !atomic_exchange(&standby->is_attended, true) &&
        !process_tell_monitor(from, message, span_of(NULL, 0)))
        standby->is_attended = false;
}

void standby_note_miss(struct read_record *standby, const struct freshness *needed)
{
    raise_to(&standby->missed_at, needed->known_at);
}

void standby_set_detached(const struct process *from, uint64_t address, bool is_detached)
{
    standbys_record(from->shared, address)->is_detached = is_detached;
    nodes_announce_change(from);
}

const char *standby_state_name(const struct read_record *standby)
{
    static const char *const names[STANDBY_STATES] = { "unknown", "ready",    "down",
                                                       "paused",  "promoted", "diverged" };
    return standby->is_detached ? "detached" : names[standby->state % STANDBY_STATES];
}

const char *fallback_name(enum fallback reason)
{
    static const char *const names[FALLBACKS] = { "unavailable", "lag",      "timeout",
                                                  "no_backend",  "settings", "snapshot",
                                                  "error",       "conflict", "lost" };
    return names[reason];
}
