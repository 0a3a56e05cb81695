/*
 * standbys.h - a reader's view of the standbys: which may take reads, and whether one has got far
 * enough. A standby is known by its address, so what is known of it outlasts a reload.
 */
#pragma once

#include "cluster/nodes.h"

/* What a read demands of a standby. */
struct freshness {
    int64_t known_at;    /* its state must have been seen after this time, */
    int64_t current_at;  /* and it must have all commits from before this one; 0 for none */
    int64_t delay_us;    /* how long before the read that is */
    int64_t delay_bytes; /* the most that it may lag; 0 for no limit */
};

/* Whether some pool may send reads to that cluster's standbys. */
bool standbys_are_used(const struct settings *settings, const struct cluster *cluster);

struct read_record *standbys_record(struct shared *shared, uint64_t address);

/* It is attached, and is replaying the WAL of the primary that has that address. */
bool standby_is_usable(const struct read_record *standby, uint64_t primary);

bool standby_is_fresh(const struct read_record *standby, const struct freshness *needed);

/* Whether a wait for it, of at most `timeout`, is known to be in vain. */
bool standby_lags(const struct read_record *standby, const struct freshness *needed,
                  int64_t timeout);

/* Has the monitor find out how far it has got by now. */
void standby_ask(const struct process *from, struct read_record *standby, uint64_t address,
                 int64_t now);

/* A reader has waited for it in vain, so others need not until it has got that far. */
void standby_note_miss(struct read_record *standby, const struct freshness *needed);

/* For DETACH and ATTACH. Reads that are running there finish. */
void standby_set_detached(const struct process *from, uint64_t address, bool is_detached);

const char *standby_state_name(const struct read_record *standby);
const char *fallback_name(enum fallback reason);
