/*
 * sections.h - reads the entries of [databases], [users] and [peers] into the settings. Private to
 * src/config. What an entry means depends on settings that may follow it, so the entries are
 * gathered first and read at the end.
 */
#pragma once

#include "config/settings_syntax.h"

/* All zero at first. */
struct sections {
    struct buffer entries;
};

/* Keeps a copy of an entry or a header of those sections. */
void sections_take(struct sections *sections, const struct setting_entry *entry,
                   struct settings *settings);

/* Once the global settings are known, and before routes_complete(). Leaves all zero. */
void sections_finish(struct sections *sections, struct settings *settings,
                     struct problems *problems);
