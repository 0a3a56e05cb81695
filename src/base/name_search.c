#include "base/name_search.h"

#include <assert.h>
#include <ctype.h>
#include <sys/param.h>

enum { LONGEST_NAME = 64 };

/* The fewest letters to insert, delete or replace. `b` is a known name, and so is short. */
static size_t edit_distance(struct span a, struct span b)
{
    assert(b.size <= LONGEST_NAME);
    size_t row[LONGEST_NAME + 1];
    for (size_t j = 0; j < ARRAY_LENGTH(row); j++)
        row[j] = j;
    for (size_t i = 0; i < a.size; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b.size; j++) {
            size_t replaced = diagonal + (tolower(a.data[i]) != b.data[j]);
            size_t skipped = MIN(row[j], row[j + 1]) + 1;
            diagonal = row[j + 1];
            row[j + 1] = MIN(replaced, skipped);
        }
    }
    return row[b.size];
}

struct name_search name_search_begin(struct span wanted)
{
    return (struct name_search){ wanted, span_of_text(""), wanted.size / 2 + 2 };
}

void name_search_consider(struct span name, void *context)
{
    struct name_search *search = context;
    if (MAX(name.size, search->wanted.size) - MIN(name.size, search->wanted.size) >=
        search->distance)
        return;
    size_t distance = edit_distance(search->wanted, name);
    if (distance < search->distance) {
        search->distance = distance;
        search->nearest = name;
    }
}
