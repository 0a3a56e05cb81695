/*
 * sql_names.h - SQL's PREPARE, EXECUTE and DEALLOCATE share their names with the protocol's
 * statements, which in a pool that tracks state are on the backend under other names, if at all. So
 * a statement that SQL names is first put there under the client's own name ("borrowed"), and the
 * server then gives its own answer. What is left of it is closed before the lease ends.
 */
#pragma once

#include "session/tracker.h"

/* Whether the client's statements may change when this one runs. */
bool sql_names_are_involved(const struct tracker *tracker, const struct sql_result *scan);

/*
 * Ahead of the message that holds the text, when no reply is pending. Without `can_parse`, as in a
 * failed transaction, the statements that are to run are left out.
 */
void sql_names_borrow(struct tracker *tracker, const struct sql_result *scan, bool can_parse);

/* After that, for a Query or a Bind: what EXECUTE runs may name lastval or currval. */
void sql_names_check_runs(struct tracker *tracker, const struct sql_result *scan);

/* For a Query: notes which name each coming DEALLOCATE tag stands for. */
void sql_names_expect_tags(struct tracker *tracker, const struct sql_result *scan);

/* The same in two steps for a portal, which is known by a hash of its name. */
void sql_names_note_binding(struct tracker *tracker, const struct sql_result *scan,
                            uint64_t portal);
void sql_names_note_execution(struct tracker *tracker, uint64_t portal);

/* Within a group of extended-protocol messages: takes `name` on the backend, for nothing. */
void sql_names_occupy(struct tracker *tracker, const char *name);

/* The server has dropped the statement of that name, or with NULL all, so it is not ours to close.
 */
void sql_names_forget(struct tracker *tracker, const char *name);

/* A CommandComplete says that one statement has been deallocated. */
void sql_names_note_deallocated(struct tracker *tracker);

/* The error to show the client in place of the server's, if that only follows from one of ours. */
struct span sql_names_first_error(const struct tracker *tracker, struct span error);

static inline bool sql_names_are_borrowed(const struct tracker *tracker)
{
    return buffer_size(&tracker->names.borrowed) > 0;
}

/* Starts an internal query that closes what was borrowed. */
void sql_names_return(struct tracker *tracker);
