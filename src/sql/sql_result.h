/* sql_result.h - what the scanner found in a text of SQL. */
#pragma once

#include "sql/sql_lexer.h"

enum sql_flag {
    SQL_SETTINGS = 1 << 0,   /* may change a setting beyond the transaction */
    SQL_RESETS = 1 << 1,     /* puts a setting back to its default, if only locally */
    SQL_PREPARE = 1 << 2,    /* but not PREPARE TRANSACTION */
    SQL_DEALLOCATE = 1 << 3, /* DISCARD ALL has a fact instead */
    SQL_EXECUTE = 1 << 4,
    SQL_LISTEN = 1 << 5,
    SQL_ADVISORY = 1 << 6, /* takes a session-level advisory lock */
    SQL_TEMP = 1 << 7,     /* creates something temporary, or names pg_temp */
    SQL_CREATES = 1 << 8,  /* CREATE or SELECT INTO */
    SQL_HOLD = 1 << 9,
    SQL_RELEASES = 1 << 10, /* may end a pin */
    SQL_OPAQUE = 1 << 11,   /* DO, CALL or a suspect function: may do anything */
    SQL_LOAD = 1 << 12,
    SQL_SEED = 1 << 13,
    SQL_LASTVAL = 1 << 14,      /* names lastval or currval */
    SQL_WRITES = 1 << 15,       /* could call nextval in plain sight */
    SQL_COPY = 1 << 16,         /* a statement starts with COPY */
    SQL_DOUBT = 1 << 17,        /* may leave state that neither flags nor facts describe */
    SQL_POOL_COMMAND = 1 << 18, /* one statement, SHOW POOL_x or PGPOOL ...; never with others */
    SQL_BATCHABLE = 1 << 19,    /* one harmless SELECT; never with others */
    SQL_FETCH = 1 << 20,
    SQL_LOGINS = 1 << 21, /* may change who can log in, or what a new session starts with */

};

enum sql_fact_kind {
    SQL_FACT_SET,   /* also set_config without parameters. Local ones: see below */
    SQL_FACT_RESET, /* also SET ... TO DEFAULT, and set_config with NULL */
    SQL_FACT_RESET_ALL,
    SQL_FACT_DISCARD_ALL,
    SQL_FACT_SET_CONFIG, /* a set_config that has $n among its arguments */
    SQL_FACT_MAY_SET,    /* a custom setting that the body of a DO may set */
    SQL_FACT_PREPARE,
    SQL_FACT_EXECUTE,
    SQL_FACT_DEALLOCATE,
    SQL_FACT_DEALLOCATE_ALL,
    SQL_FACT_CALL,     /* the procedure, with its schema if that is given */
    SQL_FACT_CURRVAL,  /* a sequence, or a table that owns it; or no name, if that is computed */
    SQL_FACT_DATABASE, /* one that is dropped, altered or copied, for which it may have to be unused
                        */
};

enum { SQL_MAX_FACTS = 256 };

struct sql_fact {
    enum sql_fact_kind kind;
    bool is_local;
    /* For set_config and currval. Each is the n of $n, or 0 if that argument is no parameter. */
    uint16_t name_parameter, value_parameter, local_parameter;
    bool value_is_null; /* a literal NULL */
    /* In the client's encoding; a setting's is in lower case. Empty if there is none. */
    char name[SQL_MAX_TEXT + 1];
};

struct sql_result {
    uint32_t flags;
    uint32_t fact_count;
    struct sql_fact *facts; /* in the order of the text; NULL if there are none */
    uint64_t fingerprint;   /* equal for texts that differ only in literals, case and spacing */
};

/*
 * Whether the server builds this setting into what it makes of a text, for as long as that stays
 * prepared. A local SET is a fact only for such a setting, or after a reset.
 */
bool sql_setting_affects_parsing(const char *name);

/* Frees the facts and leaves all zero. */
void sql_result_free(struct sql_result *result);
