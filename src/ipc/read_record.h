/*
 * read_record.h - what the daemon knows of one node as a place for reads. The monitor says how far
 * a standby has got (monitor/read_index.h), and readers say what they wait for
 * (cluster/standbys.h). Times are on the monotonic clock.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum standby_state {
    STANDBY_UNKNOWN, /* it is not watched, or cannot be compared with its primary just now */
    STANDBY_READY,
    STANDBY_DOWN,
    STANDBY_PAUSED,
    STANDBY_PROMOTED,
    STANDBY_DIVERGED, /* on another timeline than the primary, or of another cluster */
    STANDBY_STATES,
};

/* Why a read that could have gone to a standby ran on the primary. */
enum fallback {
    FALLBACK_UNAVAILABLE, /* every standby was left out */
    FALLBACK_LAG,         /* or was known to lag */
    FALLBACK_TIMEOUT,     /* it did not catch up within standby_wait_timeout */
    FALLBACK_NO_BACKEND,  /* none came free there in that time, or could be opened */
    FALLBACK_SETTINGS,    /* it has other defaults, or would not take the client's settings */
    FALLBACK_SNAPSHOT,    /* it had gone past that of a REPEATABLE READ transaction */
    FALLBACK_ERROR,
    FALLBACK_CONFLICT, /* with recovery */
    FALLBACK_LOST,
    FALLBACKS,
};

struct read_record {
    /* By the monitor. */
    _Atomic uint32_t state;
    _Atomic uint64_t follows;   /* the address of the primary that it is compared with */
    _Atomic uint64_t instance;  /* of the server that was asked */
    _Atomic int64_t known_at;   /* all that is said here was found out after this time */
    _Atomic int64_t current_at; /* it has every commit that was acknowledged before this time */
    _Atomic int64_t delay_bytes, delay_us;
    /* While its replay stands still: bit `pid % 63` for each backend that waits for a table. */
    _Atomic int64_t lock_waiters;
    /* Of a primary too: when it has read its files, as it says; and when that was seen to change.
     */
    _Atomic int64_t load_time, reloaded_at;

    /* By readers. */
    _Atomic int64_t wanted_at; /* the latest time for which one waits */
    _Atomic uint32_t waits;    /* how many have begun */
    _Atomic int64_t missed_at; /* and for which one has waited in vain */
    _Atomic bool is_attended;  /* the monitor will look at wanted_at without being told */
    _Atomic uint64_t reads, fallbacks[FALLBACKS]; /* that have run on this node */

    _Atomic bool is_detached; /* by an operator */
};

/* What the readers of one process wait for, so that the monitor wakes it only then. */
struct read_wait {
    _Atomic int64_t since;    /* the earliest time that one of them needs; or 0 */
    _Atomic uint64_t address; /* of their standby; 0 if they have several */
    _Atomic bool is_strict;   /* all of them wait for current_at */
};
