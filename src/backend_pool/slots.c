#include "backend_pool/slots.h"

#include "base/clock.h"
#include "base/hash.h"

#include <stdlib.h>

/* A backend is not closed for another pool before it has had the time to be worth its login. */
#define MIN_TENURE_US (50 * US_PER_MS)
/* An evicted backend that is still in use after this long is not counted on any more. */
#define EVICTION_TIMEOUT_US (100 * US_PER_MS)
enum { RESERVATIONS_PER_WORKER = 16 };

void slot_queue_init(struct slot_queue *queue, const struct process *process)
{
    *queue = (struct slot_queue){ .process = process };
    list_init(&queue->claims);
}

void slot_claim_init(struct slot_claim *claim, struct slot_queue *queue, uint64_t pool_hash,
                     int32_t pool_index, void (*turn_came)(struct slot_claim *claim))
{
    *claim = (struct slot_claim){ .queue = queue,
                                  .pool_hash = pool_hash,
                                  .pool_index = pool_index,
                                  .turn_came = turn_came,
                                  .reservation = -1 };
    list_init(&claim->link);
}

void slot_claim_configure(struct slot_claim *claim, const struct pool_key *key,
                          const struct pool_settings *settings)
{
    claim->groups[CAP_OF_USER] = hash_bytes(span_of_text(key->user)) + key->standby;
    claim->groups[CAP_OF_DATABASE] = hash_bytes(span_of_text(key->database)) + key->standby;
    claim->caps[CAP_OF_USER] = settings->max_user_backends;
    claim->caps[CAP_OF_DATABASE] = settings->max_database_backends;
    claim->caps[CAP_OF_DAEMON] = (uint32_t)claim->queue->process->settings->max_backend_connections;
}

static bool is_under(const struct slot_claim *claim, enum slot_cap cap,
                     const struct backend_record *record)
{
    return record->groups[cap] == claim->groups[cap];
}

static struct shared *shared_of(const struct slot_claim *claim)
{
    return claim->queue->process->shared;
}

static int32_t claim_record(const struct slot_claim *claim, enum slot_state state, int64_t since)
{
    const struct process *process = claim->queue->process;
    int32_t index = table_claim(process->shared->backends, process->pid);
    if (index < 0)
        return -1;
    struct backend_record *record = &process->shared->backends.records[index];
    *record = (struct backend_record){ .pool_hash = claim->pool_hash,
                                       .awaited_cap = CAP_OF_DAEMON,
                                       .since = since,
                                       .process = process->index,
                                       .pool = claim->pool_index,
                                       .client = -1 };
    memcpy(record->groups, claim->groups, sizeof record->groups);
    record->slot = state; /* last, since others count it from then on */
    return index;
}

int32_t slot_take_exempt(const struct slot_claim *claim)
{
    return claim_record(claim, SLOT_EXEMPT, clock_now_us());
}

/* Reservations */

static bool reserve(struct slot_claim *claim, int64_t since)
{
    assert(claim->reservation < 0 && claim->queue->reservation_count < RESERVATIONS_PER_WORKER);
    claim->reservation = claim_record(claim, SLOT_RESERVED, since);
    claim->has_turn = claim->reservation >= 0;
    claim->queue->reservation_count += claim->has_turn;
    return claim->has_turn;
}

static bool reserve_or_queue(struct slot_claim *claim, bool has_waiters, int64_t now)
{
    if (slot_claim_is_queued(claim))
        return false;
    if (claim->queue->reservation_count < RESERVATIONS_PER_WORKER)
        return reserve(claim, now);
    if (has_waiters) {
        claim->queued_since = now;
        list_push_back(&claim->queue->claims, &claim->link);
    }
    return false;
}

/* Unless somebody else has evicted it again since. */
static void spare_victim(struct slot_claim *claim)
{
    if (claim->victim_evicted_at)
        atomic_compare_exchange_strong(
            &shared_of(claim)->backends.records[claim->victim].evicted_at,
            &claim->victim_evicted_at, 0);
    claim->victim_evicted_at = 0;
}

/* The next in the queue gets it directly, so that no newcomer can take it first. */
static void pass_turn_on(struct slot_claim *claim)
{
    if (!claim->has_turn)
        return;
    claim->has_turn = false;
    claim->queue->reservation_count--;
    struct list *link = list_pop_front(&claim->queue->claims);
    if (link) {
        struct slot_claim *next = container_of(link, struct slot_claim, link);
        reserve(next, next->queued_since);
        next->turn_came(next);
    }
}

static void end_reservation(struct slot_claim *claim)
{
    spare_victim(claim);
    claim->reservation = -1;
    claim->is_far_back = false;
    pass_turn_on(claim);
}

void slot_claim_withdraw(struct slot_claim *claim)
{
    list_remove(&claim->link);
    if (claim->reservation < 0)
        return;
    shared_release_backend(shared_of(claim), claim->reservation);
    end_reservation(claim);
}

/* Counting, and making room */

struct slot_counts {
    uint32_t in_pool; /* the claim itself is not counted */
    struct cap_counts {
        uint32_t held, leaving;
        uint32_t ahead; /* older reservations */
    } under[SLOT_CAPS];
};

static struct slot_counts count_slots(const struct slot_claim *claim, int64_t now)
{
    const struct shared *shared = shared_of(claim);
    int64_t own_since = shared->backends.records[claim->reservation].since;
    struct slot_counts counts = { 0 };
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        const struct backend_record *record = &shared->backends.records[i];
        uint32_t state = i == claim->reservation ? SLOT_NONE : record->slot;
        uint32_t awaited = record->awaited_cap % SLOT_CAPS;
        if (state == SLOT_RESERVED && record->since < own_since && is_under(claim, awaited, record))
            counts.under[awaited].ahead++;
        if (state != SLOT_HELD)
            continue;
        bool is_leaving = record->activity == BACKEND_CLOSING ||
                          (record->evicted_at && now - record->evicted_at < EVICTION_TIMEOUT_US);
        counts.in_pool += record->pool_hash == claim->pool_hash;
        for (enum slot_cap cap = 0; cap < SLOT_CAPS; cap++) {
            counts.under[cap].held += is_under(claim, cap, record);
            counts.under[cap].leaving += is_under(claim, cap, record) && is_leaving;
        }
    }
    for (uint32_t i = 0, count = shared->old_backend_count; i < count; i++) {
        bool is_users = shared->old_backends[i].user == claim->groups[CAP_OF_USER];
        bool is_databases = shared->old_backends[i].database == claim->groups[CAP_OF_DATABASE];
        counts.in_pool += is_users && is_databases;
        counts.under[CAP_OF_USER].held += is_users;
        counts.under[CAP_OF_DATABASE].held += is_databases;
        counts.under[CAP_OF_DAEMON].held++;
    }
    return counts;
}

/* The narrowest cap that has no room for one more; SLOT_CAPS if all have. */
static enum slot_cap find_full_cap(const struct slot_claim *claim, const struct slot_counts *counts)
{
    enum slot_cap cap = 0;
    while (cap < SLOT_CAPS &&
           (!claim->caps[cap] ||
            counts->under[cap].held + counts->under[cap].ahead < claim->caps[cap]))
        cap++;
    return cap;
}

static uint32_t pins_on(const struct slot_claim *claim, const struct backend_record *record)
{
    int32_t client = record->client;
    return client >= 0 ? shared_of(claim)->clients.records[client].pins : 0;
}

uint32_t slot_count_pinned(const struct slot_claim *claim, uint32_t *pins)
{
    const struct shared *shared = shared_of(claim);
    uint32_t count = 0;
    *pins = 0;
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        const struct backend_record *record = &shared->backends.records[i];
        bool is_ours = record->slot == SLOT_HELD && record->pool_hash == claim->pool_hash;
        uint32_t found = is_ours ? pins_on(claim, record) : 0;
        count += found != 0;
        *pins |= found;
    }
    return count;
}

/* For the cap that the claim's reservation awaits. */
static bool may_be_evicted(const struct slot_claim *claim, const struct backend_record *record,
                           int64_t now)
{
    enum slot_cap cap = shared_of(claim)->backends.records[claim->reservation].awaited_cap;
    return record->slot == SLOT_HELD && record->pool_hash != claim->pool_hash &&
           is_under(claim, cap, record) && !record->evicted_at && !pins_on(claim, record) &&
           record->activity != BACKEND_OPENING && record->activity != BACKEND_CLOSING &&
           now - record->connected_at >= MIN_TENURE_US;
}

static int compare_hashes(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* Of the pools that have a backend to give, the one with the most; 0 if there is none. */
static uint64_t find_largest_pool(const struct slot_claim *claim, int64_t now, uint32_t *size)
{
    const struct shared *shared = shared_of(claim);
    int32_t used = table_used(shared->backends);
    uint64_t *hashes = malloc((size_t)used * sizeof *hashes), largest = 0;
    size_t count = 0;
    for (int32_t i = 0; hashes && i < used; i++)
        if (may_be_evicted(claim, &shared->backends.records[i], now))
            hashes[count++] = shared->backends.records[i].pool_hash;
    if (count)
        qsort(hashes, count, sizeof *hashes, compare_hashes);
    *size = 0;
    for (size_t i = 0, run = 0; i < count; i++) {
        run = i > 0 && hashes[i] == hashes[i - 1] ? run + 1 : 1;
        if (run > *size) {
            *size = (uint32_t)run;
            largest = hashes[i];
        }
    }
    free(hashes);
    return largest;
}

/* The longest idle; failing that, of a pool that has clearly more, the one that cycles fastest. */
static struct backend_record *choose_victim(const struct slot_claim *claim, uint32_t own_size,
                                            int64_t now)
{
    struct shared *shared = shared_of(claim);
    struct backend_record *idle = NULL, *busy = NULL;
    uint32_t largest_size;
    uint64_t largest = find_largest_pool(claim, now, &largest_size);
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        struct backend_record *record = &shared->backends.records[i];
        if (!may_be_evicted(claim, record, now))
            continue;
        if (record->activity == BACKEND_IDLE && now - record->since >= MIN_TENURE_US &&
            (!idle || record->since < idle->since))
            idle = record;
        if (record->pool_hash == largest && (!busy || record->since > busy->since))
            busy = record;
    }
    if (idle)
        return idle;
    return own_size == 0 || largest_size > own_size + 1 ? busy : NULL;
}

/* Returns whether a slot is likely to come free. */
static bool make_room(struct slot_claim *claim, enum slot_cap cap, const struct slot_counts *counts,
                      int64_t now)
{
    shared_of(claim)->backends.records[claim->reservation].awaited_cap = cap;
    /* Pools that one database's or user's cap holds up must not hold up all the others. */
    if (cap != CAP_OF_DAEMON)
        pass_turn_on(claim);
    claim->is_far_back = !claim->has_turn && counts->under[cap].ahead >= RESERVATIONS_PER_WORKER;
    if (claim->is_far_back || counts->under[cap].leaving > counts->under[cap].ahead)
        return true;
    struct backend_record *victim = choose_victim(claim, counts->in_pool, now);
    if (!victim)
        return counts->in_pool == 0;
    spare_victim(claim);
    claim->victim = (int32_t)(victim - shared_of(claim)->backends.records);
    claim->victim_evicted_at = now;
    process_evict_backend(claim->queue->process, victim, now);
    return true;
}

/*
 * Generations with different areas count each other's backends late or not at all. So the new one
 * waits until the old has stopped growing, and the old opens none for clients that are about to
 * move.
 */
static bool is_this_generations_turn(const struct process *process, int64_t now)
{
    return now >= process->shared->old_may_grow_until &&
           (!process->shared->is_superseded || (process->draining && now >= process->moving_until));
}

int32_t slot_take(struct slot_claim *claim, uint32_t ceiling, bool has_waiters)
{
    int64_t now = clock_now_us();
    claim->full_cap = claim->caps[CAP_OF_DAEMON] ? CAP_OF_DAEMON : SLOT_CAPS;
    if (claim->reservation < 0 && !reserve_or_queue(claim, has_waiters, now))
        return -1;

    /* It is marked as held before the count, so that a rival who counts at this moment sees it. */
    int32_t index = claim->reservation;
    struct backend_record *record = &shared_of(claim)->backends.records[index];
    record->slot = SLOT_HELD;
    bool may_grow = is_this_generations_turn(claim->queue->process, now);
    struct slot_counts counts;
    uint32_t handovers;
    do {
        handovers = shared_of(claim)->handovers;
        counts = count_slots(claim, now);
    } while (handovers != shared_of(claim)->handovers);
    bool pool_has_room = may_grow && counts.in_pool < ceiling;
    enum slot_cap full = find_full_cap(claim, &counts);
    claim->full_cap = full;
    if (pool_has_room && full == SLOT_CAPS) {
        end_reservation(claim);
        return index;
    }
    record->slot = SLOT_RESERVED;
    if (!pool_has_room || !has_waiters || !make_room(claim, full, &counts, now))
        slot_claim_withdraw(claim);
    return -1;
}

/* Every worker counts in the same order, so all pick the same ones. */
void slot_enforce_limits(const struct slot_claim *claim, uint32_t ceiling)
{
    struct shared *shared = shared_of(claim);
    uint32_t pins, in_pool = slot_count_pinned(claim, &pins), held[SLOT_CAPS] = { 0 };
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        struct backend_record *record = &shared->backends.records[i];
        if (record->slot != SLOT_HELD || record->evicted_at || record->activity == BACKEND_CLOSING)
            continue;
        bool is_ours = record->pool_hash == claim->pool_hash;
        bool is_too_many = is_ours && !pins_on(claim, record) && ++in_pool > ceiling;
        for (enum slot_cap cap = 0; cap < SLOT_CAPS; cap++)
            is_too_many |= is_ours && claim->caps[cap] && held[cap] >= claim->caps[cap];
        if (is_too_many)
            process_evict_backend(claim->queue->process, record, clock_now_us());
        for (enum slot_cap cap = 0; !is_too_many && cap < SLOT_CAPS; cap++)
            held[cap] += is_under(claim, cap, record);
    }
}
