#include "monitor/former_node.h"

#include "base/clock.h"

#define PROBE_PERIOD US_PER_S

static bool is_still_used(const struct former_node *former)
{
    const struct shared *shared = former->process->shared;
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        const struct backend_record *record = &shared->backends.records[i];
        if (record->slot >= SLOT_HELD && record->activity == BACKEND_LENT &&
            record->dialed_at < former->left_at)
            return true;
    }
    return false;
}

static void on_result(const struct probe_result *result, void *context)
{
    struct former_node *former = context;
    const struct node *node = former->node;
    former->failures = result->contact == DIAL_UNANSWERED ? former->failures + 1 : 0;
    if (!is_still_used(former)) {
        former_node_forget(former);
    } else if (former->failures > node->health_check_max_retries) {
        fence_node(former->process, node);
        log_message(LEVEL_WARNING,
                    "the former server (%s:%d) is down, so its connections are closed: %s",
                    node->hostname, node->port, result->reason);
        former_node_forget(former);
    } else {
        probe_schedule(former->probe,
                       former->failures ? node->health_check_retry_delay : PROBE_PERIOD);
    }
}

void former_node_watch(struct former_node *former, struct process *monitor, struct config *config,
                       const struct node *node)
{
    former_node_forget(former);
    *former = (struct former_node){
        .process = monitor, .config = config_ref(config), .node = node, .left_at = clock_now_us()
    };
    if (is_still_used(former) && (former->probe = probe_new(monitor, node, on_result, former)))
        probe_schedule(former->probe, 0);
    else
        former_node_forget(former);
}

void former_node_forget(struct former_node *former)
{
    probe_free(former->probe);
    config_unref(former->config);
    *former = (struct former_node){ 0 };
}
