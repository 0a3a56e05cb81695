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
};

#define LONG_LINE 3000
#define SERVED (-1)
#define CLOSED_AT_DEADLINE (-2)

struct reply {
    int outcome; /* SERVED, CLOSED_AT_DEADLINE, or an enum drover_refusal */
    int pid, role, generation;
    int marker; /* a setting, to tell which settings are in force */
    int order;  /* of all connections, across generations */
    int note_size, waited, peer_port;
    bool note_intact, nodelay, nonblocking;
};

/* The shared area. */
struct tally {
    _Atomic int connections, busy, most_busy;
    _Atomic int fresh_starts, child_starts, child_exits, ticks, reaped, last_reaped;
    _Atomic int passed_on, not_passed_on; /* as the dequeue hook heard */
    _Atomic int reloads[DROVER_ROLE_HELPER + 1];
};

#define FIELDS (DROVER_FIELD_ACCEPTING + 1)
#define TOTALS (DROVER_TOTAL_OLDEST_WAIT + 1)

/* What the helper sends to whoever connects to it, up to the last row in use. */
struct board {
    struct tally tally;
    int64_t totals[TOTALS];
    int helper_marker;
    size_t count;
    int64_t rows[2100][FIELDS];
};
