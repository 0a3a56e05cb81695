/* settings.h - loads droverd's settings, and shows them. Their fields are in settings_store.h. */
#pragma once

#include "config/settings_store.h"

/*
 * Reads and checks the settings. A bad one is reported and keeps its default, so that the result
 * is always whole: see problems->errors. NULL only if memory ran out, which is reported too.
 * With `running`, whatever needs a restart keeps that value, and a warning says so.
 */
struct settings *settings_load(const struct settings_source *source, const struct settings *running,
                               struct files *files, struct problems *problems);

/*
 * Replaces each password that is set with what `decode` returns for it, which is wiped and freed.
 * NULL from `decode` leaves it as it is. False if memory ran out.
 */
bool settings_decode_passwords(struct settings *settings,
                               char *(*decode)(const char *name, const char *stored, void *context),
                               void *context);

/* Reads `text` as a value of the time or integer setting `name`. False if it is not allowed. */
bool settings_parse_number(const char *name, const char *text, int64_t *value);

/* One setting as operators see it. Secrets are masked. Valid during the visit only. */
struct setting_view {
    const char *name, *value, *default_value, *description;
    bool needs_restart;
};

/* Visits each setting in the order of the manual, the numbered ones once for each node. */
void settings_each(const struct settings *settings,
                   void (*visit)(const struct setting_view *view, void *context), void *context);

/* For a pgbouncer.ini: the same with its names, values and order. What is unset is NULL. */
void settings_each_pgbouncer(const struct settings *settings,
                             void (*visit)(const struct setting_view *view, void *context),
                             void *context);

/* What one of droverd's settings is called in the file that these came from. */
const char *settings_name(const struct settings *settings, const char *ours);

/* Why the console may not SET that name of PgBouncer's, in words that follow it; or NULL. */
const char *settings_refuse_change(const char *name);
