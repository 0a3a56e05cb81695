#include "backend_pool/obstacle.h"

#include "base/clock.h"

#include <inttypes.h>

/* Every transaction idles for a moment between its statements, and a quick one harms nobody. */
#define NOTABLE_IDLING_US (100 * US_PER_MS)
#define NOTABLE_RUN_US US_PER_S

const char *obstacle_name(enum obstacle_kind kind)
{
    static const char *const names[OBSTACLE_KINDS] = {
        [OBSTACLE_NONE] = "opening",
        [OBSTACLE_POOL_SIZE] = "pool_size",
        [OBSTACLE_USER_CAP] = "max_user_connections",
        [OBSTACLE_DATABASE_CAP] = "max_db_connections",
        [OBSTACLE_DAEMON_CAP] = "max_backend_connections",
        [OBSTACLE_SERVER_FULL] = "server_full",
        [OBSTACLE_LOGIN_FAILS] = "login_fails",
        [OBSTACLE_NO_PRIMARY] = "no_primary",
        [OBSTACLE_PAUSE] = "paused",
        [OBSTACLE_CHILDREN] = "num_init_children",
    };
    return names[kind];
}

static bool counts_against(const struct obstacle *obstacle, const struct backend_record *backend)
{
    uint32_t slot = backend->slot;
    if ((slot != SLOT_HELD && slot != SLOT_EXEMPT) || backend->activity == BACKEND_OPENING)
        return false;
    switch (obstacle->kind) {
    case OBSTACLE_USER_CAP:
    case OBSTACLE_DATABASE_CAP:
    case OBSTACLE_DAEMON_CAP:
        return slot == SLOT_HELD &&
               backend->groups[obstacle->kind - OBSTACLE_USER_CAP] == obstacle->group;
    case OBSTACLE_SERVER_FULL:
        return backend->cluster == obstacle->group;
    case OBSTACLE_CHILDREN:
        return backend->client >= 0;
    default:
        return slot == SLOT_HELD && backend->pool_hash == obstacle->group;
    }
}

static enum holding holding_of(const struct holder *holder)
{
    if (holder->pins)
        return HOLDING_PINNED;
    if (holder->activity == CLIENT_IDLE_IN_TRANSACTION)
        return HOLDING_IDLE_IN_TRANSACTION;
    return holder->activity == CLIENT_IDLE ? HOLDING_IDLE_SESSION : HOLDING_RUNNING;
}

static struct holder holder_of(const struct shared *shared, const struct backend_record *backend,
                               int64_t now)
{
    int32_t index = backend->client;
    if (index < 0)
        return (struct holder){ 0 };
    const struct client_record *client = &shared->clients.records[index];
    return (struct holder){ .id = client->id,
                            .index = index,
                            .server_pid = backend->server_pid,
                            .activity = client->activity,
                            .pins = client->pins,
                            .held_us = now - backend->since,
                            .activity_us = now - client->since };
}

/* Those that the same remedy would free, and the one that has been at it longest. */
struct culprits {
    uint32_t count;
    int64_t longest_us;
    struct holder longest;
};

static void add_culprit(struct culprits *culprits, const struct holder *holder, int64_t us)
{
    if (culprits->count++ == 0 || us > culprits->longest_us) {
        culprits->longest_us = us;
        culprits->longest = *holder;
    }
}

/*
 * A transaction that idles is a mistake, so it comes first. A listener holds its backend by design,
 * and is blamed only if those like it have more backends than the slow statements have.
 */
struct holders obstacle_holders(const struct shared *shared, const struct obstacle *obstacle)
{
    struct holders holders = { 0 };
    struct culprits stalled = { 0 }, slow = { 0 }, keeping = { 0 };
    int64_t now = clock_now_us();
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        if (!counts_against(obstacle, &shared->backends.records[i]))
            continue;
        struct holder holder = holder_of(shared, &shared->backends.records[i], now);
        enum holding holding = holder.id ? holding_of(&holder) : HOLDING_NOBODY;
        holders.count[holding]++;
        holders.total++;
        holders.pins |= holder.pins;
        if (holder.activity == CLIENT_IDLE_IN_TRANSACTION &&
            holder.activity_us >= NOTABLE_IDLING_US)
            add_culprit(&stalled, &holder, holder.activity_us);
        else if (holding == HOLDING_PINNED || holding == HOLDING_IDLE_SESSION)
            add_culprit(&keeping, &holder, holder.held_us);
        else if (holding == HOLDING_RUNNING && holder.held_us >= NOTABLE_RUN_US)
            add_culprit(&slow, &holder, holder.held_us);
    }
    uint32_t working = holders.count[HOLDING_RUNNING] + holders.count[HOLDING_IDLE_IN_TRANSACTION];
    if (stalled.count)
        holders.worst = stalled.longest;
    else
        holders.worst = keeping.count > working ? keeping.longest : slow.longest;
    return holders;
}

void obstacle_describe(const struct obstacle *obstacle, struct buffer *out)
{
    int size = (int)sizeof obstacle->failure;
    switch (obstacle->kind) {
    case OBSTACLE_NONE:
        buffer_append_text(out, "a new backend is slow to open");
        break;
    case OBSTACLE_SERVER_FULL:
        buffer_printf(out,
                      "PostgreSQL has reached its own limit, max_connections or a role's or "
                      "database's (%.*s)",
                      size, obstacle->failure);
        break;
    case OBSTACLE_LOGIN_FAILS:
        buffer_printf(out, "no new backend can be opened (%.*s)", size, obstacle->failure);
        break;
    case OBSTACLE_NO_PRIMARY:
        buffer_append_text(out, "the primary is not known yet");
        break;
    case OBSTACLE_PAUSE:
        buffer_append_text(out, "the database is paused");
        break;
    default:
        buffer_printf(out, "%s (%u) is reached", obstacle_name(obstacle->kind), obstacle->limit);
        break;
    }
}

void holders_describe(const struct holders *holders, struct buffer *out)
{
    static const char *const words[HOLDINGS] = { "running a statement", "idle in a transaction",
                                                 "pinned", "kept by an idle session", "free" };
    const char *separator = "";
    for (int holding = 0; holding < HOLDINGS; holding++) {
        if (!holders->count[holding])
            continue;
        buffer_printf(out, "%s%u %s", separator, holders->count[holding], words[holding]);
        separator = ", ";
        if (holding == HOLDING_PINNED) {
            buffer_append_text(out, " (");
            pins_describe(holders->pins, out);
            buffer_append_byte(out, ')');
        }
    }
}

void holder_describe(const struct holder *holder, struct buffer *out)
{
    bool is_stalled = holder->activity == CLIENT_IDLE_IN_TRANSACTION;
    if (is_stalled)
        buffer_append_text(out, "idle in transaction");
    else if (!holder->pins)
        buffer_append_text(out, holder->activity == CLIENT_IDLE ? "idle" : "running a statement");
    if (holder->pins) {
        buffer_append_text(out, is_stalled ? ", pinned: " : "pinned: ");
        pins_describe(holder->pins, out);
    }
}

void holders_explain(const struct holders *holders, struct buffer *out)
{
    if (holders->total)
        buffer_printf(out, "; of %u backend%s, ", holders->total, holders->total == 1 ? "" : "s");
    holders_describe(holders, out);
    if (!holders->worst.id)
        return;
    buffer_printf(out, "; client %" PRIu64 " (backend pid %d) is ", holders->worst.id,
                  holders->worst.server_pid);
    holder_describe(&holders->worst, out);
}
