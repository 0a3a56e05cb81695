#include "backend/server_full.h"

#include "base/clock.h"

/* In a busy pool a backend is often idle for a moment. */
#define UNNEEDED_AFTER_US (50 * US_PER_MS)

/* How good a choice a backend is. */
enum victim_rank { NO_VICTIM, BUSY_VICTIM, LEAVING_VICTIM, IDLE_VICTIM };

/* The text of the error may be in any language, but the routine that raised it tells the limit. */
static bool counts_against_limit(const struct pool_record *pool, const struct refused_login *login)
{
    const char *routine = error_field(login->error, 'R');
    if (strcmp(routine, "InitializeSessionUserId") == 0)
        return strncmp(pool->user, login->user, NAME_SIZE) == 0;
    if (strcmp(routine, "CheckMyDatabase") == 0)
        return strncmp(pool->dbname, login->database, NAME_SIZE) == 0;
    return true;
}

static enum victim_rank rank_of(const struct shared *shared, const struct backend_record *record,
                                const struct refused_login *login, enum eviction eviction,
                                int64_t now)
{
    const struct pool_record *pool = &shared->pools.records[record->pool];
    uint32_t activity = record->activity;
    int32_t client = record->client;
    bool is_free = activity == BACKEND_IDLE || activity == BACKEND_CLEANING;
    bool comes_free = eviction == EVICT_OWN && activity == BACKEND_LENT &&
                      record->slot == SLOT_HELD && client >= 0 &&
                      !shared->clients.records[client].pins &&
                      strncmp(pool->user, login->user, NAME_SIZE) == 0 &&
                      strncmp(pool->dbname, login->database, NAME_SIZE) == 0;
    if (activity == BACKEND_CLOSING || (record->evicted_at && (is_free || comes_free)))
        return LEAVING_VICTIM;
    if (is_free && (eviction >= EVICT_IDLE || now - record->since >= UNNEEDED_AFTER_US))
        return IDLE_VICTIM;
    return comes_free ? BUSY_VICTIM : NO_VICTIM;
}

bool server_full_make_room(const struct process *process, const struct refused_login *login,
                           enum eviction eviction, struct evicted_backend *evicted)
{
    struct shared *shared = process->shared;
    struct backend_record *best = NULL;
    enum victim_rank best_rank = NO_VICTIM;
    int64_t now = clock_now_us();
    keyed_claim(shared->addresses, login->address)->full_at = now;
    for (int32_t i = 0, used = table_used(shared->backends); eviction && i < used; i++) {
        struct backend_record *record = &shared->backends.records[i];
        if (record->slot < SLOT_HELD || record->address != login->address ||
            !counts_against_limit(&shared->pools.records[record->pool], login))
            continue;
        enum victim_rank rank = rank_of(shared, record, login, eviction, now);
        if (rank > best_rank || (rank == best_rank && best && record->since < best->since)) {
            best = record;
            best_rank = rank;
        }
    }
    if (!best)
        return false;
    *evicted = (struct evicted_backend){ best, best->dialed_at };
    process_evict_backend(process, best, now);
    return true;
}
