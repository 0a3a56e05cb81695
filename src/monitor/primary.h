/*
 * primary.h - finds out which node of one cluster is the primary, by probing each, and tells the
 * whole daemon. It promotes nothing, and never moves away from a primary that still answers as one.
 * It fences the node that it leaves, and one that is down: see cluster/fence.h. It runs in the
 * monitor, which starts only once an upgrade has succeeded.
 */
#pragma once

#include "ipc/process.h"

struct primary_watch;

/* NULL if memory ran out. */
struct primary_watch *primary_watch_new(struct process *process, const struct cluster *cluster);

/* After a reload, with the new settings' cluster of the same id. False if memory ran out; the nodes
 * are then probed as before. */
bool primary_watch_configure(struct primary_watch *watch, const struct cluster *cluster);

/* Probes every node without waiting for its period. Cheap to call often. */
void primary_watch_check_now(struct primary_watch *watch);

/* NULL is allowed. */
void primary_watch_free(struct primary_watch *watch);
