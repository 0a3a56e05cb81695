/*
 * startup_resets.h - makes RESET return to a client's startup settings. To a shared backend those
 * are ordinary SETs, which a RESET takes away, so they are set again right behind it: within the
 * client's Query, or as hidden messages in its group. A reset in the middle of a statement needs a
 * backend with those defaults (defaults.h). Where the catalog cannot be checked first, and may lack
 * code that does so, a guard follows the statement and fails its transaction if a setting is lost.
 */
#pragma once

#include "session/defaults.h"

/* What the client is told in place of a guard's error, or if its statement is not run at all. */
extern const struct refusal startup_reset_refusal;
bool startup_resets_is_guard_error(struct span fields);

/* Adds to `resets`, as pairs, the startup settings that a text's own commands take away. */
void startup_resets_list(const struct tracker *tracker, const struct sql_result *scan,
                         struct buffer *resets);

/* For a request of that type that is about to be sent. */
void startup_resets_guard(struct tracker *tracker, uint8_t type, const struct sql_result *scan,
                          bool doubts_catalog);

/* Whether a Query that the tracker has noted may need statements of ours. */
static inline bool startup_resets_may_splice(const struct tracker *tracker,
                                             const struct sql_result *scan)
{
    return tracker->guard.is_due ||
           (tracker->changes.affects_lexing && tracker_flags_of(tracker, scan) & SQL_RESETS);
}

/*
 * Writes a Query's text with our statements in it, and its terminator. False if it needs none.
 * No other spliced Query may be pending.
 */
bool startup_resets_splice(struct tracker *tracker, struct span text, const struct sql_result *scan,
                           struct buffer *out);

/* A statement of that Query is complete. Returns whether the next one is ours. */
bool startup_resets_note_complete(struct tracker *tracker);

/* Copies the fields of an error in that Query, with the position as in the client's own text. */
void startup_resets_correct_error(const struct tracker *tracker, struct span fields,
                                  struct buffer *out);

/* A Query has been sent. DISCARD ALL must stand alone in one, so this follows it. */
void startup_resets_follow_query(struct tracker *tracker, const struct sql_result *scan);

/* An Execute has been sent; `binding` is from tracker_note_execute(). */
void startup_resets_follow_execute(struct tracker *tracker, struct binding binding);

/*
 * At the end of a request in a transaction. Reading the session's state there would take the
 * transaction's snapshot, so the scanner's word is taken.
 */
void startup_resets_restore_in_transaction(struct tracker *tracker, internal_query_handler *done,
                                           void *context);
