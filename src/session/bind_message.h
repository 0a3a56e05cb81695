/* bind_message.h - finds a parameter's value in a Bind. */
#pragma once

#include "wire/message.h"

/* The value of $number. False if it is not in sight, or if `bind` is NULL. */
static inline bool bind_find_value(const struct message *bind, uint16_t number, struct span *value)
{
    if (!bind || !number)
        return false;
    struct reader reader = reader_over(bind->body);
    read_text(&reader);
    read_text(&reader);
    read_bytes(&reader, (size_t)read_u16(&reader) * 2);
    uint16_t count = read_u16(&reader);
    for (uint16_t i = 0; i < number && i < count; i++)
        *value = read_value(&reader);
    return number <= count && !reader.overran;
}

/* Whether $number is sent as text. */
static inline bool bind_is_text(const struct message *bind, uint16_t number)
{
    struct reader reader = reader_over(bind->body);
    read_text(&reader);
    read_text(&reader);
    uint16_t count = read_u16(&reader), format = 0;
    for (uint16_t i = 0; i < number && i < count; i++)
        format = read_u16(&reader);
    return format == 0;
}

enum bound_truth { BOUND_TRUE, BOUND_FALSE, BOUND_UNKNOWN };

static inline enum bound_truth bind_find_truth(const struct message *bind, uint16_t number)
{
    static const char *const spellings[][2] = { { "t", "f" },        { "true", "false" },
                                                { "TRUE", "FALSE" }, { "True", "False" },
                                                { "1", "0" },        { "on", "off" } };
    struct span value = { 0 };
    if (!bind_find_value(bind, number, &value))
        return BOUND_UNKNOWN;
    if (value.size == 1 && value.data[0] <= 1)
        return value.data[0] ? BOUND_TRUE : BOUND_FALSE;
    for (size_t i = 0; i < ARRAY_LENGTH(spellings); i++)
        if (span_is(value, spellings[i][0]) || span_is(value, spellings[i][1]))
            return span_is(value, spellings[i][0]) ? BOUND_TRUE : BOUND_FALSE;
    return BOUND_UNKNOWN;
}
