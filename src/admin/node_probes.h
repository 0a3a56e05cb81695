/*
 * node_probes.h - probes the nodes while somebody looks, so that what is shown of them is fresh
 * however the health checks are set. The results are in shared memory, so any number of readers in
 * any process share them. They are only for the views: where clients go is the monitor's decision.
 */
#pragma once

#include "ipc/process.h"

struct node_probes;

struct probe_wish {
    int64_t max_age_us;
    bool only_used;   /* of each cluster, only the nodes to which clients go */
    uint64_t cluster; /* the id of the only one; or 0 for all */
};

/* For a status or the metrics. */
#define PROBE_WISH_OF_VIEWS ((struct probe_wish){ .max_age_us = 3 * US_PER_S })

/* NULL if memory ran out. */
struct node_probes *node_probes_new(struct process *process);

/* Calls all who wait. NULL is allowed. */
void node_probes_free(struct node_probes *probes);

/*
 * Calls `done` once those nodes have a result that is no older: perhaps at once, and within about
 * two seconds. If too many wait already, that is at once too.
 */
void node_probes_await(struct node_probes *probes, struct probe_wish wish,
                       void (*done)(void *context, void *subject), void *context, void *subject);
