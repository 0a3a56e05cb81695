/*
 * scoreboard.h - the shared memory that outlives an upgrade: a slot for each process, and totals.
 * It holds no pointers and no locks. Every field is one word, so a process may die at any
 * instruction.
 *
 * Another SCOREBOARD_VERSION costs users a restart, so there is spare room for totals, and at the
 * ends of the head and of a slot. A field can go there under the same version, if it does no harm
 * that older generations never write it. Any other change of layout, or of a hand-off's, needs one.
 */
#pragma once

#include <stdalign.h>

#include "prefork/server.h"

#define SCOREBOARD_VERSION 3
#define MAX_SLOTS 17408 /* processes of all roles and generations */
#define TOTAL_COUNT (DROVER_TOTAL_TIMED_OUT + 1)
#define MAX_TOTALS 32
#define HEARTBEAT_MISSED (-1)

/* Otherwise they would take a lock that is private to each process. */
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "shared memory needs lock-free 64-bit atomics");

struct slot {
    alignas(64) _Atomic pid_t owner; /* the supervisor that will free it; 0 if it is free */
    _Atomic pid_t pid;               /* 0 until the process exists */
    _Atomic uint32_t generation;
    _Atomic uint8_t role, state;
    _Atomic bool evented;
    _Atomic bool retire; /* an order: take no more clients */
    _Atomic bool hurry;  /* to an old supervisor: the stop that it is told of is a prompt one */
    _Atomic int64_t started_us, started_wall_us, exiting_us;
    _Atomic int64_t served, open, wasted;
    _Atomic int64_t oldest_arrival_us; /* the lobby's first waiter; 0 if none */
    _Atomic int64_t busy_since_us;
    /* Since when the process owes a sign of life; 0 if it owes none. See watchdog.c. */
    _Atomic int64_t heartbeat_us;
    _Atomic uint8_t drain_signal, stop_signal; /* another generation may have other signals */
};

struct scoreboard {
    uint32_t version;                 /* first, in every version */
    _Atomic uint32_t area_generation; /* that made the newest generation's area */
    /* The supervisor whose processes alone accept; 0 while an upgrade shares the listeners. */
    _Atomic pid_t sole_supervisor;
    _Atomic bool has_lobby;     /* of the newest generation */
    _Atomic int slots_used;     /* no slot from here on was ever claimed */
    _Atomic uint64_t log_epoch; /* rises when logs are to be reopened */
    alignas(64) _Atomic int64_t counters[MAX_TOTALS];
    struct slot slots[MAX_SLOTS];
};

_Static_assert(TOTAL_COUNT <= MAX_TOTALS && offsetof(struct scoreboard, slots) == 320 &&
                   sizeof(struct slot) == 128,
               "this layout needs another SCOREBOARD_VERSION");

static inline struct slot *slot_at(const drover_server *server, int index)
{
    assert(index >= 0 && index < MAX_SLOTS);
    return &server->scoreboard->slots[index];
}

static inline void count_one(const drover_server *server, enum drover_total counter)
{
    server->scoreboard->counters[counter]++;
}

/* Maps the scoreboard and the application's area: inherited ones, or else new ones. An area that
 * replaces one of another layout goes through the restore hook. */
int drover__scoreboard_open(drover_server *server);
void drover__scoreboard_close(drover_server *server);

/* In the supervisor. Returns the slot's index, or -EAGAIN if none is free. */
int drover__slot_claim(drover_server *server, enum drover_role role);
void drover__slot_free(struct slot *slot);
