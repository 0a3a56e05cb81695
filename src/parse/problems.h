/*
 * problems.h - collects what is wrong with a configuration, so that all of it is reported at once.
 * All zero is an empty collector. Errors are counted even when their text cannot be kept.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MAX_PROBLEMS = 1000 }; /* of each kind; further ones are only counted */

struct problem {
    bool is_error;
    char *text; /* "FILE:LINE: message" */
};

struct problems {
    struct problem *items;
    size_t count;
    size_t errors, warnings;
    char
        needs_restart[256]; /* the settings that a reload leaves as they are, with commas between */
};

/* `file` may be NULL and `line` 0 where they do not apply. Never put a secret in a message. */
__attribute__((format(printf, 5, 6))) void problems_add(struct problems *problems, bool is_error,
                                                        const char *file, unsigned line,
                                                        const char *format, ...);
#define problems_error(problems, ...) problems_add(problems, true, __VA_ARGS__)
#define problems_warning(problems, ...) problems_add(problems, false, __VA_ARGS__)

/* A warning that the setting `name` keeps its value until a restart. */
void problems_needs_restart(struct problems *problems, const char *file, unsigned line,
                            const char *name, const char *wanted, const char *was);

/* The text of the first error, for a caller that can pass on only one. There must be an error. */
const char *problems_first_error(const struct problems *problems);

/* Writes each problem to the daemon's log. */
void problems_log(const struct problems *problems);

/* Back to all zero. */
void problems_free(struct problems *problems);
