#include "session/precaution.h"

#include "session/learned.h"
#include "session/startup_name.h"

enum { BACKENDS_FOR_A_CONFLICT = 4, CONFLICTS_FOR_CODE_IN_USE = 500 };
enum { PINS_FOR_LONG = SQL_PREPARE | SQL_LISTEN | SQL_TEMP | SQL_HOLD | SQL_LOAD | SQL_SEED };

static struct span settings_of(const struct session *session)
{
    return span_of(&session->own_defaults_hash, sizeof session->own_defaults_hash);
}

static bool has_unreadable_code(const struct pool *pool)
{
    return suspects_include_unreadable(suspects_of(pool->catalog.suspects));
}

/* Whether no process has ever counted more conflicts in that pool. */
static bool stays_within(const struct pool *pool, uint32_t conflicts)
{
    struct span subject = span_of(&conflicts, sizeof conflicts);
    if (pool_count_conflicts(pool) > conflicts)
        learned_add(pool, LESSON_HAS_MORE_CONFLICTS, subject);
    return !learned_has(pool, LESSON_HAS_MORE_CONFLICTS, subject);
}

static bool has_few_conflicts(const struct pool *pool)
{
    return stays_within(pool, pool->settings.size / BACKENDS_FOR_A_CONFLICT);
}

/*
 * The first session of its kind cannot be known by what others have done. Migrations mostly come
 * from psql, or through JDBC or Go's lib/pq, which always send DateStyle.
 */
static bool may_be_migration(const struct session *session)
{
    const char *name = pairs_find(atom_span(session->startup), "application_name");
    return pairs_find(atom_span(session->startup), "datestyle") ||
           (name && strcmp(name, "psql") == 0);
}

static bool is_due(const struct session *session, const struct pool *pool)
{
    bool has_code = has_unreadable_code(pool),
         keeps_backend = !pool->settings.policy.releases_after_transaction;
    if (session->takes_precaution || (has_code && keeps_backend))
        return true;
    /* Extensions bring much such code that nobody calls. */
    if (has_code && learned_has(pool, LESSON_RUNS_UNREADABLE_CODE, span_of(NULL, 0)))
        return stays_within(pool, CONFLICTS_FOR_CODE_IN_USE);
    return (has_code || learned_has(pool, LESSON_GETS_TIED, settings_of(session)) ||
            (keeps_backend && may_be_migration(session))) &&
           has_few_conflicts(pool);
}

uint64_t precaution_mask(const struct session *session, const struct pool *pool)
{
    uint64_t mask = is_due(session, pool) ? SQL_MASK_OF_ALL : 0;
    if (startup_name_is_reset_by_code(session, pool) && has_few_conflicts(pool))
        mask |= sql_setting_mask("application_name");
    return mask;
}

void precaution_note_request(struct tracker *tracker, const struct sql_result *scan, bool prepares)
{
    struct session *session = tracker->session;
    const struct pool *pool = pool_of(tracker->backend);
    bool keeps_backend = !pool->settings.policy.releases_after_transaction;
    uint32_t flags = tracker_flags_of(tracker, scan);
    /* Most clients open blocks, which is too weak a reason for a pool that can bear no conflict. */
    bool opens_block = scan->block == SQL_BLOCK_MAY_OPEN &&
                       (keeps_backend || pool->settings.size >= BACKENDS_FOR_A_CONFLICT);
    if (opens_block || flags & (PINS_FOR_LONG | SQL_ADVISORY | SQL_DOUBT) ||
        (prepares && keeps_backend))
        learned_add(pool, LESSON_GETS_TIED, settings_of(session));
    /* Migrations are where dynamic SQL comes late in a transaction, and they are rare. */
    session->takes_precaution |=
        scan->flags & SQL_DEFINES || (flags & PINS_FOR_LONG && has_unreadable_code(pool));
}
