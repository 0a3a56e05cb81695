/*
 * fields.h - named values as bytes, for what one release of droverd tells another.
 * A reader passes over names that it does not know, and a name that is missing reads as 0 or empty.
 * So a release may add and drop fields freely, but must never change the meaning of a name.
 */
#pragma once

#include "wire/message.h"

#include <stddef.h>

void fields_put(struct buffer *out, const char *name, struct span value);
void fields_put_number(struct buffer *out, const char *name, uint64_t value);
void fields_put_text(struct buffer *out, const char *name, const char *text); /* NULL is none */

/* Puts what `inner` holds, and frees that. */
void fields_put_buffer(struct buffer *out, const char *name, struct buffer *inner);

/* These borrow from `fields`. */
struct span fields_get(struct span fields, const char *name);
uint64_t fields_get_number(struct span fields, const char *name);
const char *fields_get_text(struct span fields, const char *name);

/* For a name that repeats: takes its next value from `rest`. False if there is none. */
bool fields_next(struct span *rest, const char *name, struct span *value);

/*
 * A struct's integer, atomic or not, or its char[NAME_SIZE], as a field of the same name. So to
 * rename the member, write the old name out. A table ends with zeros.
 */
struct member {
    const char *name;
    size_t offset, size;
};

#define MEMBER(type, field)                                     \
    {                                                           \
#field, offsetof(type, field), sizeof((type *)0)->field \
    }

void fields_put_members(struct buffer *out, const struct member *members, const void *object);
void fields_get_members(struct span fields, const struct member *members, void *object);
