/*
 * closure.h - works out the suspects: from what each object does by itself and which names it uses,
 * to what each name can reach. It is pure, and remembers a failed allocation until the end.
 */
#pragma once

#include "catalog/suspects.h"

struct closure;

/* An object of the database, or one of its parts, such as a table's trigger. */
struct code_owner {
    const char *name; /* empty for code that any statement may run */
    enum route_to_code route;
};

/* NULL if memory ran out. */
struct closure *closure_new(void);
void closure_free(struct closure *closure);

/* Code in SQL or PL/pgSQL. */
void closure_add_source(struct closure *closure, struct code_owner owner, struct span source);

/* Code that cannot be read. `reason` is static text. */
void closure_add_effects(struct closure *closure, struct code_owner owner, uint32_t flags,
                         const char *reason);

/* Many a view of pg_settings is only ever read, so this does not count for suspects->resets. */
void closure_add_update_of_settings(struct closure *closure, struct code_owner owner);

/* A use that only the server knows of. */
void closure_add_use(struct closure *closure, struct code_owner owner, const char *used,
                     bool writes);

/*
 * Spreads the effects as far as the known uses go. Then appends each name that has become suspect
 * since the last call, with its terminator: the server may know of more that use it.
 */
void closure_spread(struct closure *closure, struct buffer *new_names);

/* The bytes of a `struct suspects`. `out` fails if memory ran out, or the table is too large. */
void closure_write_table(struct closure *closure, struct buffer *out);
