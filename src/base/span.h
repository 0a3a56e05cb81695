/* span.h - a borrowed run of bytes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

struct span {
    const uint8_t *data;
    size_t size;
};

static inline struct span span_of(const void *data, size_t size)
{
    return (struct span){ data, size };
}

/* The text without its terminator. */
static inline struct span span_of_text(const char *text)
{
    return span_of(text, strlen(text));
}

/* What follows the first `count` bytes, of which there must be that many. */
static inline struct span span_after(struct span span, size_t count)
{
    return count ? span_of(span.data + count, span.size - count) : span;
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool span_is(struct span span, const char *text)
{
    return span_equal(span, span_of_text(text));
}

/* Whether it occurs anywhere, in any case. `word` is in lower case, and starts with a letter. */
static inline bool span_mentions(struct span span, const char *word)
{
    size_t length = strlen(word);
    for (size_t at = 0; at + length <= span.size; at++)
        if ((span.data[at] | ' ') == word[0] &&
            strncasecmp((const char *)span.data + at, word, length) == 0)
            return true;
    return false;
}
