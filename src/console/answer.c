#include "console/answer.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { NUMBER_SIZE = 32 };

void answer_text(struct answer *answer, const char *text)
{
    write_value(&answer->values, span_of_text(text));
}

void answer_text_or_null(struct answer *answer, const char *text)
{
    if (text)
        answer_text(answer, text);
    else
        answer_null(answer);
}

void answer_int(struct answer *answer, int64_t value)
{
    char text[NUMBER_SIZE];
    (void)snprintf(text, sizeof text, "%" PRId64, value);
    answer_text(answer, text);
}

void answer_seconds(struct answer *answer, int64_t us)
{
    char text[NUMBER_SIZE];
    (void)snprintf(text, sizeof text, "%.3f", (double)us / US_PER_S);
    answer_text(answer, text);
}

void answer_bool(struct answer *answer, bool value)
{
    answer_text(answer, value ? "t" : "f");
}

void answer_null(struct answer *answer)
{
    write_value(&answer->values, span_of(NULL, 0));
}

void answer_fail(struct answer *answer, const char *sqlstate, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    (void)vsnprintf(answer->message, sizeof answer->message, format, args);
    va_end(args);
    answer->sqlstate = sqlstate;
    buffer_free(&answer->values);
}

void answer_notice(struct answer *answer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    (void)vsnprintf(answer->message, sizeof answer->message, format, args);
    va_end(args);
}

uint16_t column_count(const struct column *columns)
{
    uint16_t count = 0;
    while (columns && columns[count].type)
        count++;
    return count;
}

static uint16_t width_of(enum column_type type)
{
    if (type == COLUMN_TEXT || type == COLUMN_BYTEA || type == COLUMN_NUMERIC)
        return UINT16_MAX;
    if (type == COLUMN_INT4)
        return sizeof(uint32_t);
    return type == COLUMN_BOOL ? 1 : sizeof(uint64_t);
}

void write_description(struct buffer *out, const struct column *columns, const char *argument,
                       uint32_t binary)
{
    if (!columns) {
        write_empty_message(out, 'n');
        return;
    }
    size_t mark = message_begin(out, 'T');
    write_u16(out, column_count(columns));
    for (const struct column *column = columns; column->type; column++, binary >>= 1) {
        write_text(out, column->name ? column->name : argument);
        write_u32(out, 0); /* no table, */
        write_u16(out, 0); /* and no column of one */
        write_u32(out, column->type);
        write_u16(out, width_of(column->type));
        write_u32(out, UINT32_MAX); /* no modifier */
        write_u16(out, binary & 1);
    }
    message_end(out, mark);
}

/* Its digits are in base 10,000. */
static void write_numeric(struct buffer *out, uint64_t number)
{
    uint16_t digits[5], count = 0;
    for (; number; number /= 10000)
        digits[count++] = (uint16_t)(number % 10000);
    write_u32(out, (uint32_t)((4 + count) * sizeof(uint16_t)));
    write_u16(out, count);
    write_u16(out, count ? count - 1 : 0); /* the weight of the first digit */
    write_u32(out, 0);                     /* no sign, and no decimals */
    while (count)
        write_u16(out, digits[--count]);
}

static void write_binary(struct buffer *out, enum column_type type, struct span value)
{
    char text[NUMBER_SIZE];
    (void)snprintf(text, sizeof text, "%.*s", (int)value.size, (const char *)value.data);
    if (type == COLUMN_NUMERIC) {
        write_numeric(out, strtoull(text, NULL, 10));
        return;
    }
    write_u32(out, width_of(type));
    if (type == COLUMN_INT4) {
        write_u32(out, (uint32_t)strtoll(text, NULL, 10));
        return;
    }
    if (type == COLUMN_BOOL) {
        buffer_append_byte(out, text[0] == 't');
        return;
    }
    union {
        uint64_t bits;
        int64_t integer;
        double real;
    } number;
    if (type == COLUMN_INT8)
        number.integer = strtoll(text, NULL, 10);
    else
        number.real = strtod(text, NULL);
    write_u64(out, number.bits);
}

void answer_send_row(struct answer *answer, struct buffer *out, const struct column *columns,
                     uint32_t binary)
{
    struct reader reader = reader_over(buffer_span(&answer->values));
    size_t mark = message_begin(out, 'D');
    write_u16(out, column_count(columns));
    for (const struct column *column = columns; column->type; column++, binary >>= 1) {
        struct span value = read_value(&reader);
        if (binary & 1 && value.data && column->type != COLUMN_TEXT)
            write_binary(out, column->type, value);
        else
            write_value(out, value);
    }
    message_end(out, mark);
    buffer_consume(&answer->values, buffer_size(&answer->values) - reader.rest.size);
}
