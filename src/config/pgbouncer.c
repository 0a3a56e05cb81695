#include "config/pgbouncer.h"

#include "base/clock.h"
#include "base/name_search.h"
#include "config/settings.h"
#include "config/settings_value.h"
#include "parse/ini_syntax.h"

#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#define LONGEST_TIME_S 2e9

bool pgbouncer_recognises(struct files *files, const char *path)
{
    struct lines lines = { 0 };
    if (!path || files_read(files, path, &lines.rest) != 0)
        return false;
    for (struct span line; lines_next(&lines, &line);) {
        struct ini_item item = ini_next_item(&line);
        if (item.kind == INI_HEADER && span_is(item.name, section_name(SECTION_SETTINGS)))
            return true;
    }
    return false;
}

/* Values */

static const char *find_word(struct settings *settings, const char *words, const char *text)
{
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        if (size == strlen(text) && strncasecmp(words, text, size) == 0)
            return settings_printf(settings, "%.*s", (int)size, words);
    }
    return NULL;
}

/* The value as SHOW CONFIG has it, or NULL if it is not allowed. */
static const char *normal_form(struct settings *settings, const struct pgbouncer_setting *row,
                               const char *text)
{
    char *end = NULL;
    if (row->type == PGBOUNCER_INT) {
        long long number = strtoll(text, &end, 0);
        bool fits = number >= INT_MIN && number <= UINT_MAX;
        return end > text && !*end && fits ? settings_printf(settings, "%lld", number) : NULL;
    }
    if (row->type == PGBOUNCER_TIME) {
        double seconds = strtod(text, &end);
        if (end == text || *end || !(seconds >= 0))
            return NULL;
        return settings_printf(settings, "%.15g",
                               seconds > LONGEST_TIME_S ? LONGEST_TIME_S : seconds + 0.0);
    }
    return row->type == PGBOUNCER_WORD ? find_word(settings, row->words, text)
                                       : settings_printf(settings, "%s", text);
}

static void refuse_value(const struct translation *to, const struct pgbouncer_setting *row,
                         const struct setting_entry *entry)
{
    static const char *const expected[] = {
        [PGBOUNCER_INT] = "a whole number, which for a switch is 0 or 1",
        [PGBOUNCER_TIME] = "a number of seconds, with no unit",
        [PGBOUNCER_WORD] = "one of ",
    };
    const char *hint = "";
    if (strpbrk(entry->value, ";#"))
        hint = "; a comment needs a line of its own";
    else if (strpbrk(entry->value, "'\""))
        hint = "; write it without quotes";
    problems_error(to->problems, entry->origin.file, entry->origin.line,
                   "invalid value '%.100s' for %s: expected %s%s%s", entry->value, row->name,
                   expected[row->type], row->words ? row->words : "", hint);
}

static bool take_value(struct pgbouncer_reader *reader, const struct pgbouncer_setting *row,
                       const struct setting_entry *entry)
{
    const char *value = normal_form(reader->to.settings, row, entry->value);
    if (value)
        reader->entries[row - pgbouncer_table] =
            (struct pgbouncer_entry){ value, entry->origin, false };
    else
        refuse_value(&reader->to, row, entry);
    return value != NULL;
}

/* Entries */

static void take_header(struct pgbouncer_reader *reader, struct origin origin)
{
    reader->has_header = true;
    for (size_t i = 0; i < pgbouncer_setting_count; i++) {
        struct pgbouncer_entry *entry = &reader->entries[i];
        if (!entry->value || !pgbouncer_table[i].default_value)
            continue;
        problems_warning(reader->to.problems, entry->origin.file, entry->origin.line,
                         "%s is ignored: as in PgBouncer, the second [pgbouncer], at %s:%u, "
                         "restores its default",
                         pgbouncer_table[i].name, origin.file, origin.line);
        *entry = (struct pgbouncer_entry){ 0 };
    }
}

static void refuse_name(const struct translation *to, const struct setting_entry *entry,
                        const struct pgbouncer_setting *meant)
{
    struct name_search search = name_search_begin(span_of_text(entry->name));
    for (size_t i = 0; !meant && to->problems->errors < MAX_PROBLEMS && i < pgbouncer_setting_count;
         i++)
        name_search_consider(span_of_text(pgbouncer_table[i].name), &search);
    struct span nearest = meant ? span_of_text(meant->name) : search.nearest;
    problems_add(to->problems, !entry->is_from_environment, entry->origin.file, entry->origin.line,
                 "unknown setting %.100s%s%.*s%s", entry->name,
                 nearest.size ? "; did you mean " : "", (int)nearest.size,
                 (const char *)nearest.data, nearest.size ? "?" : "");
}

void pgbouncer_take(struct pgbouncer_reader *reader, const struct setting_entry *entry)
{
    if (!entry->name) {
        take_header(reader, entry->origin);
        return;
    }
    const struct pgbouncer_setting *row = pgbouncer_find(entry->name);
    if (row) {
        take_value(reader, row, entry);
        return;
    }
    int node = NO_NODE;
    const struct setting *ours = setting_find(entry->name, &node);
    const struct pgbouncer_setting *twin = ours ? pgbouncer_find_by_ours(ours->name) : NULL;
    if (!ours || ours->scope == SCOPE_NODE || node != NO_NODE || (twin && entry->origin.line > 0)) {
        refuse_name(&reader->to, entry, twin);
        return;
    }
    if (twin)
        reader->entries[twin - pgbouncer_table].is_overridden = true;
    reader->to.take(entry, reader->to.context);
}

bool pgbouncer_answer(const struct setting_entry *entry, struct problems *problems)
{
    const struct pgbouncer_setting *row = pgbouncer_find(entry->name);
    if (!row)
        return false;
    const char *ours = row->ours ? row->ours : row->instead;
    const char *reason =
        row->ignored_because ? row->ignored_because : "run droverd on a pgbouncer.ini to have it";
    problems_add(problems, !entry->is_from_environment, entry->origin.file, entry->origin.line,
                 "%s is PgBouncer's name; %s %s", entry->name,
                 ours ? "here use" : "drover.conf has none for it:", ours ? ours : reason);
    return true;
}

/* The end */

static const char *value_or_default(struct settings *settings, const struct pgbouncer_setting *row,
                                    const struct pgbouncer_entry *entry)
{
    if (entry->value || !row->default_value)
        return entry->value;
    return normal_form(settings, row, row->default_value);
}

static const char *keep_running_value(const struct translation *to, const char *wanted,
                                      const char *was)
{
    if (strcmp(wanted ? wanted : "", was ? was : "") != 0)
        problems_needs_restart(to->problems, to->origin.file, to->origin.line, to->row->name,
                               wanted ? wanted : "", was ? was : "");
    return was ? settings_printf(to->settings, "%s", was) : NULL;
}

/* Returns the value in force. */
static const char *translate(struct pgbouncer_reader *reader, size_t index, const char *file,
                             const struct settings *running)
{
    const struct pgbouncer_entry *entry = &reader->entries[index];
    struct translation it = reader->to;
    it.row = &pgbouncer_table[index];
    it.origin = entry->origin;
    const char *value = value_or_default(it.settings, it.row, entry);
    if (it.row->needs_restart && running && running->pgbouncer_values)
        value = keep_running_value(&it, value, running->pgbouncer_values[index]);
    /* PgBouncer's default counts as given, or droverd would derive its own. */
    if (!it.origin.file && !it.row->ignored_because)
        it.origin.file = file;
    it.value = value ? value : "";
    pgbouncer_translate(&it);
    return value;
}

static bool take_change(struct pgbouncer_reader *reader, size_t index, const struct files *files)
{
    const struct pgbouncer_setting *row = &pgbouncer_table[index];
    struct setting_entry entry = { .value = files_change(files, row->name), .origin.file = "SET" };
    return entry.value && take_value(reader, row, &entry);
}

/* Where PgBouncer has no setting, it behaves like this. */
void pgbouncer_begin(struct pgbouncer_reader *reader, const char *file)
{
    const struct translation *to = &reader->to;
    static const char *const habits[][2] = {
        { "shutdown_timeout", "0" },
        { "max_waiting_clients", "500000" },
        { "log_format", "pgbouncer" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(habits); i++)
        to->take(&(struct setting_entry){ .name = habits[i][0],
                                          .value = habits[i][1],
                                          .origin.file = file },
                 to->context);
}

void pgbouncer_finish(struct pgbouncer_reader *reader, const char *file, struct files *files,
                      const struct settings *running)
{
    struct settings *settings = reader->to.settings;
    const char **values =
        (const char **)settings_allocate(settings, pgbouncer_setting_count * sizeof *values);
    if (!values)
        return;
    for (size_t i = 0; i < pgbouncer_setting_count; i++)
        if (take_change(reader, i, files) || !reader->entries[i].is_overridden)
            values[i] = translate(reader, i, file, running);
    values[pgbouncer_find("conffile") - pgbouncer_table] = settings_printf(settings, "%s", file);
    settings->pgbouncer_values = values;
    if (!reader->has_header && reader->to.problems->errors == 0)
        problems_error(reader->to.problems, file, 0,
                       "the file has no section [pgbouncer]; a drover.conf is given with -f");
}

/* The console */

const char *settings_name(const struct settings *settings, const char *ours)
{
    const struct pgbouncer_setting *row =
        settings->is_pgbouncer ? pgbouncer_find_by_ours(ours) : NULL;
    return row ? row->name : ours;
}

const char *settings_refuse_change(const char *name)
{
    const struct pgbouncer_setting *row = pgbouncer_find(name);
    if (!row)
        return "is not one of PgBouncer's settings";
    return row->needs_restart ? "needs a restart" : NULL;
}

/* Whether droverd's own setting, which an override has set, can be shown in its place. */
static bool has_twin(const struct pgbouncer_setting *row)
{
    if (!row->ours || !row->translate)
        return row->ours != NULL;
    enum setting_type type = setting_table[setting_row(row->ours)].type;
    return type == TYPE_LIST || ((type == TYPE_INT || type == TYPE_TIME) && !row->needs_restart);
}

static void show_twin(const struct settings *settings, const struct pgbouncer_setting *row,
                      struct buffer *out)
{
    const struct setting *ours = &setting_table[setting_row(row->ours)];
    const void *field = setting_field(ours, settings, NULL);
    if (ours->type == TYPE_TIME)
        buffer_printf(out, "%.15g",
                      (double)*(const int64_t *)field /
                          (double)(row->type == PGBOUNCER_TIME ? US_PER_S : ours->unit));
    else if (ours->type == TYPE_BOOL)
        buffer_printf(out, "%d", *(const bool *)field);
    else if (ours->type == TYPE_MODE)
        buffer_printf(out, "%d", *(const int *)field);
    else
        value_show(ours, field, out);
}

void settings_each_pgbouncer(const struct settings *settings,
                             void (*visit)(const struct setting_view *view, void *context),
                             void *context)
{
    for (size_t i = 0; i < pgbouncer_setting_count; i++) {
        const struct pgbouncer_setting *row = &pgbouncer_table[i];
        struct buffer shown = { 0 };
        struct setting_view view = {
            .name = row->name,
            .value = settings->pgbouncer_values[i],
            .default_value = row->default_value,
            .description = "",
            .needs_restart = row->needs_restart,
        };
        if (!view.value && has_twin(row))
            show_twin(settings, row, &shown);
        if (!view.value && has_twin(row) && (row->default_value || buffer_size(&shown) > 0))
            view.value = buffer_text(&shown);
        else if (!view.value && row->type == PGBOUNCER_INT && !row->default_value)
            view.value = "0";
        else if (view.value && *view.value && strcmp(row->name, "auth_ldap_options") == 0)
            view.value = "*****";
        visit(&view, context);
        buffer_free(&shown);
    }
}
