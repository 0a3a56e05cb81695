/*
 * shared.h - what all processes of a daemon share, of every generation that has this layout.
 *
 * A process may die or stop at any instruction, so there are no locks and no totals. Each table
 * holds records that one process owns and writes; whoever needs a total counts, and a dead
 * process is cleared by freeing its records. Readers must expect torn records and text without a
 * terminator. There are no pointers. Change SHARED_VERSION with any change of layout or meaning: an
 * upgrade then starts with a new area, and carries over only what move/saved_shared.c lists.
 */
#pragma once

#include "base/log.h"
#include "config/settings.h"
#include "io/socket_facts.h"
#include "ipc/cache.h"
#include "ipc/keyed_table.h"
#include "ipc/pins.h"
#include "ipc/read_record.h"
#include "ipc/sightings.h"
#include "wire/message.h"

#include <stdatomic.h>
#include <sys/types.h>

enum {
    SHARED_VERSION = 3,
    SHARED_PROCESSES = 1 << 16,
    SHARED_CLIENTS = 1 << 20,
    SHARED_BACKENDS = 1 << 17,
    SHARED_OLD_BACKENDS = 1 << 13,
    SHARED_POOLS = 1 << 16,
    POOL_EPOCHS = 1 << 12,
    RATE_LIMIT_TOKENS = 8,
    REFUSAL_SIZE = 256,
    SHARED_ADDRESSES = 4 * (MAX_NODES + MAX_ROUTE_NODES),
    SHARED_CLUSTERS = 4 * MAX_CLUSTERS,
    SHARED_ROUTES = 4 * MAX_ROUTES,
    SHARED_CATALOG_BYTES = 32 << 20,
};

/* For fields with one writer, where nothing depends on their order. */
#define shared_get(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define shared_set(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)
#define shared_add(field, amount) shared_set(field, shared_get(field) + (amount))

struct process_record {
    _Atomic uint64_t mailbox;         /* its name; see mailbox.h */
    _Atomic uint32_t clients;         /* that count against max_client_conn */
    _Atomic uint64_t statement_bytes; /* that count against max_prepared_bytes */
    _Atomic int64_t configured_at;    /* of a worker that takes reloads; otherwise 0 */
    _Atomic bool is_child;            /* which looks at its mailbox only after a signal */
    struct read_wait read_wait;
};

enum client_activity {
    CLIENT_LOGGING_IN,
    CLIENT_IDLE,
    CLIENT_WAITING, /* for a backend */
    CLIENT_ACTIVE,
    CLIENT_IDLE_IN_TRANSACTION,
};

enum console_kind { CONSOLE_NONE, CONSOLE_DROVER, CONSOLE_PGBOUNCER };
enum replication_kind { REPLICATION_NONE, REPLICATION_LOGICAL, REPLICATION_PHYSICAL };

struct client_record {
    _Atomic uint64_t id;   /* never used twice; 0 while the record is being filled in */
    _Atomic int64_t since; /* of the activity, on the monotonic clock */
    _Atomic uint32_t activity, pins;
    _Atomic int32_t backend;     /* index of its record, or -1 */
    int32_t process, pool;       /* likewise; the console has no pool */
    _Atomic uint32_t statements; /* that it has prepared */
    bool tls, is_console;
    bool is_own_user;    /* an admin without being listed: see login/console_access.h */
    uint8_t console;     /* enum console_kind */
    uint8_t replication; /* enum replication_kind */
    int64_t connected_at;
    struct address address;
    char user[NAME_SIZE], application[NAME_SIZE];
};

enum slot_state {
    SLOT_NONE,
    SLOT_RESERVED, /* in line for a place under a cap */
    SLOT_HELD,
    SLOT_EXEMPT, /* no limit applies: a child's, replication, a server that was left */
};

/* The limits on the backends of several pools together, the narrowest first. */
enum slot_cap { CAP_OF_USER, CAP_OF_DATABASE, CAP_OF_DAEMON, SLOT_CAPS };

enum backend_activity {
    BACKEND_OPENING,
    BACKEND_IDLE,
    BACKEND_LENT,
    BACKEND_CLEANING,
    BACKEND_MOVING, /* to another worker */
    BACKEND_CLOSING,
};

/* A backend's record is also its slot under the limits: see backend_pool/slots.h. */
struct backend_record {
    _Atomic uint32_t slot, activity;
    _Atomic uint64_t pool_hash;
    uint64_t groups[SLOT_CAPS];   /* for each cap, the same in all the backends that it counts */
    _Atomic uint32_t awaited_cap; /* of a reservation */
    _Atomic uint64_t fingerprint; /* of its login, once that is known: see login_cache.h */
    _Atomic int64_t since;
    _Atomic int32_t process, pool, client; /* indexes; no client is -1 */
    _Atomic int64_t evicted_at; /* when anyone asked that it be closed once it is free; or 0 */
    _Atomic uint64_t uses;
    int64_t dialed_at, connected_at;
    uint64_t defaults_hash; /* see struct inspection */
    int32_t server_pid, node;
    uint64_t cluster, address, endpoint_hash; /* of that node, once the backend is open */
    pid_t sender;                             /* while it is moving */
    bool tls;

    /* Only for operators. */
    _Atomic bool is_outdated;    /* after a reload or RECONNECT: it is closed once it is free */
    _Atomic bool is_cancelled;   /* a cancel request for it is on its way to the server */
    _Atomic uint32_t statements; /* that are prepared on it */
    uint64_t id;                 /* from the same series as the clients' */
    struct socket_facts socket;
};

/* Bucket i counts what took at most 2^i * HISTOGRAM_UNIT_US; the last one, all the rest. */
enum { HISTOGRAM_BUCKETS = 20, HISTOGRAM_UNIT_US = 128 };

struct histogram {
    _Atomic uint64_t counts[HISTOGRAM_BUCKETS];
    _Atomic uint64_t total_us;
};

/* What PgBouncer's SHOW STATS counts, in the order of its columns. */
enum traffic {
    TRAFFIC_ASSIGNMENTS,
    TRAFFIC_TRANSACTIONS,
    TRAFFIC_QUERIES,
    TRAFFIC_BYTES_RECEIVED,
    TRAFFIC_BYTES_SENT,
    TRAFFIC_TRANSACTION_US,
    TRAFFIC_QUERY_US,
    TRAFFIC_WAIT_US,
    /* Of named statements, in pools that follow them. */
    TRAFFIC_CLIENT_PARSES,
    TRAFFIC_SERVER_PARSES,
    TRAFFIC_BINDS,
    TRAFFIC_KINDS,
};

/* What keeps a pool from opening one more backend: see backend_pool/obstacle.h. */
enum obstacle_kind {
    OBSTACLE_NONE,
    OBSTACLE_POOL_SIZE,
    OBSTACLE_USER_CAP, /* these three are in the order of enum slot_cap */
    OBSTACLE_DATABASE_CAP,
    OBSTACLE_DAEMON_CAP,
    OBSTACLE_SERVER_FULL,
    OBSTACLE_LOGIN_FAILS,
    OBSTACLE_NO_PRIMARY,
    OBSTACLE_PAUSE,
    OBSTACLE_CHILDREN,
    OBSTACLE_KINDS,
};

struct obstacle {
    uint32_t kind, limit;
    uint64_t group;    /* which backends count against that limit */
    char failure[160]; /* what the server said */
};

/*
 * One process's part in one pool. A free record keeps its name and counters, and the next process
 * to serve that pool carries them on: sum all records with the same hash, owned or not.
 */
struct pool_record {
    _Atomic uint64_t hash; /* 0 while it has no name */
    char user[NAME_SIZE], database[NAME_SIZE];
    /* Where its route leads, and its mode. */
    char dbname[NAME_SIZE];
    _Atomic uint64_t cluster;
    _Atomic uint32_t mode;
    _Atomic uint32_t standby; /* as in its key */
    _Atomic int32_t process;

    /* For the other workers: see backend_pool/peers.h. */
    _Atomic uint32_t waiting, idle, open, opening;
    _Atomic int32_t incoming;
    _Atomic int64_t oldest_wait, last_release;
    _Atomic uint64_t target; /* of its waiters: see route_target() */
    _Atomic uint32_t names_lastval;
    _Atomic uint32_t
        transfers; /* a child in session mode does not, and may be from before an upgrade */

    _Atomic uint64_t logins, backends_opened, backends_moved, wait_timeouts, batched;
    struct obstacle obstacle; /* as of its last maintenance */
    struct histogram waits, transactions;
    _Atomic uint64_t traffic[TRAFFIC_KINDS]; /* but for what the histograms have */
    /* Written by the monitor: see admin/stats_period.h. */
    _Atomic uint64_t older_traffic[TRAFFIC_KINDS], newer_traffic[TRAFFIC_KINDS];
};

/* The last report of the process that looks for the primary. */
struct node_record {
    _Atomic uint32_t status, role;
    _Atomic int64_t changed_at; /* on the wall clock */
    _Atomic int64_t replication_delay;
};

/* The last probe that was made because somebody looked: see admin/node_probes.h. */
struct look_record {
    _Atomic int64_t began_at, ended_at;
    _Atomic uint32_t status, role;
};

/* What has been found behind one host name and port. See cluster/nodes.h. */
struct address_record {
    struct node_record node; /* if it is watched */
    struct look_record look;
    /* On the wall clock: since when attempts to connect succeed, or fail; or 0. */
    _Atomic int64_t reached_since, missed_since;
    _Atomic int64_t full_at;   /* when it last refused a login for want of room */
    _Atomic int64_t fenced_at; /* connections that were begun before then must not be used */
    _Atomic bool is_silent;    /* the last probe went unanswered */
    /* The last primary there, and when it was met; and when a standby was first met after that. */
    _Atomic uint64_t instance, system_id;
    _Atomic uint32_t timeline;
    _Atomic int64_t primary_met_at;
    _Atomic int64_t standby_met_at;
    _Atomic int64_t checked_at; /* see backend_pool/standby_check.h */
    struct read_record reads;
};

/* Of the numbered nodes, or of a route's hosts. See cluster/nodes.h. */
struct cluster_record {
    _Atomic uint64_t primary; /* 0 while there is none */
    _Atomic int64_t primary_changed_at;
    _Atomic uint32_t turn; /* of hosts that take turns */
};

/* What operators have ordered for one name. See cluster/route.h. */
struct route_record {
    _Atomic uint32_t paused, backend_epoch; /* as those of struct shared */
    _Atomic bool disabled;                  /* new clients are refused */
    char name[NAME_SIZE];                   /* for the views */
};

/* Of all the databases whose hash leads here. See catalog/catalog.h. */
struct catalog_record {
    _Atomic int64_t changed_at; /* what was read before then counts no more */
    _Atomic int64_t check_claimed_at, read_claimed_at;
};

struct table_head {
    _Atomic uint32_t used; /* no record at or past this has ever been claimed */
    _Atomic uint32_t hint; /* where to start looking for a free one */
};

/* The owners lie apart from the records, so that a search touches little memory. */
#define SHARED_TABLE(type, capacity)    \
    struct {                            \
        struct table_head head;         \
        _Atomic pid_t owners[capacity]; \
        type records[capacity];         \
    }

struct shared {
    uint8_t secret[32];
    uint64_t hash_seed;
    int64_t started_at; /* on the wall clock */

    _Atomic uint32_t paused;        /* no backend is lent or opened */
    _Atomic uint32_t backend_epoch; /* older backends are closed once they are free */
    _Atomic uint32_t node_epoch;    /* rises whenever open backends must be judged again */
    _Atomic int64_t
        logins_changed_at; /* what the server said of logins before then counts no more */

    _Atomic uint64_t monitor_mailbox; /* of the process that looks for the primary, or 0 */

    /*
     * A client that moves has its cancel key and its backend entered in new records before the old
     * ones are freed, and this rises in between. A walk over a table may pass the new record too
     * soon and the old one too late, so it is repeated if this has changed meanwhile.
     */
    _Atomic uint32_t handovers;

    _Atomic uint64_t last_client_id, login_failures, refusals, cancels;
    _Atomic int64_t refused_at; /* the last time, or 0; and what that client was told */
    char refusal[REFUSAL_SIZE];
    _Atomic int64_t older_traffic_at, newer_traffic_at;
    _Atomic bool has_route_orders; /* some name has a record */
    _Atomic bool suspended;        /* during a pause: clients that have a backend wait too */

    _Atomic int64_t rate_tokens[RATE_LIMIT_TOKENS]; /* see rate_limit.h */
    _Atomic bool server_demands_passwords;          /* of anybody; see login/server_method.h */
    _Atomic int64_t server_refused_at;              /* a login for which it demanded none; or 0 */

    /* While a generation with another area lives: see move/generations.h. */
    _Atomic bool is_superseded; /* that one is newer; the rest is of one that is older */
    _Atomic uint64_t old_monitor_mailbox;
    _Atomic int64_t old_may_grow_until; /* no backend is opened here before that */
    _Atomic uint32_t old_backend_count;
    struct {
        _Atomic uint64_t user, database; /* as in a backend's groups */
    } old_backends[SHARED_OLD_BACKENDS];

    SHARED_TABLE(struct process_record, SHARED_PROCESSES) processes;
    SHARED_TABLE(struct client_record, SHARED_CLIENTS) clients;
    SHARED_TABLE(struct backend_record, SHARED_BACKENDS) backends;
    SHARED_TABLE(struct pool_record, SHARED_POOLS) pools;
    _Atomic uint32_t pool_epochs[POOL_EPOCHS];
    _Atomic int64_t login_checks[POOL_EPOCHS];    /* see login_cache_claim_check() */
    _Atomic uint64_t cancel_keys[SHARED_CLIENTS]; /* beside the clients' records; 0 for none */
    struct socket_facts
        client_sockets[SHARED_CLIENTS]; /* likewise, for PgBouncer's console alone */

    KEYED_TABLE(struct address_record, SHARED_ADDRESSES) addresses;
    KEYED_TABLE(struct cluster_record, SHARED_CLUSTERS) clusters;
    KEYED_TABLE(_Atomic uint32_t, SHARED_CLUSTERS) timelines; /* the highest used: see fence.h */
    KEYED_TABLE(struct route_record, SHARED_ROUTES) routes;

    struct catalog_record catalog_records[POOL_EPOCHS];
    struct cache catalogs; /* where each database's suspects are, in the ring below */
    _Atomic uint64_t catalog_bytes_written;
    uint8_t catalog_bytes[SHARED_CATALOG_BYTES];
    struct sightings sightings;

    /* Apart, because anybody can fill the last two by trying names. */
    struct cache keys;    /* of stored secrets, and learned from clients */
    struct cache logins;  /* what the server demands and accepts */
    struct cache lookups; /* what auth_query has found */
    _Alignas(max_align_t) uint8_t log[LOG_SHARED_SIZE];
};

/* Fills in a fresh, zeroed area. */
bool shared_init(struct shared *shared);

/* Frees all that a dead process owned. */
void shared_forget_process(struct shared *shared, pid_t pid);

/* Claims a free record for `pid`, and returns its index, or -1. The record is as it was left. */
#define table_claim(table, pid) \
    table_claim_in(&(table).head, (table).owners, ARRAY_LENGTH((table).owners), pid)
#define table_release(table, index) table_release_in(&(table).head, (table).owners, index)
#define table_used(table) ((int32_t)atomic_load(&(table).head.used))

int32_t table_claim_in(struct table_head *head, _Atomic pid_t *owners, size_t capacity, pid_t pid);
void table_release_in(struct table_head *head, _Atomic pid_t *owners, int32_t index);

/* Like table_claim(), but prefers a record that this pool had before, then one never used. */
int32_t shared_claim_pool(struct shared *shared, pid_t pid, uint64_t hash, const char *user,
                          const char *database);

/* Changes whenever a record of that pool changes hands, and seldom for another pool's. */
static inline _Atomic uint32_t *shared_pool_epoch(struct shared *shared, uint64_t hash)
{
    return &shared->pool_epochs[(hash >> 32) % POOL_EPOCHS];
}

/* Each clears what others would act on, then frees the record. */
void shared_release_process(struct shared *shared, int32_t index);
void shared_release_client(struct shared *shared, int32_t index);
void shared_release_backend(struct shared *shared, int32_t index);
void shared_release_pool(struct shared *shared, int32_t index);

/* A client has been turned away for want of room, with that message. */
void shared_note_refusal(struct shared *shared, const char *text);

/* Totals over all processes. */
uint64_t shared_count_clients(const struct shared *shared);
uint64_t shared_count_statement_bytes(const struct shared *shared);

static inline void histogram_add(struct histogram *histogram, int64_t us)
{
    uint64_t units = us > 0 ? (uint64_t)(us - 1) / HISTOGRAM_UNIT_US : 0;
    int bucket = units ? 64 - __builtin_clzll(units) : 0;
    shared_add(histogram->counts[bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1], 1);
    shared_add(histogram->total_us, us > 0 ? (uint64_t)us : 0);
}
