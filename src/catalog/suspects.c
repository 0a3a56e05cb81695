#include "catalog/suspects.h"

/* Most names are not suspect, and cost no more than the search. */
static inline void add_use(struct effects *effects, const struct suspects *suspects, uint32_t entry)
{
    const struct suspect *slot =
        &suspects->slots[suspects_slot_for(suspects, entry & ~(uint32_t)NAME_USES)];
    if (slot->key)
        effects_add(effects, effects_of_use(slot->effects, entry));
}

struct effects suspects_reached_by(const struct suspects *suspects, const struct name_set *names,
                                   uint32_t use)
{
    struct effects effects = { 0 };
    if (!suspects)
        return effects;
    add_use(&effects, suspects, KEY_OF_EVERY_STATEMENT);
    for (uint32_t position = 0, entry; (entry = name_set_next(names, &position));)
        if (!(entry & NAME_IS_INERT))
            add_use(&effects, suspects, entry | use);
    return effects;
}

struct effects suspects_named_by(const struct suspects *suspects, const struct name_set *names)
{
    struct effects effects = { 0 };
    for (uint32_t position = 0, entry; suspects && (entry = name_set_next(names, &position));)
        add_use(&effects, suspects, entry | NAME_USES);
    return effects;
}

const char *suspects_next_setting(const struct suspects *suspects, uint64_t mask,
                                  struct setting_cursor *cursor)
{
    while (suspects && cursor->number < suspects->setting_count) {
        const char *name = suspects_text(suspects, cursor->at);
        cursor->at += (uint32_t)strlen(name) + 1;
        if (mask & suspects_setting_bit(cursor->number++))
            return name;
    }
    return NULL;
}
