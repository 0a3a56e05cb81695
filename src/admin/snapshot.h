/*
 * snapshot.h - one private copy of all that the daemon's processes publish, joined and summed.
 * Every view is made from it. It takes no lock and asks no process, so it works however busy they
 * are; records may be an instant apart, and a link to one that has changed hands is left out.
 * Names are terminated, and otherwise as the clients sent them.
 */
#pragma once

#include "admin/admin.h"
#include "admin/tally.h"
#include "base/hash.h"
#include "cluster/nodes.h"

struct node_view {
    const struct posted_node *posted;
    const struct cluster_view *cluster;
    enum node_status status;
    enum node_role role; /* as a probe found it */
    bool is_full;        /* it has just refused a login for want of room */
    bool is_used;        /* clients go there */
    bool is_primary;     /* and it is one, as far as is known */
    int64_t changed_at;  /* on the wall clock */
    int64_t delay_bytes; /* or -1 */
    bool is_detached;
    /* The rest only where its cluster balances reads. */
    const char *read_state; /* "primary", or see standby_state_name(); otherwise NULL */
    bool takes_reads;
    int64_t delay_us; /* or -1 */
    int64_t reads, fallbacks[FALLBACKS];
};

struct cluster_view {
    const struct posted_cluster *posted;
    const struct node_view *nodes;
    size_t node_count;
    const struct node_view *chosen; /* NULL if none is yet, or if its hosts take turns */
};

/* An entry of [databases], or a name that `*` serves. */
struct route_view {
    char name[NAME_SIZE];
    const char *dbname; /* on the server */
    const struct posted_route *posted;
    const struct cluster_view *cluster;
    struct pool_overrides settings; /* its own, or else the global ones */
    bool paused, disabled;
    size_t pool_count;
    struct tally tally;
    UT_hash_handle hh;
};

/* Replication connections count with the others of their user and database. */
struct pool_view {
    struct pool_names {
        char database[NAME_SIZE], user[NAME_SIZE];
    } name;
    struct route_view *route; /* NULL once a reload has removed it */
    enum pool_mode mode;
    int64_t size;             /* with children, their number */
    struct obstacle obstacle; /* if it has waiters */
    int64_t obstacle_since;   /* of the oldest waiter of the process that has reported it */
    struct tally tally;
    UT_hash_handle hh;
};

/* A child's state is that of its most pressing client: the greatest of these. */
enum child_state {
    CHILD_STARTING,
    CHILD_FREE,
    CHILD_ACCEPTING,
    CHILD_LOGGING_IN,
    CHILD_IDLE,
    CHILD_IDLE_IN_TRANSACTION,
    CHILD_ACTIVE,
    CHILD_WAITING,
    CHILD_DRAINING,
    CHILD_STATES,
};

struct child_view {
    pid_t pid;
    enum child_state state;
    int64_t generation, started_at, served, wasted_wakeups; /* the time is on the wall clock */
    int64_t clients, backends;
    const struct client_view *client;   /* in session mode */
    const struct backend_view *backend; /* the first of its own */
    UT_hash_handle hh;
};

/* Times are ages, in microseconds. */
struct client_view {
    uint64_t id;
    pid_t pid;
    int32_t index, process; /* of its record, and of its process's */
    enum client_activity activity;
    uint32_t pins, statements;
    enum console_kind console;
    enum replication_kind replication;
    bool tls;
    int64_t age, activity_age;
    const struct pool_view *pool; /* NULL at the console, and early in a login */
    const struct backend_view *backend;
    struct address address;
    char user[NAME_SIZE], application[NAME_SIZE];
};

struct backend_view {
    uint64_t id;
    pid_t pid, server_pid;
    int32_t index; /* of its record */
    uint32_t statements;
    uint64_t address; /* of its node */
    struct socket_facts socket;
    bool is_outdated, is_cancelled;
    enum backend_activity activity;
    int node;
    bool tls;
    bool is_kept; /* it does not come free with its transaction: a pin, a session or replication */
    int64_t age, activity_age, uses;
    const struct pool_view *pool;
    const struct client_view *client;
    const struct backend_view *sibling; /* the next of its child */
};

struct snapshot {
    int64_t taken_at, started_at; /* on the wall clock */
    pid_t supervisor;
    uint32_t generation;
    bool paused, suspended, stopping;
    struct posted_settings settings;
    struct posted_routes posted;
    const struct shared *shared; /* for what is too costly to copy in case it is needed */
    int64_t refusal_age;         /* of the last; or 0 */
    char refusal[REFUSAL_SIZE];
    int64_t stats_span_us; /* see stats_period.h */

    /* The entries come first among the routes, by name. */
    struct route_view *routes;
    struct cluster_view *clusters;
    struct node_view *nodes; /* cluster by cluster */
    size_t route_count, cluster_count, node_count;

    struct tally total;
    int64_t accepts, wasted_wakeups, recycled, crashed, refusals, login_failures, cancels;
    int64_t lobby_waiting, lobby_oldest_wait_us, lobby_queued;
    int64_t children_by_state[CHILD_STATES];

    /* Pools are in the order in which they first appeared. One that never served is left out. */
    struct pool_view *pools;
    struct child_view *children;
    struct client_view *clients;
    struct backend_view *backends;
    size_t pool_count, child_count, client_count, backend_count;
};

/* NULL if memory ran out. */
struct snapshot *snapshot_take(const struct admin *admin);
/* The same with only the settings, routes and nodes, which costs the same under any load. */
struct snapshot *snapshot_take_routes(const struct admin *admin);
void snapshot_free(struct snapshot *snapshot);

static inline bool route_is_wildcard(const struct route_view *route)
{
    return strcmp(route->name, ANY_DATABASE) == 0;
}

/* The node that a backend is on; NULL if a reload has taken that away. */
const struct node_view *backend_node(const struct backend_view *backend);

/* What the client alone would make of its child. */
enum child_state client_state(const struct client_view *client);
