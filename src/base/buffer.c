#include "base/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Most buffers hold one short message for a moment, so their blocks are kept for the next. */
enum { SMALL_BLOCK = 1024, MAX_SPARE_BLOCKS = 256 };
#define MAX_CAPACITY ((size_t)1 << 31)

static uint8_t *spare_blocks[MAX_SPARE_BLOCKS];
static size_t spare_count;

static uint8_t *take_block(size_t capacity)
{
    if (capacity == SMALL_BLOCK && spare_count > 0)
        return spare_blocks[--spare_count];
    return malloc(capacity);
}

static void give_block(uint8_t *block, size_t capacity)
{
    if (KEEPS_SPARES && capacity == SMALL_BLOCK && spare_count < MAX_SPARE_BLOCKS)
        spare_blocks[spare_count++] = block;
    else
        free(block);
}

static bool move_to_larger_block(struct buffer *buffer, size_t needed)
{
    size_t capacity = SMALL_BLOCK;
    while (capacity < needed)
        capacity *= 2;
    uint8_t *block = take_block(capacity);
    if (!block)
        return false;
    if (buffer->data) {
        memcpy(block, buffer->data + buffer->start, buffer_size(buffer));
        give_block(buffer->data, buffer->capacity);
    }
    buffer->data = block;
    buffer->capacity = (uint32_t)capacity;
    return true;
}

bool buffer_reserve(struct buffer *buffer, size_t size)
{
    size_t used = buffer_size(buffer);
    if (buffer->failed)
        return false;
    if (buffer->capacity - buffer->end >= size)
        return true;
    if (size <= buffer->capacity - used) {
        memmove(buffer->data, buffer->data + buffer->start, used);
    } else if (size > MAX_CAPACITY - used || !move_to_larger_block(buffer, used + size)) {
        buffer->failed = true;
        return false;
    }
    buffer->start = 0;
    buffer->end = (uint32_t)used;
    return true;
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (size < 0 || !buffer_reserve(buffer, (size_t)size + 1))
        return;
    va_start(args, format);
    (void)vsnprintf((char *)buffer->data + buffer->end, (size_t)size + 1, format, args);
    va_end(args);
    buffer->end += (uint32_t)size;
}

const char *buffer_text(struct buffer *buffer)
{
    if (!buffer_reserve(buffer, 1))
        return "";
    buffer->data[buffer->end] = '\0';
    return (const char *)buffer->data + buffer->start;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    assert(size <= buffer_size(buffer));
    buffer->start += (uint32_t)size;
    if (buffer->start == buffer->end && !buffer->failed)
        buffer_free(buffer);
}

void buffer_free(struct buffer *buffer)
{
    if (buffer->data)
        give_block(buffer->data, buffer->capacity);
    *buffer = (struct buffer){ 0 };
}
