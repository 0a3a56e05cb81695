#include "session/defaults.h"

#include "base/clock.h"
#include "session/bind_message.h"
#include "session/learned.h"
#include "session/prepared.h"
#include "session/startup_name.h"

#include <sys/param.h>

/* With `has_arguments`, values that are out of sight will be there when it runs. */
static uint64_t reset_by_call(const struct sql_fact *call, const struct message *bind,
                              bool has_arguments)
{
    struct span value = { 0 }, name = span_of_text(call->name);
    bool is_shown = bind_find_value(bind, call->value_parameter, &value);
    bool may_be_null =
        call->value_is_null || (is_shown ? !value.data : has_arguments && call->value_parameter);
    if (call->name_parameter && !bind_find_value(bind, call->name_parameter, &name))
        return has_arguments && may_be_null ? SQL_MASK_OF_ALL : 0;
    char text[SQL_MAX_IDENTIFIER + 1] = "";
    if (name.size)
        memcpy(text, name.data, MIN(name.size, SQL_MAX_IDENTIFIER));
    return name.data && (may_be_null || sql_value_names_default(
                                            text, is_shown ? value : span_of_text(call->value)))
               ? sql_setting_mask(text)
               : 0;
}

/* With `is_enclosed`, nothing can follow even a RESET that is a statement by itself. */
static uint64_t reset_within(const struct catalog *catalog, const struct sql_result *scan,
                             const struct message *bind, bool is_enclosed)
{
    /* VACUUM and its like fire none of a table's triggers. */
    struct effects effects =
        scan->is_single && scan->may_stand_alone && !(scan->flags & (SQL_OPAQUE | SQL_PREPARE))
            ? suspects_reached_by(suspects_of(catalog->suspects), &scan->names, 0)
            : stored_code_effects_of(catalog, scan);
    effects_add(&effects,
                (struct effects){ .flags = scan->flags, .resets = scan->resets | scan->may_reset });
    uint64_t mask = effects_may_reset(effects);
    if (scan->flags & SQL_DEFINES && !scan->is_single)
        mask |= effects_may_reset(stored_code_defined_by(catalog, scan));
    for (uint32_t i = 0; i < scan->fact_count; i++) {
        const struct sql_fact *fact = &scan->facts[i];
        if (fact->kind == SQL_FACT_SET_CONFIG)
            mask |= reset_by_call(fact, bind, bind || is_enclosed);
        else if (fact->kind == SQL_FACT_RESET && is_enclosed)
            mask |= sql_setting_mask(fact->name);
        else if (fact->kind == SQL_FACT_RESET_ALL && is_enclosed)
            mask |= ~SQL_MASK_OF_ROLE;
    }
    return mask;
}

/* What SQL's PREPARE has named is forgotten by now, and may have been replaced. */
static uint64_t reset_by_execute(const struct tracker *tracker, const char *name)
{
    static const struct sql_result of_any_name = { .names = { 1, .few = { KEY_OF_ANY_NAME } } };
    const struct prepared *prepared = prepared_find(tracker->session, name);
    return reset_within(tracker_catalog(tracker),
                        prepared ? &prepared->statement->scan : &of_any_name, NULL, true);
}

/* A cursor or a deferred trigger may yet run code that has been replaced since it was judged. */
static uint64_t reset_by_earlier(const struct tracker *tracker, const struct sql_result *scan)
{
    if (scan->rolls_back || tracker->backend->pending.status == 'E')
        return 0;
    return effects_may_reset(
        stored_code_overlooked(&tracker->stored_code, tracker_catalog(tracker)));
}

uint64_t defaults_required(const struct tracker *tracker, const struct sql_result *scan,
                           const struct message *bind)
{
    uint64_t mask = reset_by_earlier(tracker, scan);
    if (scan->runs_no_code)
        return mask | scan->resets;
    mask |= reset_within(tracker_catalog(tracker), scan, bind, false);
    for (uint32_t i = 0; scan->flags & SQL_EXECUTE && i < scan->fact_count; i++)
        if (scan->facts[i].kind == SQL_FACT_EXECUTE)
            mask |= reset_by_execute(tracker, scan->facts[i].name);
    return mask | tracker->changes.defined_resets;
}

uint64_t defaults_needed(const struct session *session, const struct pool *pool)
{
    const struct suspects *suspects = suspects_of(pool->catalog.suspects);
    return (session->inner_resets | (suspects ? suspects->resets : 0)) & ~SQL_MASK_OF_NAME;
}

uint64_t defaults_wanted(const struct session *session, const struct pool *pool)
{
    return precaution_mask(session, pool) | session->inner_resets | defaults_needed(session, pool);
}

static bool is_among(const struct session *session, struct pair pair, uint64_t mask)
{
    return sql_mask_has(mask, pair.name) && session_default_matters(session, pair);
}

bool defaults_next_lacking(const struct tracker *tracker, uint64_t mask, struct span *rest,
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
    return defaults_next_lacking(tracker, mask, &rest, &(struct pair){ 0 });
}

bool defaults_forbid(const struct tracker *tracker, uint64_t required)
{
    return defaults_are_lacking(tracker, required & ~SQL_MASK_OF_NAME);
}

static bool choose(const struct session *session, uint64_t mask, uint64_t *old_mask,
                   struct atom **defaults)
{
    if (mask == *old_mask)
        return true;
    struct buffer chosen = { 0 };
    struct span rest = atom_span(session->startup);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (is_among(session, pair, mask))
            pairs_set(&chosen, pair.name, pair.value);
    *old_mask = mask;
    return atom_take(defaults, &chosen);
}

bool defaults_choose(struct session *session, const struct pool *pool)
{
    return choose(session, defaults_wanted(session, pool), &session->defaults_mask,
                  &session->defaults) &&
           choose(session, defaults_needed(session, pool), &session->least_mask,
                  &session->least_defaults);
}

static struct span bytes_of(struct pair pair)
{
    return span_of(pair.name, strlen(pair.name) + 1 + strlen(pair.value));
}

void defaults_learn(struct tracker *tracker, uint64_t mask)
{
    struct span rest = atom_span(tracker->session->startup);
    tracker->session->inner_resets |= mask;
    for (struct pair pair; defaults_next_lacking(tracker, mask, &rest, &pair);)
        learned_add(pool_of(tracker->backend), LESSON_MUST_BE_DEFAULT, bytes_of(pair));
}

static bool is_whole_date_style(const char *value)
{
    return (strcasestr(value, "mdy") || strcasestr(value, "dmy") || strcasestr(value, "ymd")) &&
           (strcasestr(value, "iso") || strcasestr(value, "sql"));
}

bool defaults_note_backend(struct session *session, const struct backend *backend)
{
    struct span rest = atom_span(session->startup);
    for (struct pair pair; backend->login.overrides_date_style && pairs_next(&rest, &pair);)
        if (strcmp(pair.name, "datestyle") == 0 && !is_whole_date_style(pair.value)) {
            session->inner_resets |= sql_setting_mask(pair.name);
            learned_add(pool_of(backend), LESSON_MUST_BE_DEFAULT, bytes_of(pair));
            return backend_has_default(backend, pair.name);
        }
    return true;
}

bool defaults_forbid_long_query(struct tracker *tracker, const struct sql_result *scan)
{
    uint64_t mask =
        reset_within(tracker_catalog(tracker), scan, NULL, true) | tracker->changes.defined_resets;
    if (!defaults_forbid(tracker, mask))
        return false;
    defaults_learn(tracker, mask);
    return true;
}

void defaults_recall(struct session *session, struct pool *pool)
{
    struct span rest = atom_span(session->startup);
    const char *encoding = pairs_find(rest, "client_encoding");
    if (encoding && learned_has(pool, LESSON_IS_FOREIGN_ENCODING, span_of_text(encoding)))
        session_note_encoding(session, true);
    if (session->startup)
        catalog_was_checked_since(&pool->catalog,
                                  catalog_oldest_good_check(&pool->catalog, clock_now_us()));
    session->has_own_defaults |= startup_name_is_reset_by_code(session, pool);
    if (!session->has_own_defaults)
        return;
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (learned_has(pool, LESSON_MUST_BE_DEFAULT, bytes_of(pair)))
            session->inner_resets |= sql_setting_mask(pair.name);
}

void defaults_note_greeting(struct session *session, const struct pool *pool)
{
    session_note_greeting(session);
    if (session->has_foreign_encoding)
        learned_add(pool, LESSON_IS_FOREIGN_ENCODING,
                    span_of_text(pairs_find(atom_span(session->startup), "client_encoding")));
}
