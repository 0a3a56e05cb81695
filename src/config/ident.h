/* ident.h - user maps: as whom the name in a certificate, or a system user, may log in. */
#pragma once

#include "parse/files.h"

struct ident;

/*
 * An empty `path` gives no maps. With `is_pgbouncer` a bad line is skipped with a warning, which
 * can only keep people out. NULL if the file has any error; `problems` then says why.
 */
struct ident *ident_load(struct files *files, const char *path, bool is_pgbouncer,
                         struct problems *problems);

/* NULL is allowed. */
void ident_free(struct ident *ident);

bool ident_has_map(const struct ident *ident, const char *map);

/* Whether the client has proved to be the one of that name. */
typedef bool ident_test(const char *system_name, const void *context);

/* Whether some line of `map` leads to `user` from a name that passes the test. */
bool ident_allows(const struct ident *ident, const char *map, const char *user, ident_test *test,
                  const void *context);
