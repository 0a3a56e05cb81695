/*
 * pgbouncer_table.h - every setting of PgBouncer's, and what droverd makes of it. None is skipped
 * in silence: it works, or gets a warning or, if protection would be lost, an error. Private.
 */
#pragma once

#include "config/settings_syntax.h"

enum pgbouncer_type {
    PGBOUNCER_TEXT,
    PGBOUNCER_INT,
    PGBOUNCER_TIME, /* seconds, with fractions */
    PGBOUNCER_WORD, /* one of `words` */
};

/* One setting on its way into ours. */
struct translation {
    const struct pgbouncer_setting *row;
    const char *value; /* as SHOW CONFIG has it; "" if it is unset */
    struct origin origin;
    struct settings *settings;
    struct problems *problems;
    const char *directory; /* where relative paths start */
    entry_handler *take;   /* takes one of droverd's settings */
    void *context;
};

struct pgbouncer_setting {
    const char *name;
    const char *default_value; /* NULL for unset */
    const char *words;         /* between blanks */
    const char *ours;          /* the setting of drover.conf that does its job, if any */
    /* Where giving `ours` the same value will not do. */
    void (*translate)(const struct translation *it);
    const char *instead; /* what users of drover.conf should look at, if there is no `ours` */
    const char *ignored_because;
    const char *unless; /* a value that droverd keeps to anyway, and that needs no warning */
    enum pgbouncer_type type;
    bool needs_restart;
};

/* In the order of SHOW CONFIG. */
enum { MAX_PGBOUNCER_SETTINGS = 112 };
extern const struct pgbouncer_setting pgbouncer_table[];
extern const size_t pgbouncer_setting_count;

/* NULL if there is none of that name. */
const struct pgbouncer_setting *pgbouncer_find(const char *name);

/* The one whose job droverd's setting of that name does, or NULL. */
const struct pgbouncer_setting *pgbouncer_find_by_ours(const char *ours);

/* Gives droverd's settings the row's value, or warns that it is ignored. */
void pgbouncer_translate(const struct translation *it);
