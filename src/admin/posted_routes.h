/*
 * posted_routes.h - the routes, users and clusters of the settings in force, as the supervisor
 * posts them for the views: see shared_settings.h. They hold no secret.
 */
#pragma once

#include "io/endpoint.h"
#include "ipc/shared.h"

struct posted_node {
    int id, port;
    uint64_t address; /* see node_address() */
    double weight;
    char hostname[HOST_SIZE];
};

struct posted_cluster {
    uint64_t id;
    char name[NAME_SIZE]; /* that of its first route; "" for the numbered nodes */
    size_t first_node, node_count;
    int fixed_primary; /* a node's id, or NO_NODE */
    enum node_choice choice;
    bool is_watched, balances_reads;
};

struct posted_route {
    char name[NAME_SIZE], dbname[NAME_SIZE], user[NAME_SIZE];
    size_t cluster;
    struct pool_overrides overrides;
};

struct posted_user {
    char name[NAME_SIZE];
    struct pool_overrides overrides;
};

struct posted_counts {
    size_t nodes, clusters, routes, users;
};

/* In shared memory, where only what is used takes room. Routes and users are sorted by name. */
struct route_tables {
    struct posted_counts count;
    struct posted_node nodes[MAX_ROUTE_NODES + MAX_NODES];
    struct posted_cluster clusters[MAX_CLUSTERS + 1];
    struct posted_route routes[MAX_ROUTES + 1];
    struct posted_user users[MAX_ROUTES];
};

/* A private copy. All zero is empty. */
struct posted_routes {
    struct posted_counts count;
    struct posted_node *nodes;
    struct posted_cluster *clusters;
    struct posted_route *routes;
    struct posted_user *users;
};

void route_tables_fill(struct route_tables *tables, const struct settings *settings);

/* Replaces what `copy` had. False if memory ran out; free it in either case. */
bool posted_routes_copy(struct posted_routes *copy, const struct route_tables *tables);
void posted_routes_free(struct posted_routes *copy);

/* As settings_find_route() and settings_find_user(). */
const struct posted_route *posted_routes_find(const struct posted_routes *posted, const char *name);
const struct posted_user *posted_routes_find_user(const struct posted_routes *posted,
                                                  const char *name);

/* `own`, with `inherited` in place of whatever is not set. */
struct pool_overrides overrides_over(struct pool_overrides own, struct pool_overrides inherited);
