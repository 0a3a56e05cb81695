#include "relay/fingerprints.h"

#include <sys/param.h>

enum {
    TABLE_SIZE = 4096,
    SMALL_REPLY_BYTES = 16 * 1024,
    RUNS_TO_QUALIFY = 8,
    RUNS_TO_FORGIVE_SIZE = 1000,
    RUNS_TO_FORGIVE_A_MS = 20, /* so that a hiccup of the machine is soon forgotten */
    MOST_RUNS_DUE = 100000,
};
#define QUICK_US (10 * US_PER_MS)

/* A fingerprint that takes the entry of another starts from nothing. */
struct fingerprint_entry {
    uint64_t hash;     /* with the pool's: the same text may be slow in another database */
    uint32_t runs_due; /* quick and small ones, before it may be batched */
};

static int64_t penalty_for(const struct statement_run *run, enum run_outcome outcome)
{
    int64_t duration = clock_now_us() - run->started_at;
    int64_t penalty = run->reply_bytes > SMALL_REPLY_BYTES ? RUNS_TO_FORGIVE_SIZE : 0;
    if (duration > QUICK_US)
        penalty += duration / US_PER_MS * RUNS_TO_FORGIVE_A_MS;
    return outcome == RUN_CHANGED_SESSION ? MOST_RUNS_DUE : MIN(penalty, MOST_RUNS_DUE);
}

void fingerprints_learn(struct fingerprints *table, const struct pool *pool,
                        const struct statement_run *run, enum run_outcome outcome)
{
    if (!table->entries && !(table->entries = calloc(TABLE_SIZE, sizeof *table->entries)))
        return;
    uint64_t hash = run->fingerprint ^ pool->hash;
    struct fingerprint_entry *entry = &table->entries[hash % TABLE_SIZE];
    if (entry->hash != hash)
        *entry = (struct fingerprint_entry){ .hash = hash, .runs_due = RUNS_TO_QUALIFY };
    int64_t penalty = penalty_for(run, outcome);
    if (penalty > entry->runs_due)
        entry->runs_due = (uint32_t)penalty;
    else if (!penalty && outcome == RUN_SUCCEEDED && entry->runs_due)
        entry->runs_due--;
}

bool fingerprints_is_proven(const struct fingerprints *table, const struct pool *pool,
                            uint64_t fingerprint)
{
    uint64_t hash = fingerprint ^ pool->hash;
    const struct fingerprint_entry *entry =
        table->entries ? &table->entries[hash % TABLE_SIZE] : NULL;
    return entry && entry->hash == hash && entry->runs_due == 0;
}

void fingerprints_free(struct fingerprints *table)
{
    free(table->entries);
}
