/*
 * fingerprints.h - which statements have proved quick and small enough to be batched. A statement
 * is known by its fingerprint, which is its text without the literals, in one pool and one worker.
 */
#pragma once

#include "backend_pool/pool.h"

/* All zero is empty. */
struct fingerprints {
    struct fingerprint_entry *entries;
};

struct statement_run {
    uint64_t fingerprint; /* 0 if there is nothing to learn from it */
    int64_t started_at;
    size_t reply_bytes;
};

enum run_outcome {
    RUN_SUCCEEDED,
    RUN_FAILED,          /* or lost its client: that can count against it, but not for it */
    RUN_CHANGED_SESSION, /* the server reported a parameter, which unseen code may have set */
};

void fingerprints_learn(struct fingerprints *table, const struct pool *pool,
                        const struct statement_run *run, enum run_outcome outcome);

/* A run is judged only once. */
static inline void fingerprints_note_run(struct fingerprints *table, const struct pool *pool,
                                         struct statement_run *run, enum run_outcome outcome)
{
    if (run->fingerprint && pool->settings.batch_reads)
        fingerprints_learn(table, pool, run, outcome);
    run->fingerprint = 0;
}

bool fingerprints_is_proven(const struct fingerprints *table, const struct pool *pool,
                            uint64_t fingerprint);
void fingerprints_free(struct fingerprints *table);
