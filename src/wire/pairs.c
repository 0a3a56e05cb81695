#include "wire/pairs.h"

#include "wire/message.h"

#include <strings.h>

bool pairs_next(struct span *rest, struct pair *out)
{
    const uint8_t *middle = rest->size ? memchr(rest->data, 0, rest->size) : NULL;
    size_t name_size = middle ? (size_t)(middle - rest->data) + 1 : rest->size;
    const uint8_t *end =
        name_size < rest->size ? memchr(middle + 1, 0, rest->size - name_size) : NULL;
    if (!end) {
        *out = (struct pair){ "", "" };
        *rest = span_after(*rest, rest->size);
        return false;
    }
    *out = (struct pair){ (const char *)rest->data, (const char *)middle + 1 };
    *rest = span_after(*rest, (size_t)(end - rest->data) + 1);
    return true;
}

const char *pairs_find(struct span pairs, const char *name)
{
    for (struct pair pair; pairs_next(&pairs, &pair);)
        if (strcasecmp(pair.name, name) == 0)
            return pair.value;
    return NULL;
}

void pairs_set(struct buffer *pairs, const char *name, const char *value)
{
    struct span all = buffer_span(pairs), from = all, after = all;
    int order = 1;
    for (struct pair pair; pairs_next(&after, &pair); from = after) {
        order = strcasecmp(pair.name, name);
        if (order >= 0)
            break;
    }
    struct buffer result = { .failed = pairs->failed };
    buffer_append(&result, all.data, all.size - from.size);
    if (value) {
        write_text(&result, name);
        write_text(&result, value);
    }
    buffer_append_span(&result, order == 0 ? after : from);
    buffer_free(pairs);
    *pairs = result;
}

void pairs_set_folded(struct buffer *pairs, const char *name, const char *value)
{
    struct buffer folded = { 0 };
    for (const char *at = name; *at; at++)
        buffer_append_byte(&folded, (uint8_t)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at));
    pairs_set(pairs, buffer_text(&folded), value);
    pairs->failed |= folded.failed;
    buffer_free(&folded);
}
