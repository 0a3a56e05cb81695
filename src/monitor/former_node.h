/*
 * former_node.h - watches the server that a reload has left, while transactions finish there.
 *
 * The reload may have been made because that server hangs. Its clients would then wait for ever,
 * and in session mode keep their children from everybody else.
 */
#pragma once

#include "monitor/probe.h"

/* Zeroed, it watches nothing. */
struct former_node {
    struct process *process;
    struct config *config; /* which has the node */
    const struct node *node;
    struct probe *probe;
    int64_t left_at;
    int failures; /* in a row */
};

/* Fences the node once it counts as down. Takes the place of any that was watched before. */
void former_node_watch(struct former_node *former, struct process *monitor, struct config *config,
                       const struct node *node);
void former_node_forget(struct former_node *former);
