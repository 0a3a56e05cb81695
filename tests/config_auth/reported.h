/* reported.h - check what a loader had to say. */
#pragma once

#include "parse/files.h"
#include "settings_scratch.h"

/* Each problem, with its file and line, one to a line. Valid until the next call. */
static inline const char *take_problems(struct problems *problems)
{
    static struct buffer text;
    buffer_free(&text);
    for (size_t i = 0; i < problems->count; i++)
        buffer_printf(&text, "%s: %s\n", problems->items[i].is_error ? "error" : "warning",
                      problems->items[i].text);
    problems_free(problems);
    return buffer_text(&text);
}
