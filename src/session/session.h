/*
 * session.h - all that a client has set up and that must outlast any one backend: its settings and
 * role, the parameters that it has been told, its prepared statements and its pins. It is one
 * value, which can be encoded and restored in another process.
 */
#pragma once

#include "backend/statement.h"
#include "session/description.h"
#include "wire/pairs.h"

struct session {
    struct statement_table *table; /* where the texts of its statements are kept */
    uint64_t id;                   /* the client's; never used twice */
    uint64_t lease_count;          /* tells a backend whether it was the last to serve it */
    /*
     * What it started with, what it has now, and what it has been told. All three are pairs, and
     * atoms: equal ones are the same pointer.
     */
    struct atom *startup, *settings, *parameters;
    /* See defaults.h: the startup settings that its next backend must have been opened with. */
    struct atom *defaults, *least_defaults; /* and those that would do without precaution */
    uint64_t defaults_mask, least_mask;     /* what those were chosen by */
    uint64_t inner_resets;                  /* what its own statements have required */
    uint64_t own_defaults_hash;             /* of all that could be among them, in any order */
    struct atom *undone_begin; /* the text that must open its transaction again; or NULL */
    struct prepared *prepared; /* by name */
    struct statement *unnamed;
    struct description unnamed_description; /* once the client has asked for it */
    size_t statement_bytes;
    /* For snapshot.h. Strict is REPEATABLE READ or SERIALIZABLE. */
    struct {
        uint64_t taken_for; /* a mask: the settings whose return has taken this snapshot */
        bool is_strict;     /* this transaction has asked for it */
        bool may_default_to_strict;
    } isolation;
    uint32_t pins;             /* enum pin: why it cannot leave its backend */
    bool has_own_defaults;     /* see session_default_matters(), and startup_name.h */
    bool has_foreign_encoding; /* at its start, another than the server's */
    bool takes_precaution;     /* whatever that costs its pool: see precaution.h */
    uint8_t unread_draws;      /* see sequences.h */
};

/* Takes the settings of a startup packet, as pairs. False if memory ran out. */
bool session_start(struct session *session, struct span startup);
void session_clear(struct session *session);

/* Goes back to its startup settings, but for those that are `kept`. False if memory ran out. */
bool session_forget_settings(struct session *session, const struct string_list *kept);

/*
 * Whether a statement's result could depend on a RESET's going back to this startup setting. The
 * answer for client_encoding is known once the client has been greeted, so tell of that; or
 * sooner, if another client has shown it.
 */
bool session_default_matters(const struct session *session, struct pair startup);
void session_note_greeting(struct session *session);
void session_note_encoding(struct session *session, bool is_foreign);

/* The bytes have a version, and do not depend on the layout of any struct. */
void session_encode(const struct session *session, struct buffer *out);

/* Into an empty session that has its table. False if the bytes are bad or memory ran out. */
bool session_decode(struct session *session, struct span bytes);

/* The two settings that say who the session is. RESET ALL and pg_settings leave them out. */
extern const char *const role_settings[2];
bool setting_is_role(const char *name);
bool settings_name_a_role(struct span pairs);

/* After a setting's name: a pair with the role that can make it, where the login user cannot. */
#define SETTER_SUFFIX " by"

/* Whether there is a role among them, or a setting that needs one. */
bool settings_depend_on_role(struct span pairs);
