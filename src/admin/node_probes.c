#include "admin/node_probes.h"

#include "base/clock.h"
#include "monitor/probe.h"

#include <sys/param.h>

/* A reader is better told "down" than left waiting for connect_timeout. */
#define PROBE_TIMEOUT_US (2 * US_PER_S)
/* A result is renewed at this age already, so that a page that keeps asking seldom has to wait. */
#define RENEWAL_AGE_US (1500 * US_PER_MS)
#define POLL_US (5 * US_PER_MS)
enum { MAX_PROBES = 64, MAX_READERS = 1024 };

struct look {
    struct node_probes *probes;
    struct probe *probe; /* NULL if this place is free */
    const struct node *node;
    int64_t began_at;
};

struct reader_in_wait {
    struct probe_wish wish;
    int64_t asked_at;
    void (*done)(void *context, void *subject);
    void *context, *subject;
};

struct node_probes {
    struct process *process;
    struct event *timer;
    struct look looks[MAX_PROBES];
    struct reader_in_wait readers[MAX_READERS];
    size_t look_count, reader_count;
};

static void end_look(struct look *look)
{
    probe_free(look->probe);
    look->probe = NULL;
    look->probes->look_count--;
}

/* A server that turns the probe away is there all the same: the probe may just lack a password. */
static void on_result(const struct probe_result *result, void *context)
{
    struct look *look = context;
    const struct process *process = look->probes->process;
    const struct node *node = look->node;
    struct address_record *address = keyed_claim(process->shared->addresses, node_address(node));
    enum node_status status = result->outcome == PROBE_FAILED ? NODE_STATUS_DOWN : NODE_STATUS_UP;
    enum node_role role = result->outcome == PROBE_PRIMARY   ? NODE_ROLE_PRIMARY
                          : result->outcome == PROBE_STANDBY ? NODE_ROLE_STANDBY
                                                             : NODE_ROLE_UNKNOWN;
    if (status == NODE_STATUS_DOWN && address->look.status != NODE_STATUS_DOWN)
        log_message(LEVEL_WARNING, "node %d (%s:%d) does not answer a probe: %s", node->id,
                    node->hostname, node->port, result->reason);
    nodes_note_attempt(process->shared, node_address(node), status == NODE_STATUS_UP);
    address->look.status = status;
    address->look.role = role;
    address->look.ended_at = clock_now_us();
    /* The monitor may not have noticed yet. */
    if (nodes_are_watched(node->cluster) &&
        (status != address->node.status ||
         (role != NODE_ROLE_UNKNOWN && role != address->node.role)))
        nodes_request_check(process, node->cluster);
    end_look(look);
}

static void begin_look(struct node_probes *probes, const struct node *node, int64_t now)
{
    struct look *look = probes->looks;
    while (look->probe)
        look++;
    *look = (struct look){ .probes = probes, .node = node, .began_at = now };
    look->probe = probe_new(probes->process, node, on_result, look);
    if (!look->probe)
        return;
    keyed_claim(probes->process->shared->addresses, node_address(node))->look.began_at = now;
    probes->look_count++;
    probe_spare_backends(look->probe);
    probe_schedule(look->probe, 0);
}

/* Returns whether the reader can do with what there is. */
static bool renew(struct node_probes *probes, const struct reader_in_wait *reader,
                  const struct node *node, int64_t now)
{
    const struct look_record *last =
        &keyed_find(probes->process->shared->addresses, node_address(node))->look;
    int64_t began_at = last->began_at, ended_at = last->ended_at;
    int64_t age = ended_at ? reader->asked_at - ended_at : INT64_MAX;
    /* Its process may have died, so a probe is not counted on for longer than it may take. */
    bool is_under_way = began_at > ended_at && now - began_at <= PROBE_TIMEOUT_US;
    if (age > MIN(reader->wish.max_age_us, RENEWAL_AGE_US) && !is_under_way &&
        probes->look_count < MAX_PROBES)
        begin_look(probes, node, now);
    return age <= reader->wish.max_age_us;
}

static bool is_served(struct node_probes *probes, const struct reader_in_wait *reader, int64_t now)
{
    const struct routes *routes = &probes->process->settings->routes;
    bool is_fresh = true;
    for (size_t i = 0; i < routes->cluster_count; i++) {
        const struct cluster *cluster = routes->clusters[i];
        if (reader->wish.cluster && reader->wish.cluster != cluster->id)
            continue;
        bool only_primary = reader->wish.only_used && cluster->choice == NODE_CHOICE_PRIMARY;
        const struct node *primary =
            only_primary ? nodes_primary(probes->process->shared, cluster) : NULL;
        for (const struct node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
             node++)
            if (!only_primary || node == primary)
                is_fresh &= renew(probes, reader, node, now);
    }
    return is_fresh || now - reader->asked_at > PROBE_TIMEOUT_US + 10 * POLL_US;
}

static bool keep_polling(struct node_probes *probes)
{
    struct timeval delay = timeval_from_us(POLL_US);
    return (!probes->look_count && !probes->reader_count) || evtimer_pending(probes->timer, NULL) ||
           evtimer_add(probes->timer, &delay) == 0;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct node_probes *probes = context;
    int64_t now = clock_now_us();
    for (struct look *look = probes->looks; look < probes->looks + MAX_PROBES; look++)
        if (look->probe && now - look->began_at >= PROBE_TIMEOUT_US)
            on_result(
                &(struct probe_result){ .outcome = PROBE_FAILED, .reason = "it is slow to answer" },
                look);
    size_t kept = 0;
    for (size_t i = 0; i < probes->reader_count; i++) {
        struct reader_in_wait reader = probes->readers[i];
        if (is_served(probes, &reader, now))
            reader.done(reader.context, reader.subject);
        else
            probes->readers[kept++] = reader;
    }
    probes->reader_count = kept;
    keep_polling(probes);
}

void node_probes_await(struct node_probes *probes, struct probe_wish wish,
                       void (*done)(void *context, void *subject), void *context, void *subject)
{
    struct reader_in_wait reader = { wish, clock_now_us(), done, context, subject };
    if (is_served(probes, &reader, reader.asked_at) || probes->reader_count == MAX_READERS)
        done(context, subject);
    else
        probes->readers[probes->reader_count++] = reader;
    keep_polling(probes);
}

struct node_probes *node_probes_new(struct process *process)
{
    struct node_probes *probes = calloc(1, sizeof *probes);
    if (!probes)
        return NULL;
    probes->process = process;
    probes->timer = evtimer_new(process->loop.base, on_timer, probes);
    if (probes->timer)
        return probes;
    free(probes);
    return NULL;
}

void node_probes_free(struct node_probes *probes)
{
    if (!probes)
        return;
    for (size_t i = 0; i < probes->reader_count; i++)
        probes->readers[i].done(probes->readers[i].context, probes->readers[i].subject);
    for (struct look *look = probes->looks; look < probes->looks + MAX_PROBES; look++)
        if (look->probe)
            end_look(look);
    event_free(probes->timer);
    free(probes);
}
