/*
 * pool.h - one process's backends and waiters for one user on one route.
 *
 * A backend that comes free goes straight to the oldest waiter. Everything slower, such as opening,
 * closing and timeouts, is decided in maintenance.c. A pool knows nothing of clients: a waiter is
 * only ever granted a backend or refused.
 */
#pragma once

#include "backend/backend.h"
#include "backend_pool/peers.h"
#include "backend_pool/slots.h"
#include "backend_pool/standby_check.h"
#include "base/backoff.h"
#include "catalog/catalog.h"
#include "cluster/route.h"

struct waiter;

/* Before either call it has left the queue. */
struct waiter_ops {
    /* The backend is at rest, and is the waiter's to borrow, release or close. */
    void (*granted)(struct waiter *waiter, struct backend *backend);
    /* `error` has an error's fields. `attempt` is the login that failed; NULL if it waited in vain.
     */
    void (*refused)(struct waiter *waiter, struct span error, const struct dial_result *attempt);
};

struct waiter {
    struct fair_waiter place;
    const struct waiter_ops *ops;
    const struct atom *settings; /* a backend that has these is preferred */
    struct atom *defaults;       /* its backend must have been opened with just these options */
    struct atom *least_defaults; /* or with these: see pool_waives_precaution() */
    /* The startup parameters (pairs) of one that needs a backend of its own; or NULL. */
    const struct buffer *own_parameters;
    struct backend *own_backend; /* being opened for it, which has left the queue */
    bool fails_fast;  /* it is refused when the server is down, and does not wait for its return */
    bool is_unproven; /* it has given no password yet, so the pool may well lack one */
    bool was_refused_defaults; /* the server has refused a login with them, at any time */
};

/* All the pools of a process. */
struct pools {
    struct process *process;

    uint32_t node_epoch; /* as of which their backends have been judged */
    struct pool *by_key, *by_index;
    struct slot_queue slots;
    struct channel *channels; /* see transfer.c */
    struct event *channels_timer;
};

/* For this long, backends with other defaults may go to waiters behind the oldest. */
#define PASSING_OVER_US (50 * US_PER_MS)

struct pool {
    struct backend_owner owner; /* has its key, its route, its shared record and its backends */
    struct pools *pools;

    struct pool_settings settings;
    uint64_t hash; /* of the key; the same in every process */
    struct fair_queue queue;
    struct peers peers;
    struct slot_claim claim;
    size_t client_count;
    struct catalog catalog;
    uint32_t draws_watched;          /* see session/sequences.h */
    int64_t set_config_called_at;    /* see forecast_may_defer_calls() */
    struct event *dealing;           /* see defer_to_turn_end() */
    uint32_t conflict_score;         /* see pool_count_conflicts() */
    struct passing_over {            /* see choose_waiter() */
        const struct atom *defaults; /* of the oldest waiter; only ever compared */
        uint64_t ticket;
        int64_t since;
    } passing_over;

    /* What clients have brought, for users who are not in pool_passwd or have no password there. */
    struct secret looked_up;
    char *password;

    int64_t idle_session_timeout; /* the default of its clients, as of the last one's login */

    /* How the last attempts to open a backend went. */
    struct backoff backoff;
    bool was_refused;       /* the last failure was not for want of a server */
    bool found_server_full; /* it was for want of room there */
    char *last_failure;
    int64_t shunned_until; /* of a standby's pool: no read tries it before then, */
    uint8_t shunned_for;   /* for this enum fallback */

    /* For maintenance.c. */
    struct growth growth;
    struct event *timer;
    int64_t maintain_at; /* 0 if the timer is not set */
    int64_t paused_until;
    int64_t reserve_until; /* the reserve pool is in use */
    size_t newcomers;      /* waiters who found the queue full, since the last maintenance */
    bool keeps_warm;       /* min_size applies: the server has not refused our login */
    bool lacks_slot;
    bool is_beyond_size; /* or may soon be, for pins or from its reserve */
    struct standby_check standby_check;

    int64_t expecting_since; /* for transfer.c: a backend from another worker */
    UT_hash_handle hh, index_hh;
};

static inline struct pool *pool_of(const struct backend *backend)
{
    return container_of(backend->owner, struct pool, owner);
}

/* Whether its backends and limits are shared with other processes: see enum process_role. */
static inline bool pool_is_shared(const struct pool *pool)
{
    return pool->owner.process->role == PROCESS_WORKER;
}

static inline uint64_t pool_target(struct pool *pool)
{
    return route_target(&pool->owner.route);
}

static inline bool pool_is_paused(struct pool *pool)
{
    return route_is_paused(&pool->owner.route);
}

/* If not, whoever needs a backend of it is disconnected. */
static inline bool pool_is_served(struct pool *pool)
{
    return pool_key_is_served(&pool->owner.key, route_now(&pool->owner.route)->entry);
}

/* What a pool does with news of its backends. */
extern const struct backend_owner_ops pool_owner_ops;

void pools_init(struct pools *pools, struct process *process);

/* Closes every backend at once. There are no clients. */
void pools_destroy(struct pools *pools);

/* The process has new settings. */
void pools_reload(struct pools *pools);

/* If the nodes have changed: cuts the backends that are fenced, and gets others for the waiters. */
void pools_follow_nodes(struct pools *pools);

/* Between clients nobody watches a child's backends: reads what has become of them. */
void pools_catch_up(struct pools *pools);

/* Finds or makes a pool. NULL if there is no room. It goes once maintenance finds it unused. */
struct pool *pool_get(struct pools *pools, const struct pool_key *key);

/* NULL if this process has no such pool. */
struct pool *pool_find(const struct pools *pools, const struct pool_key *key);

/* The pool with the record that a message names, if this process still has it. */
struct pool *pool_at(const struct pools *pools, int64_t index);
void pool_free(struct pool *pool);

/* A client begins or ceases to use the pool, which lasts for as long as it has any. */
void pool_join(struct pool *pool);
void pool_leave(struct pool *pool, struct waiter *waiter);

/* Grants a backend at once if one is idle, and otherwise queues the waiter. */
void pool_acquire(struct pool *pool, struct waiter *waiter);

/* The same for a waiter that was granted one in vain: it has its old place again. */
void pool_requeue(struct pool *pool, struct waiter *waiter);

/* Likewise for one that gives up a backend for want of its defaults: it goes before all others. */
void pool_replace(struct pool *pool, struct waiter *waiter, struct backend *backend);

/*
 * Opens a backend with the waiter's own_parameters, which is closed after it; or, if it has none,
 * with its defaults. That takes the slot of `instead_of`, which is freed; without one, no limit
 * applies.
 */
void pool_open_own(struct pool *pool, struct waiter *waiter, struct backend *instead_of);

/*
 * A conflict: a backend's defaults have barred the oldest waiter from it, and there was no room for
 * another. This process counts them, and forgets one for every hundred backends that it grants.
 */
uint32_t pool_count_conflicts(const struct pool *pool);

/* While backends cannot be opened for it, a waiter makes do with its least defaults. */
static inline bool pool_waives_precaution(const struct pool *pool, const struct waiter *waiter)
{
    return pool->last_failure || waiter->was_refused_defaults;
}

/* Or waits for a backend that is being opened for it. */
static inline bool waiter_is_queued(const struct waiter *waiter)
{
    return fair_waiter_is_queued(&waiter->place) || waiter->own_backend;
}

/* The oldest waiter; or with `previous`, the one behind that. NULL at the end. */
static inline struct waiter *pool_next_waiter(const struct pool *pool,
                                              const struct waiter *previous)
{
    struct fair_waiter *place = previous ? drover__fair_next_waiter(&pool->queue, &previous->place)
                                         : drover__fair_oldest(&pool->queue);
    return place ? container_of(place, struct waiter, place) : NULL;
}

/* Takes a waiter out of the queue, to be served on a backend that the caller has. */
void pool_end_wait(struct pool *pool, struct waiter *waiter, int64_t now);

/* Takes it out, unserved. False if it was not waiting. */
bool pool_give_up(struct pool *pool, struct waiter *waiter);

/* A backend has come free, and is clean: it is closed, transferred, granted, or left idle. */
void pool_release(struct backend *backend, int64_t now);

/* The last two of those, for a backend that is known to be fit and to stay in this process. */
void pool_grant_or_idle(struct backend *backend, int64_t now);

/* The backend that became idle last, or NULL. */
struct backend *pool_newest_idle(const struct pool *pool);

/* Why a backend must not be lent again; NULL if it may. */
const char *pool_reason_to_close(struct backend *backend);

/* When backend_life_time makes it due for replacement; INT64_MAX for never. */
int64_t pool_end_of_life(const struct backend *backend);

/* One of its backends, on a standby, has refused a write. */
void pool_note_write_refused(struct pool *pool);

/*
 * Opens a backend for whoever waits, or for the oldest waiter alone if that needs its own.
 * `slot` may be -1, which counts as a failed attempt.
 */
void pool_open(struct pool *pool, int32_t slot);

/* A login to the pool's server with its credentials. Valid until either changes. */
struct dial_request pool_dial_request(struct pool *pool);

/* Keeps what a login has brought, to open backends with. Either may be NULL. A forced user's
 * pool takes nothing. */
void pool_learn_credentials(struct pool *pool, const struct secret *looked_up,
                            const char *password);

/* A client has been let in. */
void pool_note_login(struct pool *pool);

/* Takes an idle backend out until the internal queries that are sent next have been answered. */
void pool_clean_idle(struct backend *backend);
