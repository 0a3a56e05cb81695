/* passwd.h - pool_passwd: each user's secret, found in constant time. */
#pragma once

#include "config/secret.h"

struct passwd_table;

/*
 * An empty `path`, or a missing file that is `optional`, gives an empty table. `key` is from
 * secret_read_key(). NULL if the file has any error; `problems` then says why.
 */
struct passwd_table *passwd_load(struct files *files, const char *path, bool optional,
                                 const char *key, struct problems *problems);

/* An empty table. NULL if memory ran out. */
struct passwd_table *passwd_new(void);

/* Adds or replaces an entry, and takes `secret`, which may be all zero. False if memory ran out. */
bool passwd_put(struct passwd_table *table, const char *user, struct secret *secret);

/* Whether the user has an entry, with a secret or without. */
bool passwd_lists(const struct passwd_table *table, const char *user);

/* Lives as long as the table. NULL if the user has no secret here. */
const struct secret *passwd_find(const struct passwd_table *table, const char *user);

void passwd_each_user(const struct passwd_table *table,
                      void (*visit)(const char *user, void *context), void *context);

/* So that a user who has no entry can be made to look like most who have one. */
bool passwd_is_mostly_verifiers(const struct passwd_table *table);

/* Returns its argument, which then takes one more passwd_free(). */
struct passwd_table *passwd_share(struct passwd_table *table);

/* The last call wipes the secrets. NULL is allowed. */
void passwd_free(struct passwd_table *table);
