/*
 * replay.h - makes a backend's settings and role those of a session, by replaying them as SET
 * commands. Startup options would outlive DISCARD ALL, so a shared backend is opened with no more
 * of them than defaults.h calls for, and those are replayed like the rest.
 */
#pragma once

#include "session/tracker.h"

/* Whether another client may have left a setting there that we do not know of. */
static inline bool replay_is_dirty(const struct backend *backend, const struct session *session)
{
    return backend->state.dirtied_by && (!session || session->id != backend->state.dirtied_by);
}

/* Makes the next replay set everything again, so that the server judges the right to each. */
static inline void replay_distrust(struct backend *backend)
{
    if (backend->state.settings)
        backend->state.dirtied_by = UINT64_MAX;
}

/* Makes the next lease begin with a replay, even if there is nothing to set. */
static inline void replay_force(struct backend *backend)
{
    backend->state.dirtied_by = UINT64_MAX;
}

/* Whether another client may have made random() predictable there. */
static inline bool replay_must_reseed(const struct tracker *tracker)
{
    uint64_t seeded_by = tracker->backend->state.seeded_by;
    return seeded_by && seeded_by != tracker->session->id;
}

static inline bool replay_is_due(const struct tracker *tracker)
{
    return tracker->backend->state.settings != tracker->session->settings ||
           replay_is_dirty(tracker->backend, tracker->session) || replay_must_reseed(tracker);
}

/*
 * Whether it can go in a prologue, so that the client need not wait for it: it would fail on any
 * other backend as well, and does not change the encoding.
 */
bool replay_can_go_ahead(const struct tracker *tracker);

/* Appends its statements for a prologue, and takes it for done. */
void replay_list_ahead(struct tracker *tracker, struct buffer *statements);

/*
 * Starts it as an internal query, for which the client waits; that may take a second one. With
 * `same_client`, the backend has just served that session. `done` must pass its error, if only an
 * empty one, to the next call.
 */
void replay_start(struct tracker *tracker, bool same_client, internal_query_handler *done,
                  void *context);
void replay_finish(struct tracker *tracker, struct span error);

/* On a backend that has just been reset. `done` gets the backend. */
void replay_after_reset(struct backend *backend, struct atom *settings,
                        internal_query_handler *done);

/* Likewise, gives random() a seed that nobody knows. */
void replay_reseed(struct backend *backend, internal_query_handler *done);

/* The statements of replay_after_reset(), as the text of one Query. */
void replay_write_script(struct buffer *sql, const struct backend *backend, struct span settings);

/*
 * Appends the statements that put back the startup settings in `resets` (see tracker_list_reset()),
 * each with its terminator. Returns their number.
 */
uint32_t replay_list_startup(struct buffer *statements, const struct session *session,
                             struct span resets);

/* Whether the statement for that one of the `resets` takes the transaction's snapshot. */
bool replay_restores_by_query(struct pair reset);

/*
 * A replay has failed. If that was over a module's setting, which an earlier backend had taken
 * unchecked, the session loses it, as it would once the server had loaded the module there.
 */
bool replay_drop_refused(struct tracker *tracker, struct span error);
