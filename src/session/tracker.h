/*
 * tracker.h - a session while it is on a backend: notes what its statements may have done there,
 * so that the right questions can be put to the server afterwards (see read_state.h).
 * It lasts for one lease. Each part of it belongs to the module that is named there.
 */
#pragma once

#include "backend_pool/pool.h"
#include "session/session.h"

struct tracker {
    struct session *session;
    struct backend *backend;

    /* tracker.c. The first three count since the session's state was last read. */
    struct {
        uint32_t flags;                 /* SQL_* */
        struct buffer candidates;       /* pairs: settings that pg_settings would not show */
        struct buffer procedures;       /* pairs: those called, whose source may name more */
        struct buffer resets;           /* pairs: startup settings that a RESET has taken away */
        struct atom *parameters_before; /* kept once the transaction has changed one */
        bool has_run;                   /* a statement has been sent or bound */
        bool wrote;                     /* a sequence may have been used */
        bool affects_parsing; /* a setting that gives a text its meaning may have changed */
        /* standard_conforming_strings or client_encoding may have, and is not yet reported. */
        bool affects_lexing;
        bool startup_was_reset;
        bool affects_logins;
        bool resets_have_run; /* an Execute in the open group has run a RESET */
    } changes;

    /* ensure_prepared.c, and statement_replies.c for the answers. */
    struct {
        struct statement *group_unnamed; /* parsed since the last Sync */
        uint64_t described_types;        /* hash of the ParameterDescription that came last */
        bool is_again;      /* we have prepared again what the client's next message names */
        bool group_is_ours; /* and the open group holds nothing else */
    } preparing;

    /* sql_names.c */
    struct {
        struct buffer borrowed;
        struct buffer deallocations;       /* names, in the order in which their tags will come */
        struct buffer bound_deallocations; /* those that portals hold */
        struct buffer first_error; /* of ours, which the client's next would only be a result of */
    } names;

    struct vacating *vacating; /* until the statements that need it have ended */
    uint8_t retries;           /* of the internal query that is under way */
    bool lifts_timeout;        /* read_state.c: statement_timeout has struck the last try */
};

static inline bool tracker_tracks_state(const struct tracker *tracker)
{
    return pool_of(tracker->backend)->settings.policy.tracks_state;
}

/* For scanning SQL that is to run there. Valid until a reload. */
const struct sql_scan_options *scan_options_for(struct backend *backend);

/* The session is about to run something on a backend that may have served others since. */
void session_note_arrival(struct session *session, struct backend *backend);

/* Back to all zero. */
void tracker_clear(struct tracker *tracker);

/*
 * For a statement that is about to run. `bind` is its Bind, or NULL if it is a Query. `scan` is
 * NULL if its text is not known, or not yet.
 */
void tracker_note(struct tracker *tracker, const struct sql_result *scan,
                  const struct message *bind);
void tracker_note_call(struct tracker *tracker, const struct message *call);
void tracker_note_execute(struct tracker *tracker);

/* For a Close of a statement ('S') or portal: it may be one that SQL has prepared or holds. */
void tracker_note_close(struct tracker *tracker, uint8_t kind);

/*
 * A Query or a Sync has been sent. True if the client's next message must wait for the answer,
 * which may call for an internal query, or change how SQL is to be read.
 */
bool tracker_note_sync(struct tracker *tracker);

/* A reported parameter that changes betrays code that ran unseen. Call it before the change. */
void tracker_note_report(struct tracker *tracker);

/* A ReadyForQuery has arrived. `is_last`: the client has sent nothing after its request. */
void tracker_note_ready(struct tracker *tracker, bool is_last);

/* The session's state has been read, or never can be. */
void tracker_note_state_read(struct tracker *tracker);

void tracker_add_pins(struct tracker *tracker, uint32_t pins);
void tracker_set_pins(struct tracker *tracker, uint32_t pins);

/* Whether an internal query that ended with that error should be tried again; counts the try. */
bool tracker_should_retry(struct tracker *tracker, struct span error);

/* Makes the server fail here, as it would for the error that the client is then sent. */
void tracker_refuse(struct tracker *tracker, const struct refusal *refusal, enum effect effect);
