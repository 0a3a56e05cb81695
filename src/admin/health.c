#include "admin/health.h"

#include "base/clock.h"
#include "monitor/probe.h"

#include <stdlib.h>

#define FRESH_FOR_US (500 * US_PER_MS)
/* A load balancer is better told "no" than left waiting for connect_timeout. */
#define HEALTH_TIMEOUT_US (2 * US_PER_S)

struct health {
    struct process *process;
    health_handler *handler;
    void *context;
    struct event *deadline;
    struct probe *probe; /* of the last check */
    uint64_t address;    /* of its node */

    int64_t known_at;
    const char *fault;
};

static void conclude(struct health *health, const char *fault)
{
    event_del(health->deadline);
    health->fault = fault;
    health->known_at = clock_now_us();
    health->handler(health->context, fault);
}

static void drop_probe(struct health *health)
{
    probe_free(health->probe);
    health->probe = NULL;
}

/* A server that turns the probe away is there all the same: the probe may just lack a password. */
static void on_result(const struct probe_result *result, void *context)
{
    struct health *health = context;
    bool reached = result->outcome != PROBE_FAILED;
    nodes_note_attempt(health->process->shared, health->address, reached);
    if (!reached)
        log_message(LEVEL_WARNING, "/health cannot reach the primary: %s", result->reason);
    if (result->outcome == PROBE_STANDBY &&
        !health->process->settings->routes.home.cluster->fixed_primary)
        conclude(health, "no node is a primary");
    else
        conclude(health, reached ? NULL : "PostgreSQL cannot be reached");
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    drop_probe(context);
    on_result(&(struct probe_result){ .outcome = PROBE_FAILED, .reason = "it is slow to answer" },
              context);
}

void health_ask(struct health *health)
{
    struct process *process = health->process;
    if (evtimer_pending(health->deadline, NULL))
        return;
    if (health->known_at && clock_now_us() - health->known_at < FRESH_FOR_US) {
        health->handler(health->context, health->fault);
        return;
    }
    drop_probe(health);
    const struct node *node =
        nodes_primary(process->shared, process->settings->routes.home.cluster);
    health->address = node ? node_address(node) : 0;
    if (node)
        health->probe = probe_new(process, node, on_result, health);
    struct timeval timeout = timeval_from_us(HEALTH_TIMEOUT_US);
    if (health->probe && evtimer_add(health->deadline, &timeout) == 0)
        probe_schedule(health->probe, 0);
    else
        conclude(health, node ? "out of memory" : "the primary is not known yet");
}

void health_forget(struct health *health)
{
    health->known_at = 0;
}

struct health *health_new(struct process *process, health_handler *handler, void *context)
{
    struct health *health = malloc(sizeof *health);
    if (!health)
        return NULL;
    *health = (struct health){
        .process = process,
        .handler = handler,
        .context = context,
        .deadline = evtimer_new(process->loop.base, on_deadline, health),
    };
    if (health->deadline)
        return health;
    free(health);
    return NULL;
}

void health_free(struct health *health)
{
    if (!health)
        return;
    drop_probe(health);
    event_free(health->deadline);
    free(health);
}
