/* command.h - the grammar of the statements that droverd answers itself: text in, meaning out. */
#pragma once

#include "wire/message.h"

enum verb {
    VERB_UNKNOWN,

    /* pgpool-II's, for any connection. */
    VERB_POOL_NODES,
    VERB_POOL_PROCESSES,
    VERB_POOL_POOLS,
    VERB_POOL_STATUS,
    VERB_POOL_VERSION,
    VERB_PGPOOL_SHOW_GROUP, /* "all", or the start of names */
    VERB_PGPOOL_SHOW,       /* a setting */
    VERB_PGPOOL_OTHER,      /* one that droverd lacks */

    /* The console's. */
    VERB_SHOW_DATABASES,
    VERB_SHOW_POOLS,
    VERB_SHOW_CLIENTS,
    VERB_SHOW_BACKENDS,
    VERB_SHOW_SUSPECTS,
    VERB_SHOW_CHILDREN,
    VERB_SHOW_STATS,
    VERB_SHOW_CONFIG,
    VERB_SHOW_HELP,
    VERB_RELOAD,
    VERB_KILL_CLIENT, /* an id, in digits */
    VERB_SHUTDOWN,    /* what to wait for, if anything */

    /* The console's too, each with a database if there is one. */
    VERB_PAUSE,
    VERB_RESUME,
    VERB_RECONNECT,
    VERB_WAIT_CLOSE,
    VERB_KILL,
    VERB_DISABLE,
    VERB_ENABLE,
    VERB_DETACH, /* for these two, a node's number is the value */
    VERB_ATTACH,

    /* Only in PgBouncer's console. */
    VERB_PGBOUNCER_SHOW, /* a view */
    VERB_PGBOUNCER_SET,  /* a setting, with a value */
    VERB_SUSPEND,

    /* What drivers send unasked. */
    VERB_EMPTY,
    VERB_BEGIN,
    VERB_COMMIT,
    VERB_ROLLBACK,
    VERB_SET,
    VERB_DEALLOCATE, /* a statement */
    VERB_DEALLOCATE_ALL,
    VERB_DISCARD_ALL,

    VERB_COUNT,
};

static inline bool verb_is_pgpools(enum verb verb)
{
    return verb >= VERB_POOL_NODES && verb <= VERB_PGPOOL_OTHER;
}

/*
 * Reads one statement, with SQL's comments, quoted names and indifference to case. Text that holds
 * several is unknown. `argument` gets what the verb's comment says, or "".
 */
enum verb command_parse(struct span text, char argument[NAME_SIZE]);

enum { COMMAND_VALUE_SIZE = 256 };

/* The same for PgBouncer's console, which has other views, and whose SET has a `value`. */
enum verb command_parse_pgbouncer(struct span text, char argument[NAME_SIZE],
                                  char value[COMMAND_VALUE_SIZE]);

/* As command_parse(), for the commands that also take a value. */
enum verb command_parse_with_value(struct span text, char argument[NAME_SIZE],
                                   char value[COMMAND_VALUE_SIZE]);
