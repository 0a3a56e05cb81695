/* protocol.h - how the tests talk to the server under test, subject.c. */
#pragma once

#include <stdatomic.h>

#include <drover/server.h>

/* A request is one byte, and is answered with a struct reply. */
enum request {
    ASK_WHO = 'w',
    ASK_DISCOUNT = 'd',    /* and do not count me */
    ASK_LOG = 'l',         /* and log a long line */
    ASK_LOG_AND_DIE = 'k', /* no answer */
    ASK_FORK = 'f',        /* and first fork a worker, and end it with SIGTERM */
    ASK_CANCEL = 'c',      /* an inspecting lobby answers this itself */
    ASK_NOTE = 'n',        /* it queues this with the longest note */
    ASK_RELAY = 'r',       /* it queues a socket pair for this, and relays */
    ASK_HANG = 'h',        /* no answer, ever */
    ASK_WORK = 'b',        /* after WORK_MS with heartbeats */
    ASK_GROW = 'g',        /* and keep GROWTH bytes */
    ASK_RETIRE = 'q',      /* and retire */
    ASK_LEAK = 'm',        /* and leak LEAK bytes */
    ASK_EXIT = 'x',        /* no answer, but exit status 7 */
    ASK_SPAWN = 's', /* and first log the signal masks of a program, started as the manual says */
    ASK_TITLE = 't', /* and show a long title */
};

#define LONG_LINE 3000
#define WORK_MS 1500
#define GROWTH (200 << 20)
#define LEAK 12345
#define SERVED (-1)
#define CLOSED_AT_DEADLINE (-2)

struct reply {
    int outcome; /* SERVED, CLOSED_AT_DEADLINE, or an enum drover_refusal */
    int pid, role, generation;
    int marker; /* a setting, to tell which settings are in force */
    int order;  /* of all connections, across generations */
    int note_size, waited, peer_port;
    bool note_intact, nodelay, nonblocking;
    char listener[32];
};

/* The shared area. */
struct tally {
    _Atomic int connections, busy, most_busy;
    _Atomic int fresh_starts, child_starts, child_exits, ticks, reaped, last_reaped, last_status;
    _Atomic int passed_on, not_passed_on; /* as the dequeue hook heard */
    _Atomic int reloads[DROVER_ROLE_HELPER + 1], log_reopens[DROVER_ROLE_HELPER + 1];
    _Atomic int last_signal;
};

#define FIELDS (DROVER_FIELD_BUSY_SINCE + 1)
#define TOTALS (DROVER_TOTAL_TIMED_OUT + 1)

/* What the helper sends to whoever connects to it, up to the last row in use. */
struct board {
    struct tally tally;
    int64_t totals[TOTALS];
    int helper_marker;
    size_t count;
    int64_t rows[2100][FIELDS];
};
