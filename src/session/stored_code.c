#include "session/stored_code.h"

#include "base/clock.h"

#include <sys/param.h>

void stored_code_add(struct stored_code *code, const struct catalog *catalog,
                     const struct name_set *names, bool writes)
{
    if (!code->names.count)
        code->generation = catalog->generation;
    code->checked_since = 0;
    name_set_merge(&code->names, names, writes ? NAME_IS_WRITTEN : 0);
}

/* Other names, such as a cursor's, may be new in every transaction. */
static bool has_new_object(const struct catalog *catalog, const struct name_set *names,
                           bool *has_new_names)
{
    for (uint32_t position = 0, entry; (entry = name_set_next(names, &position));) {
        if (entry & NAME_IS_INERT || catalog_has_seen(catalog, entry))
            continue;
        *has_new_names = true;
        if (entry & NAME_IS_OBJECT)
            return true;
    }
    return false;
}

bool stored_code_is_known(struct catalog *catalog, const struct name_set *names, int64_t now)
{
    bool has_new_names = false;
    return catalog_was_checked_since(catalog, catalog_oldest_good_check(catalog, now)) &&
           !catalog_is_ageing(catalog, now) && !has_new_object(catalog, names, &has_new_names);
}

bool stored_code_names_new_object(const struct stored_code *code, const struct catalog *catalog,
                                  const struct name_set *names)
{
    for (uint32_t position = 0, entry;
         !code->names.has_overflowed && (entry = name_set_next(names, &position));)
        if ((entry & (NAME_IS_OBJECT | NAME_IS_INERT)) == NAME_IS_OBJECT &&
            !catalog_has_seen(catalog, entry) && !name_set_has(&code->names, entry) &&
            !name_set_has(&code->names, entry | NAME_IS_WRITTEN))
            return true;
    return false;
}

bool stored_code_needs_check(struct stored_code *code, struct catalog *catalog, bool may_help)
{
    if (!code->names.count)
        return false;
    if (!code->checked_since) {
        int64_t now = clock_now_us();
        if (catalog_is_near_expiry(catalog, now))
            catalog_catch_up(catalog);
        bool is_due = has_new_object(catalog, &code->names, &code->has_new_names) ||
                      (may_help && catalog_claim_check(catalog, now));
        code->checked_since = is_due ? now : catalog_oldest_good_check(catalog, now);
    }
    return !catalog_was_checked_since(catalog, code->checked_since);
}

struct effects stored_code_conclude(struct stored_code *code, const struct catalog *catalog)
{
    struct effects overlooked = stored_code_overlooked(code, catalog);
    code->has_new_names |= code->generation != catalog->generation;
    for (uint32_t position = 0, entry; code->has_new_names && !code->has_failed &&
                                       (entry = name_set_next(&code->names, &position));)
        if (!(entry & NAME_IS_INERT))
            catalog_note_seen(catalog, entry);
    stored_code_clear(code);
    return overlooked;
}

void stored_code_clear(struct stored_code *code)
{
    name_set_clear(&code->names);
    code->checked_since = 0;
    code->has_new_names = code->has_failed = code->defines_reset = false;
}
