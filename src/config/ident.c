/* A line is: the map's name, a system name, and a database user or the word all. */
#include "config/ident.h"

#include "parse/hba_fields.h"

#include <stdlib.h>

enum { MAP, SYSTEM_NAME, USER, FIELD_COUNT };

struct mapping {
    struct mapping *next;
    struct hba_word words[FIELD_COUNT];
    uint8_t *storage; /* of the words */
};

struct ident {
    struct mapping *mappings;
};

static bool take_words(struct hba_source *source, const struct hba_fields *fields,
                       struct mapping *mapping)
{
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        struct span words = fields->field[i];
        if (fields->count != FIELD_COUNT || !hba_next_word(&words, &mapping->words[i]) ||
            words.size > 0)
            return HBA_ERROR(source, "expected a map's name, a system name and a database user");
    }
    const char *flaw = NULL;
    if (mapping->words[SYSTEM_NAME].text[0] == '/')
        flaw = "regular expressions are not understood; list each name";
    else if (hba_word_is_group(mapping->words[USER], false))
        flaw = "role membership is not looked up; list each user";
    /* PgBouncer takes these as plain names. */
    if (flaw)
        problems_add(source->problems, !source->is_pgbouncer, source->path, source->line, "%s",
                     flaw);
    return true;
}

static void load_line(struct hba_source *source, struct span line, void *context)
{
    struct ident *ident = context;
    struct hba_fields fields;
    if (!hba_split_line(source, line, &fields))
        return;
    struct mapping mapping = { .next = ident->mappings, .storage = fields.storage };
    if (fields.count == 0 || !take_words(source, &fields, &mapping)) {
        free(fields.storage);
        return;
    }
    struct mapping *kept = malloc(sizeof *kept);
    if (kept) {
        *kept = mapping;
        ident->mappings = kept;
    } else {
        free(fields.storage);
        problems_error(source->problems, source->path, source->line, "out of memory");
    }
}

struct ident *ident_load(struct files *files, const char *path, bool is_pgbouncer,
                         struct problems *problems)
{
    size_t earlier_errors = problems->errors;
    struct hba_source source = { files, problems, path, .is_pgbouncer = is_pgbouncer };
    struct ident *ident = calloc(1, sizeof *ident);
    struct span contents = { 0 };
    int error = *path ? files_read(files, path, &contents) : 0;
    if (!ident)
        problems_error(problems, path, 0, "out of memory");
    else if (error)
        problems_error(problems, path, 0, "cannot read auth_ident_file: %s", strerror(-error));
    else if (files_check_text(contents, path, problems))
        hba_each_line(&source, contents, NULL, load_line, ident);
    if (problems->errors == earlier_errors)
        return ident;
    ident_free(ident);
    return NULL;
}

void ident_free(struct ident *ident)
{
    while (ident && ident->mappings) {
        struct mapping *mapping = ident->mappings;
        ident->mappings = mapping->next;
        free(mapping->storage);
        free(mapping);
    }
    free(ident);
}

bool ident_has_map(const struct ident *ident, const char *map)
{
    for (const struct mapping *each = ident->mappings; each; each = each->next)
        if (strcmp(each->words[MAP].text, map) == 0)
            return true;
    return false;
}

bool ident_allows(const struct ident *ident, const char *map, const char *user, ident_test *test,
                  const void *context)
{
    for (const struct mapping *each = ident->mappings; each; each = each->next) {
        struct hba_word allowed = each->words[USER];
        /* As in PostgreSQL, only in lower case: a user may well be called ALL. */
        bool is_all = !allowed.quoted && strcmp(allowed.text, "all") == 0;
        if (strcmp(each->words[MAP].text, map) == 0 &&
            (is_all || strcmp(allowed.text, user) == 0) &&
            test(each->words[SYSTEM_NAME].text, context))
            return true;
    }
    return false;
}
