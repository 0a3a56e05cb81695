/*
 * refusal.h - a hook's error, and how the server is made to raise it.
 *
 * A refused command is replaced by a cast that must fail, of a literal that spells out the refusal.
 * The server then does all that it does after an error at that place. Its message quotes the
 * literal, from which the client's error is made: so nothing need be kept meanwhile.
 */
#pragma once

#include "base/buffer.h"

#include <stdarg.h>

enum { SQLSTATE_SIZE = 6, REFUSAL_MESSAGE_SIZE = 1001 };

struct hook_refusal {
    char sqlstate[SQLSTATE_SIZE]; /* "" until it is made */
    char message[REFUSAL_MESSAGE_SIZE];
};

static inline bool refusal_is_made(const struct hook_refusal *refusal)
{
    return refusal->sqlstate[0] != '\0';
}

/* Does nothing if it is made already. */
__attribute__((format(printf, 3, 0))) void
refusal_make(struct hook_refusal *refusal, const char *sqlstate, const char *format, va_list args);

/* Appends the failing command, with a terminator. It is the same in any encoding. A connection for
 * physical replication takes no SQL, and gets a SHOW of a setting that does not exist. */
void refusal_write_command(struct buffer *sql, const struct hook_refusal *refusal, bool takes_sql);

/* False unless those are the fields of the error for such a command. Without `in_utf8`, the message
 * gets a '?' for each character beyond ASCII. */
bool refusal_read_error(struct span fields, bool in_utf8, struct hook_refusal *out);
