/*
 * pgbouncer.h - the section [pgbouncer]: gathers its entries, and turns them into droverd's.
 * Private to src/config, which shows the rest through settings.h.
 */
#pragma once

#include "config/pgbouncer_table.h"

/* What a loader has read so far. Fill in `to`, but for its row, value and origin; zero the rest. */
struct pgbouncer_reader {
    struct translation to;
    struct pgbouncer_entry {
        const char *value; /* NULL while none is given */
        struct origin origin;
        bool is_overridden; /* by droverd's own name for it, on the command line */
    } entries[MAX_PGBOUNCER_SETTINGS];
    bool has_header;
};

/* Whether the file has a line [pgbouncer]. */
bool pgbouncer_recognises(struct files *files, const char *path);

/* Before the first entry of a pgbouncer.ini. */
void pgbouncer_begin(struct pgbouncer_reader *reader, const char *file);

/* Takes a header or an entry. One of droverd's own, which PgBouncer lacks, is passed on. */
void pgbouncer_take(struct pgbouncer_reader *reader, const struct setting_entry *entry);

/* After the last entry: adds what the console has SET, and translates all. `running` may be NULL.
 */
void pgbouncer_finish(struct pgbouncer_reader *reader, const char *file, struct files *files,
                      const struct settings *running);

/* For a name in drover.conf: if it is PgBouncer's, reports what to write instead, and is true. */
bool pgbouncer_answer(const struct setting_entry *entry, struct problems *problems);
