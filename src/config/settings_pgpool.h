/*
 * settings_pgpool.h - pgpool-II's settings that droverd lacks. None is skipped in silence: it gets
 * a warning or, if doing without it would lose data or protection, an error. Private to src/config.
 */
#pragma once

#include "config/settings_syntax.h"

enum { MAX_HAZARDS = 8 };

/* What the entries so far ask for; a later one may still take it back. All zero at first. */
struct pgpool_requests {
    struct origin hazards[MAX_HAZARDS];
    bool master_slave_mode, sub_mode_is_logical;
};

/* False if the name is not pgpool-II's. */
bool pgpool_take(struct pgpool_requests *requests, const struct setting_entry *entry,
                 struct problems *problems);

/* After the last entry: reports the hazards, and translates the modes of versions before 4.2. */
void pgpool_finish(const struct pgpool_requests *requests, struct settings *settings,
                   struct problems *problems);

/* Calls `visit` with each name that is known in full. */
void pgpool_each_name(void (*visit)(struct span name, void *context), void *context);
