/*
 * sync_settings.h - makes a backend's settings and role those of a session, by replaying them as
 * SET commands. A backend is opened without any, since startup options would outlive DISCARD ALL.
 */
#pragma once

#include "session/tracker.h"

/* Under it, a query in a serializable, read-only transaction waits for other transactions. */
#define DEFERRABLE_SETTING "default_transaction_deferrable"

/* Whether another client may have left a setting there that we do not know of. */
static inline bool sync_settings_is_dirty(const struct backend *backend,
                                          const struct session *session)
{
    return backend->state.dirtied_by && (!session || session->id != backend->state.dirtied_by);
}

/* Makes the next sync set everything again, so that the server judges the right to each setting. */
static inline void sync_settings_distrust(struct backend *backend)
{
    if (backend->state.settings)
        backend->state.dirtied_by = UINT64_MAX;
}

/* Makes the next lease begin with a sync, even if there is nothing to set. */
static inline void sync_settings_force(struct backend *backend)
{
    backend->state.dirtied_by = UINT64_MAX;
}

static inline bool sync_settings_is_due(const struct tracker *tracker)
{
    return tracker->backend->state.settings != tracker->session->settings ||
           sync_settings_is_dirty(tracker->backend, tracker->session);
}

/* Whether the server cannot refuse that sync, so that the client need not wait for it. */
bool sync_settings_is_harmless(const struct tracker *tracker);

enum sync_occasion {
    SYNC_AHEAD,     /* for a new lease, and the client's requests follow at once */
    SYNC_AWAITED,   /* for a new lease, and the client waits; that may take a second sync */
    SYNC_OWN_RESET, /* the client's own RESET has taken startup settings away; it waits */
};

/* Starts the internal query. `done` must pass its error, if only an empty one, to the next call. */
void sync_settings_start(struct tracker *tracker, enum sync_occasion occasion,
                         internal_query_handler *done, void *context);
void sync_settings_finish(struct tracker *tracker, struct span error);

/* On a backend that has just been reset. `done` gets the backend. */
void sync_settings_after_reset(struct backend *backend, struct atom *settings,
                               internal_query_handler *done);

/* The same as the text of one Query. */
void sync_settings_write_script(struct buffer *sql, struct span settings);

/*
 * In a transaction, puts back the startup settings that a RESET has taken away. Reading the
 * session's state there would take the transaction's snapshot, so the scanner's word is taken.
 */
void sync_settings_restore_startup(struct tracker *tracker, internal_query_handler *done,
                                   void *context);

/* The same within the client's group, ahead of a message of that type, if an Execute has reset any.
 */
void sync_settings_restore_in_group(struct tracker *tracker, uint8_t next);

/* First in an internal query outside a transaction, so that it never waits. `may_be_set` is pairs.
 */
void sync_settings_forbid_deferring(struct backend *backend, struct span may_be_set);
