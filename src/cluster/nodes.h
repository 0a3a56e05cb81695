/* nodes.h - what the whole daemon knows about the PostgreSQL servers, kept in shared memory. */
#pragma once

#include "ipc/process.h"

enum node_status { NODE_STATUS_UNKNOWN, NODE_STATUS_UP, NODE_STATUS_DOWN };
enum node_role { NODE_ROLE_UNKNOWN, NODE_ROLE_PRIMARY, NODE_ROLE_STANDBY };

/* Whether the monitor probes them. With one node and no health check there is nothing to find. */
bool nodes_are_watched(const struct settings *settings);

/*
 * The primary is recorded by its address, since a reload or the other generation of an upgrade may
 * number the nodes otherwise. Its number serves only those to whom the address is unknown.
 * Only the monitor sets it.
 */
void nodes_set_primary(const struct process *monitor, const struct node *node);
int nodes_primary_id(const struct shared *shared); /* as the monitor numbers it; or NO_NODE */

uint64_t nodes_primary_address(const struct shared *shared);

/* A hash of its host name and port. */
uint64_t node_address(const struct node *node);

/* Makes every process judge its open backends again: see fence.h. */
void nodes_announce_change(const struct process *from);

/* Where clients go under these settings; NULL while that is unknown. */
const struct node *nodes_primary(const struct shared *shared, const struct settings *settings);

/* After each attempt to connect to the primary: gives a node that is not watched its status. */
void nodes_note_attempt(struct shared *shared, bool reached);

/* A connection has failed: asks the monitor to probe the nodes without waiting for their period. */
void nodes_request_check(const struct process *from);
