#include "wire/message.h"

#include <assert.h>

struct span read_bytes(struct reader *reader, size_t count)
{
    if (reader->overran || count > reader->rest.size) {
        reader->overran = true;
        return span_of("", 0);
    }
    struct span bytes = span_of(reader->rest.data, count);
    reader->rest = span_after(reader->rest, count);
    return bytes;
}

uint8_t read_u8(struct reader *reader)
{
    struct span bytes = read_bytes(reader, 1);
    return bytes.size ? bytes.data[0] : 0;
}

uint16_t read_u16(struct reader *reader)
{
    struct span bytes = read_bytes(reader, 2);
    return bytes.size ? (uint16_t)(bytes.data[0] << 8 | bytes.data[1]) : 0;
}

uint32_t read_u32(struct reader *reader)
{
    struct span bytes = read_bytes(reader, 4);
    return bytes.size ? load_u32(bytes.data) : 0;
}

uint64_t read_u64(struct reader *reader)
{
    uint64_t high = read_u32(reader);
    return high << 32 | read_u32(reader);
}

const char *read_text(struct reader *reader)
{
    const uint8_t *end = reader->rest.size ? memchr(reader->rest.data, 0, reader->rest.size) : NULL;
    size_t size = end ? (size_t)(end - reader->rest.data) : reader->rest.size;
    return (const char *)read_bytes(reader, size + 1).data;
}

struct span read_value(struct reader *reader)
{
    uint32_t size = read_u32(reader);
    return size == UINT32_MAX ? span_of(NULL, 0) : read_bytes(reader, size);
}

static void store_u32(uint8_t *at, uint32_t value)
{
    for (int i = 0; i < 4; i++)
        at[i] = (uint8_t)(value >> (24 - 8 * i));
}

void write_u16(struct buffer *out, uint16_t value)
{
    uint8_t bytes[] = { (uint8_t)(value >> 8), (uint8_t)value };
    buffer_append(out, bytes, sizeof bytes);
}

void write_u32(struct buffer *out, uint32_t value)
{
    uint8_t bytes[4];
    store_u32(bytes, value);
    buffer_append(out, bytes, sizeof bytes);
}

void write_u64(struct buffer *out, uint64_t value)
{
    write_u32(out, (uint32_t)(value >> 32));
    write_u32(out, (uint32_t)value);
}

void write_value(struct buffer *out, struct span value)
{
    write_u32(out, value.data ? (uint32_t)value.size : UINT32_MAX);
    buffer_append_span(out, value);
}

void write_text(struct buffer *out, const char *text)
{
    buffer_append(out, text, strlen(text) + 1);
}

size_t message_begin(struct buffer *out, uint8_t type)
{
    if (type)
        buffer_append_byte(out, type);
    size_t mark = buffer_size(out);
    write_u32(out, 0);
    return mark;
}

void message_end(struct buffer *out, size_t mark)
{
    assert(out->failed || mark + 4 <= buffer_size(out)); /* nothing was consumed meanwhile */
    if (!out->failed)
        store_u32(out->data + out->start + mark, (uint32_t)(buffer_size(out) - mark));
}

void write_message(struct buffer *out, uint8_t type, struct span body)
{
    size_t mark = message_begin(out, type);
    buffer_append_span(out, body);
    message_end(out, mark);
}

void write_empty_message(struct buffer *out, uint8_t type)
{
    write_message(out, type, span_of(NULL, 0));
}

void write_authentication(struct buffer *out, uint32_t code, struct span data)
{
    size_t mark = message_begin(out, 'R');
    write_u32(out, code);
    buffer_append_span(out, data);
    message_end(out, mark);
}

void write_ready(struct buffer *out, uint8_t status)
{
    uint8_t bytes[] = { 'Z', 0, 0, 0, 5, status };
    buffer_append(out, bytes, sizeof bytes);
}

void write_query(struct buffer *out, const char *sql)
{
    write_message(out, 'Q', span_of(sql, strlen(sql) + 1));
}

void write_parse(struct buffer *out, const char *name, const char *sql)
{
    size_t mark = message_begin(out, 'P');
    write_text(out, name);
    write_text(out, sql);
    write_u16(out, 0);
    message_end(out, mark);
}

void write_target(struct buffer *out, uint8_t type, uint8_t kind, const char *name)
{
    size_t mark = message_begin(out, type);
    buffer_append_byte(out, kind);
    write_text(out, name);
    message_end(out, mark);
}

void write_bind_and_execute(struct buffer *out, const char *name, const char *parameter,
                            bool binary)
{
    size_t mark = message_begin(out, 'B');
    write_text(out, name);
    write_text(out, name);
    write_u16(out, 0);
    write_u16(out, parameter ? 1 : 0);
    if (parameter) {
        write_u32(out, (uint32_t)strlen(parameter));
        buffer_append_text(out, parameter);
    }
    write_u16(out, 1);
    write_u16(out, binary);
    message_end(out, mark);

    mark = message_begin(out, 'E');
    write_text(out, name);
    write_u32(out, 0);
    message_end(out, mark);
}

static void write_field(struct buffer *out, uint8_t code, const char *text)
{
    buffer_append_byte(out, code);
    write_text(out, text);
}

void write_error_fields(struct buffer *out, const char *sqlstate, const char *text)
{
    write_field(out, 'C', sqlstate);
    write_field(out, 'M', text);
}

static size_t begin_error(struct buffer *out, const char *severity)
{
    size_t mark = message_begin(out, strcmp(severity, "WARNING") == 0 ? 'N' : 'E');
    write_field(out, 'S', severity);
    write_field(out, 'V', severity);
    return mark;
}

void write_own_error(struct buffer *out, const char *severity, const char *sqlstate,
                     const char *text, const char *routine)
{
    size_t mark = begin_error(out, severity);
    write_error_fields(out, sqlstate, text);
    if (routine)
        write_field(out, 'R', routine);
    buffer_append_byte(out, 0);
    message_end(out, mark);
}

void write_error(struct buffer *out, const char *severity, struct span fields)
{
    size_t mark = begin_error(out, severity);
    struct reader reader = reader_over(fields);
    for (uint8_t code; (code = read_u8(&reader)) != 0;) {
        const char *text = read_text(&reader);
        if (code != 'S' && code != 'V')
            write_field(out, code, text);
    }
    buffer_append_byte(out, 0);
    message_end(out, mark);
}

const char *error_field(struct span fields, uint8_t code)
{
    struct reader reader = reader_over(fields);
    for (uint8_t found; (found = read_u8(&reader)) != 0;) {
        const char *text = read_text(&reader);
        if (found == code)
            return text;
    }
    return "";
}
