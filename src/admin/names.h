/* names.h - the names that clients choose, which may be any bytes, as text for operators. */
#pragma once

#include "base/buffer.h"

struct shown_name {
    char text[1024];
};

/*
 * Valid UTF-8: a byte that is not becomes \xNN, as does a backslash before an x, so that two names
 * never look alike. A name of more than 255 bytes may be cut.
 */
struct shown_name name_show(const char *name);

/* For a terminal: what name_show() gave, with control characters as \xNN too. */
struct shown_name name_tame(const char *text);
