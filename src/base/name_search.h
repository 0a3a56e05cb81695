/* name_search.h - finds the known name that a misspelt one was meant to be. */
#pragma once

#include "base/span.h"

struct name_search {
    struct span wanted, nearest; /* `nearest` stays empty while no name is near */
    size_t distance;
};

struct name_search name_search_begin(struct span wanted);

/* Takes a known name, of up to 64 bytes. `context` is a struct name_search. */
void name_search_consider(struct span name, void *context);
