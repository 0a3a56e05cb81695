#include "session/precaution.h"

#include "session/learned.h"

enum { BACKENDS_FOR_A_CONFLICT = 4, CONFLICTS_FOR_CODE_IN_USE = 500 };
enum { PINS_FOR_LONG = SQL_PREPARE | SQL_LISTEN | SQL_TEMP | SQL_HOLD | SQL_LOAD | SQL_SEED };

static struct span settings_of(const struct session *session)
{
    return span_of(&session->own_defaults_hash, sizeof session->own_defaults_hash);
}

static bool has_unreadable_code(const struct pool *pool)
{
    const struct suspects *suspects = suspects_of(pool->catalog.suspects);
    return suspects && suspects->flags & SQL_UNREADABLE;
}

/* Whether no process has ever counted more conflicts in that pool. */
static bool stays_within(const struct pool *pool, uint32_t conflicts)
{
    struct span subject = span_of(&conflicts, sizeof conflicts);
    if (pool_count_conflicts(pool) > conflicts)
        learned_add(pool, LESSON_HAS_MORE_CONFLICTS, subject);
    return !learned_has(pool, LESSON_HAS_MORE_CONFLICTS, subject);
}

bool precaution_is_due(const struct session *session, const struct pool *pool)
{
    bool has_code = has_unreadable_code(pool);
    /* A client that keeps its backend has no later chance. */
    if (session->takes_precaution ||
        (has_code && !pool->settings.policy.releases_after_transaction))
        return true;
    /* Extensions bring much such code that nobody calls. */
    if (has_code && learned_has(pool, LESSON_RUNS_UNREADABLE_CODE, span_of(NULL, 0)))
        return stays_within(pool, CONFLICTS_FOR_CODE_IN_USE);
    return (has_code || (!session->knows_its_backend &&
                         learned_has(pool, LESSON_GETS_TIED, settings_of(session)))) &&
           stays_within(pool, pool->settings.size / BACKENDS_FOR_A_CONFLICT);
}

static bool asks_for_process_id(const struct sql_result *scan)
{
    static const char name[] = "pg_backend_pid";
    return name_set_has(&scan->names, name_key(name, strlen(name)) | NAME_IS_OBJECT);
}

void precaution_note_request(struct tracker *tracker, const struct sql_result *scan, bool prepares)
{
    struct session *session = tracker->session;
    const struct pool *pool = pool_of(tracker->backend);
    bool keeps_backend = !pool->settings.policy.releases_after_transaction;
    /* It may rely on that number for as long as it stays. */
    session->knows_its_backend |= keeps_backend && asks_for_process_id(scan);
    if (session->knows_its_backend || session->takes_precaution)
        return;
    uint32_t flags = tracker_flags_of(tracker, scan);
    /* Most clients open blocks, which is too weak a reason for a pool that can bear no conflict. */
    bool opens_block = scan->block == SQL_BLOCK_MAY_OPEN &&
                       (keeps_backend || pool->settings.size >= BACKENDS_FOR_A_CONFLICT);
    if (opens_block || flags & (PINS_FOR_LONG | SQL_ADVISORY | SQL_DOUBT) ||
        (prepares && keeps_backend))
        learned_add(pool, LESSON_GETS_TIED, settings_of(session));
    /* Migrations are where dynamic SQL comes late in a transaction, and they are rare. */
    session->takes_precaution =
        scan->flags & SQL_DEFINES || (flags & PINS_FOR_LONG && has_unreadable_code(pool));
}
