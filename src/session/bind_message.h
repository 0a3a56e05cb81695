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
