/*
 * settings_syntax.h - splits a settings file into entries, and follows includes. Private.
 * drover.conf has pgpool.conf's syntax up to its first section, and PgBouncer's from there on.
 * It knows no setting, so it cannot tell which values are secret: its messages quote none.
 */
#pragma once

#include "config/settings_store.h"

struct origin {
    const char *file; /* NULL where nothing was given */
    unsigned line;
};

enum section {
    SECTION_SETTINGS, /* the top of drover.conf, or [pgbouncer] */
    SECTION_DATABASES,
    SECTION_USERS,
    SECTION_PEERS,
    SECTION_NONE, /* the top of pgbouncer.ini, or one that is unknown */
};

/* Valid during the call that it is given to. */
struct setting_entry {
    enum section section;
    const char *name; /* in lower case at the top of drover.conf; NULL for a section's header */
    const char *value;
    struct origin origin;     /* valid as long as the `owner` below */
    bool is_from_environment; /* where other programs' variables may look like ours */
};

typedef void entry_handler(const struct setting_entry *entry, void *context);

/* As it is written in a header. */
const char *section_name(enum section section);

/*
 * Hands over the entries of the file, then those of the environment, and then the overrides.
 * `owner` says which kind of file it is.
 */
void settings_read_entries(const struct settings_source *source, struct settings *owner,
                           struct files *files, struct problems *problems, entry_handler *handle,
                           void *context);
