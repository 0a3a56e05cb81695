/*
 * slots.h - the right to have a backend open, under limits that hold for the whole daemon.
 *
 * A slot is a record in the shared table of backends. A worker claims one and then counts: if two
 * claim the last one at once, at least one sees the other and steps back. Under a cap that
 * several pools share, a pool with waiters reserves the next slot and has a backend of a better
 * served pool evicted for it. A worker has few reservations for max_backend_connections at a time;
 * its other pools queue for one, and cost nothing meanwhile.
 */
#pragma once

#include "cluster/pool_settings.h"
#include "ipc/process.h"

/* One for each process. */
struct slot_queue {
    const struct process *process;
    struct list claims;
    size_t reservation_count;
};

/* One for each pool. */
struct slot_claim {
    struct slot_queue *queue;
    uint64_t pool_hash;
    int32_t pool_index;
    uint64_t groups[SLOT_CAPS]; /* see struct backend_record */
    uint32_t caps[SLOT_CAPS];   /* 0 for none */
    enum slot_cap full_cap;     /* the one that had no room at its last attempt; or SLOT_CAPS */
    bool has_turn;              /* its reservation is one of the worker's few */
    bool is_far_back;           /* many reservations are older, so it need not look often */
    void (*turn_came)(struct slot_claim *claim); /* it has a reservation now: try again soon */
    int32_t reservation;                         /* or -1 */
    int32_t victim;            /* the slot of the backend that is being evicted for it, */
    int64_t victim_evicted_at; /* or 0 */
    int64_t queued_since;
    struct list link;
};

void slot_queue_init(struct slot_queue *queue, const struct process *process);
void slot_claim_init(struct slot_claim *claim, struct slot_queue *queue, uint64_t pool_hash,
                     int32_t pool_index, void (*turn_came)(struct slot_claim *claim));

/* Again after each reload. */
void slot_claim_configure(struct slot_claim *claim, const struct pool_key *key,
                          const struct pool_settings *settings);

/*
 * Returns a slot; or -1 if the pool would then have more than `ceiling`, or there is no room. Only
 * for waiters is room made.
 */
int32_t slot_take(struct slot_claim *claim, uint32_t ceiling, bool has_waiters);

/* For a backend to which no limit applies. -1 if the table is full. */
int32_t slot_take_exempt(const struct slot_claim *claim);

/* Gives up its reservation, or its place in the queue for one. */
void slot_claim_withdraw(struct slot_claim *claim);

static inline bool slot_claim_is_queued(const struct slot_claim *claim)
{
    return !list_empty(&claim->link);
}

/* How many of the pool's slots have a pinned client. `pins` gets their reasons. */
uint32_t slot_count_pinned(const struct slot_claim *claim, uint32_t *pins);

/* Evicts the pool's backends for which `ceiling` and the caps no longer leave room. */
void slot_enforce_limits(const struct slot_claim *claim, uint32_t ceiling);
