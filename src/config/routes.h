/*
 * routes.h - the [databases] and [users] sections, as plain values: where each name that clients
 * ask for leads, and which settings differ there. Both kinds of settings file fill this one model.
 * No string is NULL: one that is not set is "".
 */
#pragma once

#include "base/span.h"

enum {
    MAX_ROUTES = 10000,     /* and as many users */
    MAX_CLUSTERS = 1000,    /* different lists of hosts */
    MAX_ROUTE_NODES = 2000, /* in all of those together */
    NUMBERED_CLUSTER_ID = 1,
    NOT_SET = -1,
};

#define ANY_DATABASE "*"
/*
 * A name that no client can ask for, by which the console's users are judged. It leads to the
 * database postgres on the numbered nodes if a route uses them, or else where the file's first
 * route leads.
 */
#define HOME_ROUTE ""

struct settings;
struct node;

/* Which of a cluster's nodes a new backend goes to. */
enum node_choice {
    NODE_CHOICE_PRIMARY, /* the monitor finds it, unless it is fixed */
    /* PgBouncer's load_balance_hosts, which knows no roles: */
    NODE_CHOICE_ROUND_ROBIN,
    NODE_CHOICE_STAY, /* on one host until it fails */
};

/* The numbered nodes, or a route's list of hosts. Routes with the same list share one. */
struct cluster {
    uint64_t id; /* the same in every process and after a reload, and never 0 */
    struct node *nodes;
    size_t node_count;                /* at least one, in the order of their ids */
    const struct node *fixed_primary; /* the only node, or one flagged ALWAYS_PRIMARY; or NULL */
    enum node_choice choice;
    const struct route_entry *forced; /* the first of its routes with a forced user; or NULL */
};

/*
 * What an entry says in place of the global setting, or NOT_SET. A user's value beats a route's.
 * Every field is an int64_t, so that they can be treated alike.
 */
struct pool_overrides {
    int64_t pool_mode;
    int64_t pool_size, min_pool_size, reserve_pool_size, max_pinned_backends;
    /* For all the pools of the route, or of the user, together. 0 means no limit. */
    int64_t max_connections, max_client_connections;
    int64_t backend_life_time, query_timeout, transaction_timeout;
    int64_t client_idle_limit, client_idle_in_transaction_limit;
    int64_t load_balance_mode, read_consistency;
};

struct route_entry {
    const char *name;   /* that clients ask for, or ANY_DATABASE */
    const char *dbname; /* on the server; "" for the name that was asked for */
    struct cluster *cluster;
    const char *user,
        *password; /* a forced user; and its secret, unless the password file has it */
    const char *auth_user, *auth_query, *auth_database;
    const char *connect_query;
    struct span startup; /* pairs, such as TimeZone, that every backend logs in with */
    struct pool_overrides overrides;
};

struct user_entry {
    const char *name;
    struct pool_overrides overrides;
};

struct routes {
    struct route_entry *entries; /* by name, once complete; no two have the same */
    struct user_entry *users;    /* likewise */
    size_t entry_count, user_count;
    bool has_section; /* there is a [databases], even if it is empty */
    /* Those that some entry leads to. The numbered nodes are the first, if they are among them. */
    struct cluster **clusters;
    size_t cluster_count;
    struct route_entry home; /* see HOME_ROUTE */
};

/* An entry that says nothing: it leads to the numbered nodes. */
struct route_entry routes_blank_entry(struct settings *settings, const char *name);
struct pool_overrides routes_no_overrides(void);

/*
 * A cluster of those nodes, of which only `hostname` and `port` are read. The rest is filled in by
 * routes_complete(). NULL if memory ran out.
 */
struct cluster *routes_new_cluster(struct settings *settings, const struct node *nodes,
                                   size_t count, enum node_choice choice);

/*
 * Once all is read: sorts the entries, merges equal clusters, and lets a file without a section
 * serve any database from the numbered nodes.
 */
void routes_complete(struct settings *settings);

/* Whether some pool has a mode, a size or a cap that only evented workers can give it. */
bool routes_need_workers(const struct routes *routes);

/* The entry of that name, or else the one for any database. NULL if the name is not served. */
const struct route_entry *settings_find_route(const struct settings *settings, const char *name);

/* NULL if that user has no entry. */
const struct user_entry *settings_find_user(const struct settings *settings, const char *name);

static inline const char *route_entry_dbname(const struct route_entry *entry, const char *name)
{
    return entry && *entry->dbname ? entry->dbname : name;
}

/* Whether its other nodes are taken for streaming standbys of its primary. */
bool cluster_has_standbys(const struct settings *settings, const struct cluster *cluster);

/* The node with that id, or NULL. */
const struct node *cluster_node(const struct cluster *cluster, int id);
