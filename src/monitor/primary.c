#include "monitor/primary.h"

#include "base/clock.h"
#include "monitor/former_node.h"
#include "monitor/probe.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>

/* While no node is a primary, each is asked this often, whatever its period. */
#define SEARCH_PERIOD US_PER_S
/* The least time between two probes of a node that failing clients ask for. */
#define REQUEST_PAUSE (200 * US_PER_MS)
/* How long the first choice waits for a node that has no limit on its probes. */
#define FIRST_CHOICE_WAIT US_PER_S

/* What is known of a node. It outlives a reload that leaves the address alone. */
struct knowledge {
    enum node_status status;
    enum node_role role; /* a refused probe leaves it as it was */
    bool refused;
    bool is_starting;
    bool is_deposed; /* a primary on a timeline that its cluster has left */
    struct server_facts server;
    int64_t position;
};

struct watched {
    struct primary_watch *watch;
    const struct node *node;
    struct probe *probe;
    struct knowledge known;
    int failures; /* in a row */
    int64_t answered_at;
};

struct primary_watch {
    struct process *process;
    struct event *choice_timer;
    int64_t started_at;
    struct config *config;
    const struct cluster *cluster; /* in that */
    struct watched *nodes;
    size_t count;
    int current;
    struct former_node former;
    bool lacks_primary; /* and that has been logged */
};

static struct watched *find(const struct primary_watch *watch, int id)
{
    for (size_t i = 0; i < watch->count; i++)
        if (watch->nodes[i].node->id == id)
            return &watch->nodes[i];
    return NULL;
}

static bool is_primary(const struct watched *watched)
{
    return watched->known.role == NODE_ROLE_PRIMARY && !watched->known.is_deposed;
}

/* Of several, the one that was promoted last, and then the first. */
static struct watched *best_other_primary(const struct primary_watch *watch)
{
    struct watched *best = NULL;
    for (struct watched *each = watch->nodes; each < watch->nodes + watch->count; each++)
        if (is_primary(each) && each->node->id != watch->current &&
            (!best || each->known.server.timeline > best->known.server.timeline))
            best = each;
    return best;
}

static struct watched *first_with(const struct primary_watch *watch, enum node_status status)
{
    for (size_t i = 0; i < watch->count; i++)
        if (watch->nodes[i].known.status == status)
            return &watch->nodes[i];
    return NULL;
}

/* What was known of the other nodes may be from before a promotion. */
static void judge_timelines(struct primary_watch *watch)
{
    for (struct watched *each = watch->nodes; each < watch->nodes + watch->count; each++) {
        const struct node *node = each->node;
        uint32_t later = fence_later_timeline(watch->process->shared, node, &each->known.server);
        char why[FENCE_EXPLANATION_SIZE];
        if (later && !each->known.is_deposed)
            log_message(LEVEL_ERROR, "node %d (%s:%d) is not used: %s", node->id, node->hostname,
                        node->port,
                        fence_explain_old_primary(node, each->known.server.timeline, later, why));
        each->known.is_deposed = later != 0;
    }
}

/* The fence is up before anybody can learn of the move, from the log or otherwise. */
static void move_to(struct primary_watch *watch, const struct watched *next, const char *why)
{
    const struct watched *old = find(watch, watch->current);
    const struct node *node = next->node;
    if (next == old)
        return;
    watch->current = node->id;
    fence_note_server(watch->process, node, &next->known.server);
    nodes_set_primary(watch->process, watch->cluster, node);
    if (old)
        fence_node(watch->process, old->node);
    log_message(LEVEL_LOG, "clients now go to node %d (%s:%d), %s", node->id, node->hostname,
                node->port, why);
    judge_timelines(watch);
}

static void warn_of_rival(const struct primary_watch *watch)
{
    const struct watched *rival = NULL;
    for (const struct watched *each = watch->nodes; each < watch->nodes + watch->count; each++)
        if (each->known.role == NODE_ROLE_PRIMARY && each->node->id != watch->current)
            rival = each;
    if (rival)
        log_message(LEVEL_ERROR,
                    "two primaries at once (split brain): staying with node %d, but node %d "
                    "(%s:%d) is a primary too. Stop one, or make it a standby",
                    watch->current, rival->node->id, rival->node->hostname, rival->node->port);
}

static void search(struct primary_watch *watch)
{
    if (!watch->lacks_primary)
        log_message(LEVEL_WARNING,
                    "no node answers as a primary; checking %s:%d and the other nodes of its "
                    "cluster each second",
                    watch->cluster->nodes->hostname, watch->cluster->nodes->port);
    watch->lacks_primary = true;
    for (size_t i = 0; i < watch->count; i++)
        if (!watch->nodes[i].known.refused && watch->nodes[i].failures == 0)
            probe_schedule(watch->nodes[i].probe, SEARCH_PERIOD);
    if (watch->current == NO_NODE) {
        const struct watched *up = first_with(watch, NODE_STATUS_UP);
        move_to(watch, up ? up : watch->nodes, "although no node is a primary");
    }
}

/*
 * The first choice cannot be taken back once clients have written, and a slow node may be the one
 * that was promoted last. So it waits as long as a probe may, also for a node that is starting.
 */
static int64_t first_choice_wait(const struct primary_watch *watch)
{
    int64_t longest = 0;
    for (const struct watched *each = watch->nodes; each < watch->nodes + watch->count; each++) {
        const struct node *node = each->node;
        int64_t limit = node->connect_timeout ? node->connect_timeout : node->health_check_timeout;
        if (each->known.is_starting)
            probe_schedule(each->probe, REQUEST_PAUSE);
        if (each->known.status == NODE_STATUS_UNKNOWN || each->known.is_starting)
            longest = MAX(longest, limit ? limit : FIRST_CHOICE_WAIT);
    }
    return longest;
}

/* Safe to call after any change. */
static void choose(struct primary_watch *watch, bool may_wait)
{
    if (watch->cluster->fixed_primary)
        return;
    const struct watched *current = find(watch, watch->current), *next = best_other_primary(watch);
    int64_t wait = next && !current && may_wait ? first_choice_wait(watch) : 0;
    if (current && is_primary(current)) {
        watch->lacks_primary = false;
    } else if (wait) {
        struct timeval delay = timeval_from_us(watch->started_at + wait > clock_now_us()
                                                   ? watch->started_at + wait - clock_now_us()
                                                   : 0);
        evtimer_add(watch->choice_timer, &delay);
    } else if (next) {
        watch->lacks_primary = false;
        move_to(watch, next, "the primary");
        warn_of_rival(watch);
    } else if (!first_with(watch, NODE_STATUS_UNKNOWN)) {
        search(watch);
    }
}

static void on_choice_timer(evutil_socket_t fd, short what, void *watch)
{
    (void)fd, (void)what;
    choose(watch, false);
}

static void learn(struct watched *watched, const struct probe_result *result)
{
    const struct node *node = watched->node;
    struct knowledge was = watched->known, *now = &watched->known;
    *now = (struct knowledge){ .status = NODE_STATUS_UP,
                               .is_starting = result->is_starting,
                               .is_deposed = was.is_deposed,
                               .server = result->found.server,
                               .position = result->found.position };
    if (result->outcome == PROBE_FAILED) {
        now->status = NODE_STATUS_DOWN;
        if (was.status != NODE_STATUS_DOWN)
            log_message(LEVEL_WARNING, "node %d (%s:%d) is down: %s", node->id, node->hostname,
                        node->port, result->reason);
    } else if (result->outcome == PROBE_REFUSED) {
        now->refused = true;
        now->role = was.role;
        now->server = was.server;
        if (!was.refused)
            log_message(LEVEL_ERROR,
                        "cannot ask node %d for its role; check sr_check_user, sr_check_password "
                        "and sr_check_database: %s",
                        node->id, result->reason);
    } else {
        now->role = result->outcome == PROBE_PRIMARY ? NODE_ROLE_PRIMARY : NODE_ROLE_STANDBY;
        if (was.status != NODE_STATUS_UP || was.role != now->role || was.refused)
            log_message(LEVEL_LOG, "node %d (%s:%d) is up, as a %s", node->id, node->hostname,
                        node->port, now->role == NODE_ROLE_PRIMARY ? "primary" : "standby");
    }
}

static void report(const struct watched *watched)
{
    const struct primary_watch *watch = watched->watch;
    const struct watched *current = find(watch, watch->current);
    int64_t delay = -1;
    if (watched->known.position >= 0 && is_primary(watched))
        delay = 0;
    else if (watched->known.position >= 0 && current && is_primary(current) &&
             current->known.position >= 0)
        delay = MAX(current->known.position - watched->known.position, 0);

    struct node_record *record =
        &keyed_claim(watch->process->shared->addresses, node_address(watched->node))->node;
    if (record->status != watched->known.status || record->role != watched->known.role)
        record->changed_at = clock_wall_us();
    record->status = watched->known.status;
    record->role = watched->known.role;
    record->replication_delay = delay;
}

static int64_t period_of(const struct watched *watched)
{
    const struct settings *settings = watched->watch->config->settings;
    int64_t health = watched->node->health_check_period;
    int64_t role = watched->watch->count > 1 ? settings->sr_check_period : 0;
    return health > 0 && role > 0 ? MIN(health, role) : MAX(health, role);
}

/* Clients of a node that is down would wait on it for ever, unless it has said goodbye itself. */
static void tell_fence(const struct watched *watched, const struct probe_result *result)
{
    struct process *process = watched->watch->process;
    fence_note_silence(process->shared, watched->node, result->contact == DIAL_UNANSWERED);
    if (watched->node->id != watched->watch->current)
        return;
    if (result->contact != DIAL_CONTACTED)
        fence_node(process, watched->node);
    else if (!watched->known.is_deposed)
        fence_note_server(process, watched->node, &result->found.server);
}

/*
 * Another node has been promoted, so the current one probably hangs, and will count as down once
 * its probe times out. Until then no login may rest on what that node said earlier: each waits for
 * a check, which follows the move, and is not given a cached backend that is about to be cut.
 */
static void doubt_if_overtaken(const struct primary_watch *watch, const struct server_facts *other)
{
    const struct watched *current = find(watch, watch->current);
    if (current && !watch->cluster->fixed_primary && other->role == NODE_ROLE_PRIMARY &&
        other->system_id == current->known.server.system_id &&
        other->timeline > current->known.server.timeline)
        watch->process->shared->logins_changed_at = clock_now_us();
}

static void on_result(const struct probe_result *result, void *context)
{
    struct watched *watched = context;
    struct primary_watch *watch = watched->watch;
    watched->answered_at = clock_now_us();
    if (result->outcome == PROBE_FAILED && watched->known.status != NODE_STATUS_DOWN &&
        watched->failures < watched->node->health_check_max_retries) {
        watched->failures++;
        probe_schedule(watched->probe, watched->node->health_check_retry_delay);
        return;
    }
    watched->failures = 0;
    if (period_of(watched) > 0)
        probe_schedule(watched->probe, period_of(watched));
    doubt_if_overtaken(watch, &result->found.server);
    learn(watched, result);
    judge_timelines(watch);
    tell_fence(watched, result);

    struct watched *current = find(watch, watch->current);
    if (current == watched && is_primary(watched) && !watch->cluster->fixed_primary)
        warn_of_rival(watch);
    /* A promotion, or a split brain? Only a fresh answer from the current primary can tell. */
    else if (current && current != watched && watched->known.role == NODE_ROLE_PRIMARY &&
             current->failures == 0)
        probe_schedule(current->probe, 0);
    choose(watch, true);
    report(watched);
}

static void free_nodes(struct watched *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        probe_free(nodes[i].probe);
    free(nodes);
}

/* The current node is presumed to be a primary until it says otherwise. */
static struct knowledge knowledge_of(const struct primary_watch *watch, const struct node *node,
                                     bool is_current)
{
    for (const struct watched *old = watch->nodes; old && old < watch->nodes + watch->count; old++)
        if (old->node->port == node->port && strcmp(old->node->hostname, node->hostname) == 0)
            return old->known;
    return (struct knowledge){ .role = is_current ? NODE_ROLE_PRIMARY : NODE_ROLE_UNKNOWN,
                               .position = -1 };
}

/* With several nodes and no flag, the probes decide; until they have, the last choice stands. */
bool primary_watch_configure(struct primary_watch *watch, const struct cluster *cluster)
{
    struct config *config = watch->process->config;
    struct shared *shared = watch->process->shared;
    const struct node *primary = nodes_primary(shared, cluster);
    int current = primary ? primary->id : NO_NODE;
    size_t count = nodes_are_watched(cluster) ? cluster->node_count : 0;
    const struct node *old = watch->cluster ? cluster_node(watch->cluster, watch->current) : NULL;
    nodes_set_primary(watch->process, cluster, primary);
    if (old && (!primary || node_address(old) != node_address(primary)))
        former_node_watch(&watch->former, watch->process, watch->config, old);
    if (!count)
        fence_note_silence(shared, primary, false);
    struct watched *nodes = calloc(count + 1, sizeof *nodes);
    if (!nodes)
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct node *node = &cluster->nodes[i];
        nodes[i] = (struct watched){
            .watch = watch,
            .node = node,
            .known = knowledge_of(watch, node, node->id == current),
            .probe = probe_new(watch->process, node, on_result, &nodes[i]),
        };
        if (!nodes[i].probe) {
            free_nodes(nodes, i);
            return false;
        }
    }
    config_ref(config);
    free_nodes(watch->nodes, watch->count);
    config_unref(watch->config);
    watch->config = config;
    watch->cluster = cluster;
    watch->nodes = nodes;
    watch->count = count;
    watch->current = current;
    judge_timelines(watch);
    primary_watch_check_now(watch);
    return true;
}

struct primary_watch *primary_watch_new(struct process *process, const struct cluster *cluster)
{
    struct primary_watch *watch = calloc(1, sizeof *watch);
    if (!watch)
        return NULL;
    watch->process = process;
    watch->started_at = clock_now_us();
    watch->choice_timer = evtimer_new(process->loop.base, on_choice_timer, watch);
    if (watch->choice_timer && primary_watch_configure(watch, cluster))
        return watch;
    primary_watch_free(watch);
    return NULL;
}

void primary_watch_check_now(struct primary_watch *watch)
{

    int64_t now = clock_now_us();
    /* Retries keep their own pace, or eager clients would use them up at once. */
    for (struct watched *each = watch->nodes; each < watch->nodes + watch->count; each++)
        if (each->failures == 0)
            probe_schedule(each->probe, MAX(each->answered_at + REQUEST_PAUSE - now, 0));
}

void primary_watch_free(struct primary_watch *watch)
{
    if (!watch)
        return;
    former_node_forget(&watch->former);
    free_nodes(watch->nodes, watch->count);
    config_unref(watch->config);
    if (watch->choice_timer)
        event_free(watch->choice_timer);
    free(watch);
}
