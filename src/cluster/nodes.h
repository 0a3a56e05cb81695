/* nodes.h - what the whole daemon knows about the PostgreSQL servers, kept in shared memory. */
#pragma once

#include "ipc/process.h"

enum node_status { NODE_STATUS_UNKNOWN, NODE_STATUS_UP, NODE_STATUS_DOWN };
enum node_role { NODE_ROLE_UNKNOWN, NODE_ROLE_PRIMARY, NODE_ROLE_STANDBY };

/* Whether the monitor probes them. With one node and no health check there is nothing to find. */
bool nodes_are_watched(const struct cluster *cluster);

static inline bool nodes_can_fail_over(const struct cluster *cluster)
{
    return cluster->choice == NODE_CHOICE_PRIMARY && !cluster->fixed_primary;
}

/* A hash of its host name and port. What is known of it is keyed_find(shared->addresses, that). */
uint64_t node_address(const struct node *node);

/* A node of any cluster that has that address; or NULL. */
const struct node *nodes_find(const struct settings *settings, uint64_t address);

/*
 * A primary is recorded by its address, since a reload or the other generation of an upgrade may
 * number the nodes otherwise. Its number serves only those to whom the address is unknown.
 * Only the monitor sets it, and only for a cluster whose primary can change. `node` may be NULL.
 */
void nodes_set_primary(const struct process *monitor, const struct cluster *cluster,
                       const struct node *node);

/* These take a cluster's id. The first gives the monitor's number, or NO_NODE. */
int nodes_primary_id(const struct shared *shared, uint64_t cluster);
uint64_t nodes_primary_address(const struct shared *shared, uint64_t cluster);

/* Where that cluster's clients go; NULL while that is unknown. */
const struct node *nodes_primary(const struct shared *shared, const struct cluster *cluster);

/* Makes every process look at its routes, and judge its open backends, again: see fence.h. */
void nodes_announce_change(const struct process *from);

/* After each attempt to connect to that address: gives a node that is not watched its status. */
void nodes_note_attempt(struct shared *shared, uint64_t address, bool reached);

/* A connection has failed: asks the monitor to probe that cluster without waiting for its period.
 */
void nodes_request_check(const struct process *from, const struct cluster *cluster);
