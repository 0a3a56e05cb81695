/*
 * tracker.h - a session while it is on a backend: notes what its statements may have done there,
 * so that the right questions can be put to the server afterwards (see read_state.h).
 * It lasts for one lease. Each part of it is written by the modules that are named there.
 */
#pragma once

#include "backend_pool/pool.h"
#include "session/forecast.h"
#include "session/stored_code.h"

/* Under it, a query in a serializable, read-only transaction waits for other transactions. */
#define DEFERRABLE_SETTING "default_transaction_deferrable"

/* The value of a candidate that only code which cannot be read may have set. */
#define PERHAPS_SET "?"

/* The values among the resets. After RESET ALL, the session's role may lack the right to one. */
#define RESET_BY_NAME ""
#define RESET_LOCALLY "local"
#define RESET_WITH_ALL "all"

struct tracker {
    struct session *session;
    struct backend *backend;

    /* tracker.c; startup_resets.c takes away the resets that it has made good. */
    struct {
        uint32_t flags; /* SQL_*: since the state was last read, and not in the forecast */
        struct buffer candidates; /* pairs: settings that pg_settings would not show */

        struct buffer resets;           /* pairs: startup settings that a RESET has taken away */
        uint64_t defined_resets;        /* a mask: by code that this transaction has defined */
        struct atom *parameters_before; /* kept once the transaction has changed one */
        bool has_run;                   /* a statement has been sent or bound */
        bool wrote;                     /* a sequence may have been used */
        bool affects_parsing; /* a setting that gives a text its meaning may have changed */
        /* standard_conforming_strings or client_encoding may have, and is not yet reported. */
        bool affects_lexing;
        bool startup_was_reset, code_has_reset;
        bool affects_logins;
        bool affects_catalog;
        bool defines_lasting, may_hide_state; /* as in sql_result, for this whole transaction */
        bool has_read_number;                 /* with lastval() or currval(), since the last draw */
        bool has_drawn; /* a number from a sequence, perhaps, in this transaction */
        uint8_t block;  /* enum sql_block: of what has been sent since the last ReadyForQuery */
    } changes;
    bool has_snapshot; /* so a query of ours changes nothing for this transaction */
    struct forecast forecast;
    struct stored_code stored_code;

    /* tracker.c: the last Bind, for as long as it has not been executed. */
    struct binding {
        uint64_t portal; /* a hash of its name */
        uint8_t block;
        bool is_open, is_exact, discards_all;
    } binding;

    /* startup_resets.c: our statements within the client's Query. */
    struct {
        struct buffer list;
        uint32_t completed; /* statements, the client's and ours */
    } splices;

    /* startup_resets.c */
    struct {
        bool doubts_catalog; /* it may lack code; until the next Query or Sync */
        bool is_due;         /* behind the statement that is being sent */
    } guard;

    /* startup_name.c, and tracker.c for what the client sends. */
    struct {
        bool is_in_doubt; /* requests under way may reset it, or have changed a parameter */
        bool is_local;    /* it has been put back for this transaction alone */
    } name;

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

    bool has_discarded_in_group; /* sequences.c */

    /* read_state.c */
    uint32_t questions;      /* that are under way */
    size_t candidates_asked; /* their size, when those were sent */
    bool lifts_timeout;      /* statement_timeout has struck the last try */
    bool prepares_to_move; /* it is read although it is not tracked; until the next Query or Sync */
};

static inline bool tracker_tracks_state(const struct tracker *tracker)
{
    return pool_of(tracker->backend)->settings.policy.tracks_state;
}

static inline struct catalog *tracker_catalog(const struct tracker *tracker)
{
    return &pool_of(tracker->backend)->catalog;
}

/* The flags of a text, with those of the stored code that it is known to reach. */
static inline uint32_t tracker_flags_of(const struct tracker *tracker,
                                        const struct sql_result *scan)
{
    return scan->flags | stored_code_effects_of(tracker_catalog(tracker), scan).flags;
}

/* Adds to `resets` the startup settings that such a RESET takes away, as pairs. */
void tracker_list_reset(const struct tracker *tracker, const char *name, bool is_local,
                        struct buffer *resets);
void tracker_list_reset_all(const struct tracker *tracker, bool role_too, struct buffer *resets);

/* Back to all zero. */
void tracker_clear(struct tracker *tracker);

/*
 * For a statement that is about to run. `bind` is its Bind, or NULL if it is a Query. `scan` is
 * NULL if its text is not known, or not yet.
 */
void tracker_note(struct tracker *tracker, const struct sql_result *scan,
                  const struct message *bind);
void tracker_note_call(struct tracker *tracker, const struct message *call);

/* What a FunctionCall may reset, as the scanner would say it of a text. It needs no freeing. */
struct sql_result tracker_scan_call(const struct message *call);

/* After tracker_note() for a Bind. */
void tracker_note_bind(struct tracker *tracker, const struct sql_result *scan, uint64_t portal);

/* Returns the Bind that it runs, if that came just before; otherwise all zero. */
struct binding tracker_note_execute(struct tracker *tracker, uint64_t portal);

/* A Parse in a pool that does not track state, whose Binds will go unnoticed. */
void tracker_note_parse(struct tracker *tracker, const struct sql_result *scan);
void tracker_note_error(struct tracker *tracker);
void tracker_note_awaited_rows(struct tracker *tracker, struct span rows);

/* Whole DataRows, or a part of one, are on their way to the client. */
static inline void tracker_note_rows(struct tracker *tracker, struct span rows)
{
    if (buffer_size(&tracker->forecast.awaited))
        tracker_note_awaited_rows(tracker, rows);
}

/* Startup settings that were to be put back behind a RESET have not been. */
void tracker_note_failed_restore(struct tracker *tracker);

/* Whether no transaction will be open after the one request that is under way, unless it fails. */
bool tracker_will_be_idle(const struct tracker *tracker);

/* When the catalog needs no more checks: notes what stored code has been overlooked. */
void tracker_conclude_stored_code(struct tracker *tracker);

/* Makes candidates of the custom settings that the catalog knows of, as far as they are in `mask`.
 */
void tracker_add_custom_settings(struct tracker *tracker, uint64_t mask);

/* For a Close of a statement ('S') or portal: it may be one that SQL has prepared or holds. */
void tracker_note_close(struct tracker *tracker, uint8_t kind);

/*
 * A Query or a Sync has been sent. True if the client's next message must wait for the answer,
 * which may call for an internal query, or change how SQL is to be read.
 */
bool tracker_note_sync(struct tracker *tracker);

/* A reported parameter that changes betrays code that ran unseen. Call it before the change. */
void tracker_note_report(struct tracker *tracker, struct span report);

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
