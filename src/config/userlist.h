/* userlist.h - PgBouncer's auth_file, read into the same table as pool_passwd. */
#pragma once

#include "config/passwd.h"

/*
 * As in PgBouncer, a file that cannot be read has no users, and a broken line is its end: both
 * are only warned of. An empty `path` gives an empty table. NULL after an error.
 */
struct passwd_table *userlist_load(struct files *files, const char *path,
                                   struct problems *problems);

/* Whether the first line that is no comment has this form. */
bool userlist_recognises(struct span contents);
