/*
 * route.h - where a name that clients ask for leads at this moment: its entry in the process's
 * settings, that entry's cluster, and what operators have ordered for the name.
 *
 * It is asked for every transaction, so its answers are kept until a reload or until
 * shared->node_epoch rises. It is a plain value, and may be copied.
 */
#pragma once

#include "cluster/nodes.h"

#define ROUTE_REMOVED_TEXT "a reload has removed this database from droverd, or changed its user"

struct route {
    const struct process *process;
    char name[NAME_SIZE];
    uint8_t standby; /* as in a pool's key. That node then stands for the primary below */
    /* The rest is as of these two. Read it through route_now(). */
    int64_t configured_at;
    uint32_t node_epoch;
    const struct route_entry *entry; /* NULL if the name is not served */
    const struct node *primary;      /* NULL while it is unknown, or if the hosts take turns */
    uint64_t target;
    bool is_paused;
};

void route_init(struct route *route, const struct process *process, const char *name);

/* The slow half of the next. */
void route_update(struct route *route);

static inline const struct route *route_now(struct route *route)
{
    if (route->node_epoch != route->process->shared->node_epoch ||
        route->configured_at != route->process->configured_at)
        route_update(route);
    return route;
}

/* route_target() as of the last look at the route. */
static inline uint64_t route_last_target(const struct route *route)
{
    return route->target + shared_get(route->process->shared->backend_epoch);
}

/* Changes with the server, with how backends log in, and at RECONNECT: older ones are replaced. */
static inline uint64_t route_target(struct route *route)
{
    return route_last_target(route_now(route));
}

/* By a PAUSE of this name, or of all. */
static inline bool route_is_paused(struct route *route)
{
    return route_now(route)->is_paused || shared_get(route->process->shared->paused);
}

/* Whether there is a node on which to open a backend. */
bool route_has_node(struct route *route);

/* Whether another node may become its primary. */
bool route_can_fail_over(struct route *route);

/* Whether it can, and the monitor knows of no primary that is up. */
bool route_lacks_primary(struct route *route);

/*
 * Whether its server is worth waiting for though no other can take over: it has been seen working,
 * so the address is right, and the health checks do not find it hung.
 */
bool route_may_come_back(struct route *route);

/* When the last of its nodes was found not to take connections, by the wall clock; or 0. */
int64_t route_missed_since(struct route *route);

/* A node on which to open a backend, or NULL. Of hosts that take turns, each call gives the one
 * whose turn it is. */
const struct node *route_choose_node(struct route *route);

/* `failed` could not be reached. Returns the next host to try, if the hosts take turns; or NULL. */
const struct node *route_pass_over(struct route *route, const struct node *failed);

/* Whether clients go to a server now that only later settings than this process's name. */
bool route_is_outdated(struct route *route);

/* A connection has failed, so the primary may have changed. */
void route_request_check(struct route *route);

/*
 * What operators have ordered for a name, whether or not it is served. Whoever changes a record
 * calls nodes_announce_change() afterwards.
 */
const struct route_record *route_orders(const struct shared *shared, const char *name);
struct route_record *route_orders_to_change(struct shared *shared, const char *name);
