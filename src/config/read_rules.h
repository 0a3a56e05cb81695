/*
 * read_rules.h - pgpool-II's lists of regular expressions that steer reads: statements that stay on
 * the primary, and the nodes that users, databases and applications prefer. As there, they are
 * anchored, and letter case is ignored.
 */
#pragma once

#include "config/settings_syntax.h"

enum { TARGET_PRIMARY = -1, TARGET_STANDBY = -2, TARGET_ANY = -3 };

struct redirect {
    int target;   /* a node's number, or one of the above */
    double ratio; /* the share of the reads that go there */
};

/* Fills in settings->read_rules. `origins` are by the rows of the table of settings. */
void read_rules_compile(struct settings *settings, const struct origin *origins,
                        struct problems *problems);

/* Whether primary_routing_query_pattern_list names that text. */
bool read_rules_keep_on_primary(const struct read_rules *rules, const char *text);

/* The entry that applies to such a client, or NULL. `application` may be NULL. */
const struct redirect *read_rules_find_redirect(const struct read_rules *rules, const char *user,
                                                const char *database, const char *application);
