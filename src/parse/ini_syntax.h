/*
 * ini_syntax.h - cuts up the lines of PgBouncer's ini syntax.
 * It knows no setting, so it cannot tell which values are secret: its messages quote none.
 */
#pragma once

#include "base/buffer.h"

enum ini_kind { INI_END, INI_HEADER, INI_INCLUDE, INI_ENTRY, INI_MISTAKE };

/* The spans borrow from the line. */
struct ini_item {
    enum ini_kind kind;
    struct span name;    /* of a section or an entry */
    struct span value;   /* of an entry, or the file to include */
    const char *mistake; /* static text */
};

/* Takes the next item of a line. Only a section's header can be followed by another. */
struct ini_item ini_next_item(struct span *line);

/* One key=value of a connection string. */
struct ini_parameter {
    struct span key;
    struct buffer value; /* without its quotes */
    const char *mistake;
};

/*
 * Takes the next parameter into `out`, whose value it replaces. False at the end, or with a
 * `mistake`. If `has_comments`, a word that starts with # is the end.
 */
bool ini_next_parameter(struct span *rest, bool has_comments, struct ini_parameter *out);
