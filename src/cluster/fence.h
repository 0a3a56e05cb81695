/*
 * fence.h - keeps writes off a server that is no longer the primary.
 *
 * A deposed primary may be frozen, cut off or running happily, so nothing waits for it to agree.
 * Its address is fenced in shared memory, and every process looks there before it passes on a
 * reply: from that moment no commit on it is acknowledged. And since each promotion raises the
 * timeline, a primary on a lower one than we have used is an old one, at whatever address it turns
 * up.
 */
#pragma once

#include "cluster/nodes.h"

/* What a server has said of itself. What it would not say is 0. */
struct server_facts {
    enum node_role role;
    uint64_t instance;  /* changes with each start of the postmaster */
    uint64_t system_id; /* the same for a primary and its standbys */
    uint32_t timeline;  /* of a primary */
};

/* Where a connection leads. */
struct destination {
    uint64_t address; /* see node_address() */
    uint64_t cluster; /* the id of the one for which it was opened */
    int64_t dialed_at;
    int64_t configured_at; /* when its process got the settings that name that address */
    struct server_facts server;
};

enum fence_verdict {
    FENCE_USABLE,
    /* It was opened under settings that are outdated, and any other of its process would be too. */
    FENCE_OUTDATED,
    FENCE_LEAVE, /* clients go elsewhere now, but a transaction may finish */
    FENCE_CUT,   /* it must be closed at once */
};

/* The verdict changes only with shared->node_epoch. `reason` gets static text. */
enum fence_verdict fence_judge(const struct shared *shared, const struct destination *destination,
                               const char **reason);

/* For the monitor: cuts every connection that has been begun to that node. */
void fence_node(const struct process *monitor, const struct node *node);

/* For the monitor: whether its last probe went unanswered. */
void fence_note_silence(struct shared *shared, const struct node *node, bool is_silent);
bool fence_is_silent(const struct shared *shared, const struct node *node);

/* The higher timeline that its cluster has been on, if the server is an old primary; or else 0.
 * A copy of a cluster has its system identifier, so each list of hosts is judged on its own. */
uint32_t fence_later_timeline(const struct shared *shared, const struct node *node,
                              const struct server_facts *server);

enum { FENCE_EXPLANATION_SIZE = 256 };

/* What to tell the operator then. Returns `text`. */
const char *fence_explain_old_primary(const struct node *node, uint32_t timeline, uint32_t later,
                                      char text[FENCE_EXPLANATION_SIZE]);

/* A connection to the node to which clients go has found that server there. */
void fence_note_server(const struct process *process, const struct node *node,
                       const struct server_facts *server);

/* Whether a connection to a standby may be a mistake. Not so if that server has been promoted. */
bool fence_standby_is_suspect(const struct shared *shared, const struct destination *destination,
                              bool wants_to_write);

/* True for one caller in the whole daemon in each period, who then looks where the address leads.
 */
bool fence_take_turn_to_check(struct shared *shared, uint64_t address, int64_t period);

/*
 * Whether clients would go to a standby although a promotion is likely: it was the primary, as
 * before a switchover, or droverd has started while another node is down. That ends after
 * pool_wait_timeout, so that reads can go on without a primary.
 */
bool fence_awaits_promotion(const struct process *process, const struct node *node);
