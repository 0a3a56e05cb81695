/*
 * server_full.h - when PostgreSQL refuses a login for want of room, the room may be taken by idle
 * backends of ours. This finds one that counts against the limit that was met, in any process.
 */
#pragma once

#include "ipc/process.h"

/* What a login may have closed to make room for itself. Each includes those before it. */
enum eviction {
    EVICT_NOTHING,
    EVICT_UNNEEDED, /* a backend that has been idle for a while */
    EVICT_IDLE,
    EVICT_OWN, /* a busy backend of its own user and database, once that is free */
};

struct evicted_backend {
    const struct backend_record *record;
    int64_t dialed_at; /* tells it from a later one in that slot */
};

struct refused_login {
    uint64_t address;
    const char *user, *database; /* on the server */
    struct span error;           /* its fields */
};

/* False if no backend of ours is going to make room. */
bool server_full_make_room(const struct process *process, const struct refused_login *login,
                           enum eviction eviction, struct evicted_backend *evicted);

static inline bool evicted_backend_is_gone(const struct evicted_backend *evicted)
{
    return evicted->record->slot == SLOT_NONE || evicted->record->dialed_at != evicted->dialed_at;
}
