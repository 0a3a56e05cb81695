#include "session/defaults.h"

#include "base/clock.h"
#include "session/bind_message.h"
#include "session/learned.h"
#include "session/prepared.h"

#include <sys/param.h>

enum { PINS_FOR_LONG = SQL_PREPARE | SQL_LISTEN | SQL_TEMP | SQL_HOLD | SQL_LOAD | SQL_SEED };

static uint64_t reset_by_call(const struct sql_fact *call, const struct message *bind)
{
    struct span value, name;
    if (!call->value_is_null &&
        (!bind_find_value(bind, call->value_parameter, &value) || value.data))
        return 0;
    if (!call->name_parameter)
        return sql_setting_mask(call->name);
    if (!bind_find_value(bind, call->name_parameter, &name) || !name.data)
        return 0;
    char text[SQL_MAX_IDENTIFIER + 1] = "";
    memcpy(text, name.data, MIN(name.size, SQL_MAX_IDENTIFIER));
    return sql_setting_mask(text);
}

/* A guard cannot tell SET ROLE NONE, or a custom setting that is set to nothing, from a reset. */
static bool looks_like_reset(const struct sql_fact *fact)
{
    return setting_is_role(fact->name) ||
           (strchr(fact->name, '.') && fact->has_value && !fact->value[0]);
}

/* With `is_enclosed`, nothing can follow even a RESET that is a statement by itself. */
static void add_resets(struct inner_resets *resets, const struct catalog *catalog,
                       const struct sql_result *scan, const struct message *bind, bool is_enclosed)
{
    static const struct name_set any = { 1, .few = { KEY_OF_ANY_NAME } };
    /* VACUUM and its like fire none of a table's triggers. */
    struct effects effects =
        scan->is_single && scan->may_stand_alone && !scan->is_call
            ? suspects_reached_by(suspects_of(catalog->suspects), &scan->names, 0)
            : stored_code_effects_of(catalog, scan);
    /* A computed value in stored code counts too: its SET clause may hide a reset from a guard. */
    resets->plain |= scan->resets | effects.resets;
    resets->perhaps |=
        (scan->flags & SQL_DOUBT ? SQL_MASK_OF_ALL : scan->may_reset) | effects_may_reset(effects);
    resets->is_at_commit |=
        (scan->flags | effects.flags) & SQL_DOUBT
            ? suspects_reached_by(suspects_of(catalog->suspects), &any, 0).resets_at_commit
            : effects.resets_at_commit;
    resets->defined |= scan->defined_resets;
    if (scan->flags & SQL_DEFINES)
        resets->defined |=
            effects_may_reset(suspects_named_by(suspects_of(catalog->suspects), &scan->names));
    /* A client that is about to be pinned has no later chance. */
    if ((scan->flags | effects.flags) & PINS_FOR_LONG && catalog->suspects)
        resets->later |= suspects_of(catalog->suspects)->may_reset;
    for (uint32_t i = 0; i < scan->fact_count; i++) {
        const struct sql_fact *fact = &scan->facts[i];
        if (fact->kind == SQL_FACT_SET_CONFIG)
            resets->plain |= reset_by_call(fact, bind);
        else if (fact->kind == SQL_FACT_RESET && is_enclosed)
            resets->plain |= sql_setting_mask(fact->name);
        else if (fact->kind == SQL_FACT_RESET_ALL && is_enclosed)
            resets->plain |= ~SQL_MASK_OF_ROLE;
        else if (fact->kind == SQL_FACT_SET && looks_like_reset(fact))
            resets->later |= sql_setting_mask(fact->name);
    }
}

struct inner_resets defaults_reset_by(const struct tracker *tracker, const struct sql_result *scan,
                                      const struct message *bind)
{
    struct inner_resets resets = { 0 };
    add_resets(&resets, tracker_catalog(tracker), scan, bind, false);
    /* A cursor, or a statement of SQL's, runs what an earlier statement has named. */
    if (scan->flags & (SQL_FETCH | SQL_EXECUTE))
        resets.perhaps |= tracker->session->inner_resets;
    for (uint32_t i = 0; scan->flags & SQL_EXECUTE && i < scan->fact_count; i++) {
        const struct prepared *prepared = scan->facts[i].kind == SQL_FACT_EXECUTE
                                              ? prepared_find(tracker->session, scan->facts[i].name)
                                              : NULL;
        if (prepared)
            add_resets(&resets, tracker_catalog(tracker), &prepared->statement->scan, NULL, true);
    }
    return resets;
}

static bool is_among(const struct session *session, struct pair pair, uint64_t mask)
{
    return sql_mask_has(mask, pair.name) && session_default_matters(session, pair);
}

static bool next_lacking(const struct tracker *tracker, uint64_t mask, struct span *rest,
                         struct pair *pair)
{
    while (mask && pairs_next(rest, pair))
        if (is_among(tracker->session, *pair, mask) &&
            !backend_has_default(tracker->backend, pair->name))
            return true;
    return false;
}

bool defaults_are_lacking(const struct tracker *tracker, uint64_t mask)
{
    struct span rest = atom_span(tracker->session->startup);
    return next_lacking(tracker, mask, &rest, &(struct pair){ 0 });
}

bool defaults_choose(struct session *session, const struct pool *pool)
{
    uint64_t mask = defaults_wanted(session, pool);
    if (mask == session->defaults_mask)
        return true;
    struct buffer chosen = { 0 };
    struct span rest = atom_span(session->startup);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (is_among(session, pair, mask))
            pairs_set(&chosen, pair.name, pair.value);
    session->defaults_mask = mask;
    return atom_take(&session->defaults, &chosen);
}

static struct span bytes_of(struct pair pair)
{
    return span_of(pair.name, strlen(pair.name) + 1 + strlen(pair.value));
}

void defaults_learn(struct tracker *tracker, uint64_t mask)
{
    struct span rest = atom_span(tracker->session->startup);
    tracker->session->inner_resets |= mask;
    for (struct pair pair; next_lacking(tracker, mask, &rest, &pair);)
        learned_add(pool_of(tracker->backend), LESSON_MUST_BE_DEFAULT, bytes_of(pair));
}

bool defaults_forbid_long_query(struct tracker *tracker, const struct sql_result *scan)
{
    struct inner_resets resets = { 0 };
    add_resets(&resets, tracker_catalog(tracker), scan, NULL, true);
    uint64_t mask = resets.plain | resets.perhaps | tracker->guard.defined;
    if (!defaults_are_lacking(tracker, mask))
        return false;
    defaults_learn(tracker, mask);
    return true;
}

void defaults_recall(struct session *session, struct pool *pool)
{
    struct span rest = atom_span(session->startup);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (learned_has(pool, LESSON_MUST_BE_DEFAULT, bytes_of(pair)))
            session->inner_resets |= sql_setting_mask(pair.name);
    catalog_was_checked_since(&pool->catalog,
                              catalog_oldest_good_check(&pool->catalog, clock_now_us()));
}
