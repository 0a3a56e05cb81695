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

/* Replication connections count with the others of their user and database. */
struct pool_view {
    struct pool_names {
        char database[NAME_SIZE], user[NAME_SIZE];
    } name;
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
    enum client_activity activity;
    uint32_t pins;
    bool tls, is_console;
    int64_t age, activity_age;
    const struct pool_view *pool; /* NULL at the console, and early in a login */
    const struct backend_view *backend;
    struct address address;
    char user[NAME_SIZE], application[NAME_SIZE];
};

struct backend_view {
    pid_t pid, server_pid;
    enum backend_activity activity;
    int node;
    bool tls;
    bool is_kept; /* it does not come free with its transaction: a pin, a session or replication */
    int64_t age, activity_age, uses;
    const struct pool_view *pool;
    const struct client_view *client;
    const struct backend_view *sibling; /* the next of its child */
};

struct node_view {
    const struct posted_node *posted;
    enum node_status status;
    enum node_role role; /* as a probe found it */
    bool is_primary;     /* clients go there */
    int64_t changed_at;  /* on the wall clock */
    int64_t delay_bytes; /* or -1 */
};

struct snapshot {
    int64_t taken_at, started_at; /* on the wall clock */
    pid_t supervisor;
    uint32_t generation;
    bool paused, stopping;
    struct posted_settings settings;
    struct node_view nodes[MAX_NODES];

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
void snapshot_free(struct snapshot *snapshot);

/* What the client alone would make of its child. */
enum child_state client_state(const struct client_view *client);
