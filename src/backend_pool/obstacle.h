/*
 * obstacle.h - why a pool's clients wait: the limit that keeps it from growing, who has the
 * backends that count against that limit, and the client whose end would help most. The error of a
 * wait that times out and the operator's views both come from here, so they agree.
 */
#pragma once

#include "ipc/shared.h"

/* The setting that makes the limit, or a word for the trouble. Scripts match these. */
const char *obstacle_name(enum obstacle_kind kind);

/* Each backend counts once. A pinned one counts as that, whatever its client does. */
enum holding {
    HOLDING_RUNNING,
    HOLDING_IDLE_IN_TRANSACTION,
    HOLDING_PINNED,
    HOLDING_IDLE_SESSION,
    HOLDING_NOBODY, /* it is free, or between two clients */
    HOLDINGS,
};

struct holder {
    uint64_t id; /* of the client; 0 for none */
    int32_t index, server_pid;
    enum client_activity activity;
    uint32_t pins;
    int64_t held_us, activity_us;
};

struct holders {
    uint32_t count[HOLDINGS], total, pins;
    struct holder worst;
};

struct holders obstacle_holders(const struct shared *shared, const struct obstacle *obstacle);

/* As in "pool_size (20) is reached". */
void obstacle_describe(const struct obstacle *obstacle, struct buffer *out);

/* As in "18 idle in a transaction, 2 pinned (listen)". */
void holders_describe(const struct holders *holders, struct buffer *out);

/* As in "idle in transaction, pinned: listen". */
void holder_describe(const struct holder *holder, struct buffer *out);

/*
 * The end of the error for a wait in vain. Any user may get that, so the holder is named by its
 * numbers alone. It has no time in it, so that the log can count such errors as repeats.
 */
void holders_explain(const struct holders *holders, struct buffer *out);
