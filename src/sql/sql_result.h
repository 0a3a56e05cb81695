/* sql_result.h - what the scanner found in a text of SQL. */
#pragma once

#include "sql/name_set.h"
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
    SQL_OPAQUE = 1 << 11,   /* may do anything that the server can be asked about */
    SQL_LOAD = 1 << 12,
    SQL_SEED = 1 << 13,
    SQL_LASTVAL = 1 << 14,      /* names lastval or currval */
    SQL_WRITES = 1 << 15,       /* could call nextval in plain sight */
    SQL_COPY = 1 << 16,         /* a statement starts with COPY */
    SQL_DOUBT = 1 << 17,        /* may leave state that neither flags nor facts describe */
    SQL_POOL_COMMAND = 1 << 18, /* one statement, SHOW POOL_x or PGPOOL ...; never with others */
    SQL_BATCHABLE = 1 << 19,    /* one SELECT, harmless by its own text; never with others */
    SQL_FETCH = 1 << 20,
    SQL_LOGINS = 1 << 21,       /* may change who can log in, or what a new session starts with */
    SQL_DEFINES = 1 << 22,      /* CREATE or ALTER, of anything but a temporary table */
    SQL_DEFINES_CODE = 1 << 23, /* and what it defines has effects by its own text */
    SQL_UNREADABLE = 1 << 26,   /* runs SQL that is out of sight; always with SQL_DOUBT */
    SQL_SNAPSHOT = 1 << 28,     /* exports or imports one */
    /* These come only from stored code. */
    SQL_CUSTOM = 1 << 24,       /* may set the custom settings that it names */
    SQL_VOLATILE = 1 << 25,     /* calls a volatile function that is built in */
    SQL_TEMP_BUFFERS = 1 << 27, /* sets temp_buffers */
    /* And these only where reads are balanced. */
    SQL_NEEDS_PRIMARY = 1 << 29,    /* would not do the same on a standby */
    SQL_TRANSACTION_TIME = 1 << 30, /* asks when its transaction began */

    /* What only closing the backend gets rid of. */
    SQL_LASTING = SQL_LOAD | SQL_SEED | SQL_DOUBT,
    /* What outlasts a transaction, or reads what has. */
    SQL_EFFECTS = SQL_SETTINGS | SQL_CUSTOM | SQL_RESETS | SQL_PREPARE | SQL_LISTEN | SQL_ADVISORY |
                  SQL_TEMP | SQL_CREATES | SQL_HOLD | SQL_RELEASES | SQL_OPAQUE | SQL_LOAD |
                  SQL_SEED | SQL_LASTVAL | SQL_DOUBT | SQL_UNREADABLE | SQL_LOGINS | SQL_DEFINES |
                  SQL_DEFINES_CODE,
};

/* What a text does to the transaction block, if it succeeds. */
enum sql_block { SQL_BLOCK_STAYS, SQL_BLOCK_ENDS, SQL_BLOCK_MAY_OPEN };

enum sql_fact_kind {
    SQL_FACT_SET,   /* also set_config without parameters. Local ones: see below */
    SQL_FACT_RESET, /* also SET ... TO DEFAULT, and set_config with NULL */
    SQL_FACT_RESET_ALL,
    SQL_FACT_DISCARD_ALL,
    SQL_FACT_SET_CONFIG, /* a set_config that has $n among its arguments */
    SQL_FACT_MAY_SET,    /* a custom setting that a body of code may set or reset */
    SQL_FACT_PREPARE,
    SQL_FACT_EXECUTE,
    SQL_FACT_DEALLOCATE,
    SQL_FACT_DEALLOCATE_ALL,

    SQL_FACT_CURRVAL,  /* a sequence, or a table that owns it; or no name, if that is computed */
    SQL_FACT_DATABASE, /* one that is dropped, altered or copied, and so may have to be unused */
    /* Of advisory locks that are sure to be taken or released. The name tells one from another. */
    SQL_FACT_LOCK,
    SQL_FACT_UNLOCK,
    SQL_FACT_UNLOCK_ALL,
};

/* A search_path that begins with this is as it would follow SET ... TO, which quotes by itself. */
#define SQL_LIST_MARK "\x01"

enum { SQL_MAX_FACTS = 256 };

struct sql_fact {
    enum sql_fact_kind kind;
    bool is_local;
    /* For calls. Each is the n of $n, or 0 if that argument is no parameter. */
    uint16_t name_parameter, value_parameter, local_parameter;
    bool value_is_null; /* a literal NULL */
    /* In the client's encoding; a setting's is in lower case. Empty if there is none. */
    char name[SQL_MAX_TEXT + 1];
    /* Of a setting, if it is a plain literal and is sure to be set for the session. */
    bool has_value;
    bool is_call;          /* of set_config, which returns the value */
    bool value_is_cast;    /* or joined to literals, so a parameter may be of any type */
    uint16_t parameter_at; /* the place in `value` of the parameter's */
    char value[SQL_MAX_TEXT + 1];
};

/*
 * A mask stands for a set of settings. Each name has a few bits, so a mask may seem to hold one
 * that it does not. The role has a bit to itself, since RESET ALL leaves it alone. One of
 * application_name's bits is its own too, and only a plain reset has it: see startup_name.h.
 */
#define SQL_MASK_OF_ROLE ((uint64_t)1 << 63)
#define SQL_MASK_OF_NAME ((uint64_t)1 << 62)
#define SQL_MASK_OF_ALL (~SQL_MASK_OF_NAME) /* what a doubt reaches */
uint64_t sql_setting_mask(const char *name);

static inline bool sql_mask_has(uint64_t mask, const char *name)
{
    return mask && !(sql_setting_mask(name) & ~mask);
}

struct sql_result {
    uint32_t flags;
    uint32_t fact_count;
    struct sql_fact *facts; /* in the order of the text; NULL if there are none */
    uint64_t fingerprint;   /* equal for texts that differ only in literals, case and spacing */
    struct name_set names;
    /* Masks: what it resets in the middle of a statement, and what it may by a computed value. */
    uint64_t resets, may_reset;
    uint64_t defined_resets; /* and what the code that it defines may, once that runs */
    uint8_t block;           /* enum sql_block */
    bool is_exact;  /* if it succeeds, each of its facts has happened, and nothing like them */
    bool is_single; /* it is one statement */
    bool ends_block, rolls_back; /* any statement in it */
    bool may_draw;               /* a number from a sequence, in plain sight */
    bool may_stand_alone; /* a statement in it may commit, or refuse to run in a transaction */
    bool runs_no_code; /* it has only such as BEGIN, SET and LOCK, which take no snapshot either */
    bool defines_lasting; /* code whose state cannot be cleaned */
    bool may_hide_state;  /* it takes away code of which that may hold */
    bool may_seed; /* by a local setting whose name is computed: a seed outlasts the transaction */
};

/* Whether that value of that setting stands for its default, as a part of a DateStyle may. */
bool sql_value_names_default(const char *name, struct span value);

/*
 * Whether the server builds this setting into what it makes of a text, for as long as that stays
 * prepared. A local SET is a fact only for such a setting, or after a reset.
 */
bool sql_setting_affects_parsing(const char *name);

/* True for the usual settings that any role may make. Of the rest, it is not known. */
bool sql_setting_needs_no_right(const char *name);

/* Frees the facts and leaves all zero. */
void sql_result_free(struct sql_result *result);
