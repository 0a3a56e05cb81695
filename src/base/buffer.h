/*
 * buffer.h - a growing queue of bytes. All zero is an empty buffer.
 * A failed allocation is remembered in `failed` and makes later appends do nothing, so that a
 * writer checks once, at the end. For one thread only: small blocks are recycled without a lock.
 */
#pragma once

#include "base/span.h"

#ifdef __SANITIZE_ADDRESS__ /* to which memory that is kept for reuse would never look freed */
#define KEEPS_SPARES false
#else
#define KEEPS_SPARES true
#endif

struct buffer {
    uint8_t *data;
    uint32_t start, end, capacity;
    bool failed;
};

static inline size_t buffer_size(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Valid until the buffer next changes. */
static inline struct span buffer_span(const struct buffer *buffer)
{
    if (!buffer->data)
        return span_of(NULL, 0);
    return span_of(buffer->data + buffer->start, buffer_size(buffer));
}

/* Makes room for `size` more bytes at data + end. False if memory ran out. */
bool buffer_reserve(struct buffer *buffer, size_t size);

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (size == 0 || !data || buffer->failed)
        return;
    if (buffer->capacity - buffer->end < size && !buffer_reserve(buffer, size))
        return;
    memcpy(buffer->data + buffer->end, data, size);
    buffer->end += (uint32_t)size;
}

static inline void buffer_append_span(struct buffer *buffer, struct span span)
{
    buffer_append(buffer, span.data, span.size);
}

static inline void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

static inline void buffer_append_byte(struct buffer *buffer, uint8_t byte)
{
    buffer_append(buffer, &byte, 1);
}

__attribute__((format(printf, 2, 3))) void buffer_printf(struct buffer *buffer, const char *format,
                                                         ...);

/* The contents as a C string; the terminator is not counted in the size. "" after a failure. */
const char *buffer_text(struct buffer *buffer);

/* Drops bytes from the front. A buffer that becomes empty gives its memory back. */
void buffer_consume(struct buffer *buffer, size_t size);

/* Back to all zero. */
void buffer_free(struct buffer *buffer);
