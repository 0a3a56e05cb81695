#include "parse/problems.h"

#include "base/buffer.h"
#include "base/log.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void problems_add(struct problems *problems, bool is_error, const char *file, unsigned line,
                  const char *format, ...)
{
    size_t *seen = is_error ? &problems->errors : &problems->warnings;
    if (++*seen > MAX_PROBLEMS)
        return;
    struct problem *items = realloc(problems->items, (problems->count + 1) * sizeof *items);
    if (!items)
        return;
    problems->items = items;

    char message[1024];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    struct buffer text = { 0 };
    if (file && line)
        buffer_printf(&text, "%s:%u: ", file, line);
    else if (file)
        buffer_printf(&text, "%s: ", file);
    buffer_append_text(&text, message);
    char *copy = strdup(buffer_text(&text));
    buffer_free(&text);
    if (copy)
        items[problems->count++] = (struct problem){ .is_error = is_error, .text = copy };
}

void problems_needs_restart(struct problems *problems, const char *file, unsigned line,
                            const char *name, const char *wanted, const char *was)
{
    size_t length = strlen(problems->needs_restart);
    (void)snprintf(problems->needs_restart + length, sizeof problems->needs_restart - length,
                   "%s%s", length ? ", " : "", name);
    problems_warning(problems, file, line, "%s needs a restart to become '%s'; it stays '%s'", name,
                     wanted, was);
}

const char *problems_first_error(const struct problems *problems)
{
    assert(problems->errors > 0);
    for (size_t i = 0; i < problems->count; i++)
        if (problems->items[i].is_error)
            return problems->items[i].text;
    return "out of memory";
}

void problems_log(const struct problems *problems)
{
    for (size_t i = 0; i < problems->count; i++) {
        const struct problem *problem = &problems->items[i];
        log_message(problem->is_error ? LEVEL_ERROR : LEVEL_WARNING, "%s", problem->text);
    }
    size_t unlisted = problems->errors + problems->warnings - problems->count;
    if (unlisted > 0)
        log_message(LEVEL_WARNING, "%zu more problems are not listed", unlisted);
}

void problems_free(struct problems *problems)
{
    for (size_t i = 0; i < problems->count; i++)
        free(problems->items[i].text);
    free(problems->items);
    *problems = (struct problems){ 0 };
}
