/*
 * stored_code.h - what a lease's statements can reach through the names in them.
 *
 * Each statement is judged at once, by whatever the pool knows of the catalog. The names are kept,
 * and judged again if that knowledge changes before the backend is given up. It is not given up
 * until a check of the catalog is recent enough for them: newer than they are, if one of them has
 * not been met before.
 */
#pragma once

#include "backend_pool/pool.h"

/* All zero is none. */
struct stored_code {
    struct name_set names;
    uint32_t generation;   /* of the catalog by which all of them have been judged */
    int64_t checked_since; /* the check that they need was sent then or later; 0 if not settled */
    bool has_new_names;
    bool has_failed;    /* so a name in it may not exist yet */
    bool defines_reset; /* code that may reset a setting: open transactions cannot look for it */
};

static inline bool stored_code_is_involved(const struct stored_code *code)
{
    return code->names.count > 0;
}

/* What that text can reach, as far as is known. */
static inline struct effects stored_code_effects_of(const struct catalog *catalog,
                                                    const struct sql_result *scan)
{
    return suspects_reached_by(suspects_of(catalog->suspects), &scan->names,
                               scan->flags & SQL_WRITES ? NAME_IS_WRITTEN : 0);
}

/* What the code may do that a definition makes, or ties to a table or a view. */
static inline struct effects stored_code_defined_by(const struct catalog *catalog,
                                                    const struct sql_result *scan)
{
    struct effects effects = suspects_named_by(suspects_of(catalog->suspects), &scan->names);
    effects.resets |= scan->defined_resets;
    return effects;
}

/* What the earlier statements reach, if the catalog has changed since they were judged. */
static inline struct effects stored_code_overlooked(const struct stored_code *code,
                                                    const struct catalog *catalog)
{
    if (!code->names.count || code->generation == catalog->generation)
        return (struct effects){ 0 };
    return suspects_reached_by(suspects_of(catalog->suspects), &code->names, 0);
}

/* For a statement that is about to run. */
void stored_code_add(struct stored_code *code, const struct catalog *catalog,
                     const struct name_set *names, bool writes);

/* Whether those statements can be judged without a check, for a text that stands alone. */
bool stored_code_is_known(struct catalog *catalog, const struct name_set *names, int64_t now);

/* Whether they name a routine or relation that neither an earlier lease nor `code` has. */
bool stored_code_names_new_object(const struct stored_code *code, const struct catalog *catalog,
                                  const struct name_set *names);

/* No more statements are to come before the judgement. With `may_help`, also if it is ageing. */
bool stored_code_needs_check(struct stored_code *code, struct catalog *catalog, bool may_help);

/* DDL may have been committed while they ran. */
static inline void stored_code_note_end(struct stored_code *code, const struct catalog *catalog)
{
    if (code->checked_since && code->checked_since < catalog->record->changed_at)
        code->checked_since = catalog->record->changed_at;
}

/* Once no check is needed. Returns what had been overlooked, if anything, and forgets the names. */
struct effects stored_code_conclude(struct stored_code *code, const struct catalog *catalog);

void stored_code_clear(struct stored_code *code);
