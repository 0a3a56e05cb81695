/* clusters.h - the monitor's watches, one for each cluster that the routes lead to. */
#pragma once

#include "ipc/process.h"

/* Zeroed, it watches nothing. */
struct cluster_watches {
    struct cluster_watch *by_id;
};

/* At the start, and after a reload. False if memory ran out; some are then watched as before. */
bool cluster_watches_configure(struct cluster_watches *watches, struct process *monitor);

/* Probes that cluster's nodes without waiting for their period. Cheap to call often. */
void cluster_watches_check_now(const struct cluster_watches *watches, uint64_t id);

void cluster_watches_clear(struct cluster_watches *watches);
