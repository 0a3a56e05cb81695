#include "session/snapshot.h"

#include "session/replay.h"
#include "session/startup_resets.h"

static bool names_strict_level(struct span text)
{
    return span_mentions(text, "serializable") || span_mentions(text, "repeatable");
}

static void note_isolation(struct tracker *tracker, const struct sql_result *scan, struct span text)
{
    struct session *session = tracker->session;
    if (!(scan->runs_no_code || scan->block != SQL_BLOCK_STAYS) ||
        !span_mentions(text, "isolation"))
        return;
    bool is_strict = names_strict_level(text);
    session->isolation.is_strict |= is_strict;
    /* Where state is not tracked, a new default does not show in its settings. */
    if (!tracker_tracks_state(tracker) &&
        (span_mentions(text, "default_") || span_mentions(text, "characteristics")))
        session->isolation.may_default_to_strict = is_strict;
}

static bool snapshot_would_tell(const struct tracker *tracker, const struct sql_result *scan)
{
    const struct backend *backend = tracker->backend;
    const struct session *session = tracker->session;
    struct span settings = atom_span(session->settings);
    const char *level = pairs_find(settings, "default_transaction_isolation");
    if (!session->isolation.is_strict && !session->isolation.may_default_to_strict &&
        !(level ? names_strict_level(span_of_text(level)) : backend->login.has_strict_isolation))
        return false;
    return !tracker_will_be_idle(tracker) || scan->block != SQL_BLOCK_STAYS ||
           (scan->runs_no_code &&
            (backend->state.may_defer || pairs_find(settings, DEFERRABLE_SETTING)));
}

static uint64_t restored_by_query(const struct tracker *tracker, const struct sql_result *scan)
{
    struct buffer resets = { 0 };
    startup_resets_list(tracker, scan, &resets);
    uint64_t mask = resets.failed ? SQL_MASK_OF_ALL : 0;
    struct span rest = buffer_span(&resets);
    for (struct pair reset; pairs_next(&rest, &reset);)
        mask |= replay_restores_by_query(reset) ? sql_setting_mask(reset.name) : 0;
    buffer_free(&resets);
    return mask;
}

uint64_t snapshot_required_defaults(struct tracker *tracker, const struct sql_result *scan,
                                    struct span text)
{
    struct session *session = tracker->session;
    bool is_first = tracker_will_be_idle(tracker) && !tracker->backend->pending.group_open &&
                    !session->undone_begin;
    bool is_too_late = !is_first && (tracker->has_snapshot || scan->ends_block);
    session->isolation.is_strict &= !is_first;
    if (is_first || is_too_late)
        session->isolation.taken_for = 0;
    note_isolation(tracker, scan, text);
    if (!is_too_late && scan->flags & SQL_RESETS) {
        session->isolation.taken_for |= restored_by_query(tracker, scan);
        if (snapshot_would_tell(tracker, scan))
            return session->isolation.taken_for;
    }
    /* The server would refuse a level that comes behind the reset, at a second try as well. */
    return session->isolation.is_strict ? session->isolation.taken_for : 0;
}
