/*
 * log_repeats.h - counts identical lines, so that a flood of one error does not bury the log.
 * A slot's key, age and count are one word that changes by compare-and-swap: a process that dies
 * or stops at any instruction holds nobody up. With no slot to be had, a line is written.
 */
#pragma once

#include "base/log.h"

#include <stdatomic.h>

enum { REPEAT_BURST = 5, REPEAT_INTERVAL_S = 5, REPEAT_SLOTS = 127, REPEAT_TEXT = 496 };

struct repeat_slot {
    _Atomic uint64_t state;    /* 0 if free */
    _Atomic uint32_t text_key; /* set once the two below are whole */
    enum log_level level;
    char text[REPEAT_TEXT];
};

struct repeat_table {
    struct repeat_slot slots[REPEAT_SLOTS];
};

typedef void repeat_reporter(enum log_level level, const char *text, unsigned unwritten);

/* Counts a line, and says whether to write it. `now` is in seconds. */
bool repeats_admit(struct repeat_table *table, int64_t now, enum log_level level, const char *text,
                   repeat_reporter *report);

/* Ends the intervals that are at least `age` seconds old. */
void repeats_expire(struct repeat_table *table, int64_t now, unsigned age, repeat_reporter *report);
