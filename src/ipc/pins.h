/* pins.h - the reasons why a client cannot give its backend back, as operators see them. */
#pragma once

#include "base/buffer.h"

enum pin {
    PIN_PREPARE = 1 << 0,
    PIN_LISTEN = 1 << 1,
    PIN_ADVISORY_LOCK = 1 << 2,
    PIN_TEMP = 1 << 3,
    PIN_CURSOR = 1 << 4,
    /* These last until the client leaves, and the backend is then closed. */
    PIN_LOAD = 1 << 5,
    PIN_SEED = 1 << 6,
    PIN_UNKNOWN_STATE = 1 << 7,
    PIN_STARTUP = 1 << 8,
    PINS_FOR_GOOD = PIN_LOAD | PIN_SEED | PIN_UNKNOWN_STATE | PIN_STARTUP,
    /* Its transaction shares a snapshot, as each job of pg_dump does. It ends with that. */
    PIN_SNAPSHOT = 1 << 9,
};

enum { PIN_REASONS = 10 };

/* By the number of its bit. */
const char *pin_name(int bit);

/* Appends their names, with commas between. */
void pins_describe(uint32_t pins, struct buffer *out);
