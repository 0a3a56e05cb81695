/*
 * settings_syntax.h - splits pgpool.conf's syntax into entries, and follows includes. Private.
 * It knows no setting, so it cannot tell which values are secret: its messages quote none.
 */
#pragma once

#include "config/settings_store.h"

struct origin {
    const char *file; /* NULL where nothing was given */
    unsigned line;
};

/* Valid during the call that it is given to. */
struct setting_entry {
    const char *name; /* in lower case */
    const char *value;
    struct origin origin; /* valid as long as the `owner` below */
};

typedef void entry_handler(const struct setting_entry *entry, void *context);

/* Without the blanks at both ends, no-break spaces too: they come with text pasted from the web. */
struct span without_blanks(struct span text);

/* Hands over the entries of the file, and then the overrides. */
void settings_read_entries(const struct settings_source *source, struct settings *owner,
                           struct files *files, struct problems *problems, entry_handler *handle,
                           void *context);
