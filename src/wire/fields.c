#include "wire/fields.h"

#include <stdatomic.h>

void fields_put(struct buffer *out, const char *name, struct span value)
{
    write_text(out, name);
    write_u32(out, (uint32_t)value.size);
    buffer_append_span(out, value);
}

void fields_put_number(struct buffer *out, const char *name, uint64_t value)
{
    if (!value)
        return;
    write_text(out, name);
    write_u32(out, sizeof value);
    write_u64(out, value);
}

void fields_put_text(struct buffer *out, const char *name, const char *text)
{
    if (text)
        fields_put(out, name, span_of(text, strlen(text) + 1));
}

void fields_put_buffer(struct buffer *out, const char *name, struct buffer *inner)
{
    fields_put(out, name, buffer_span(inner));
    out->failed |= inner->failed;
    buffer_free(inner);
}

bool fields_next(struct span *rest, const char *name, struct span *value)
{
    for (struct reader in = reader_over(*rest); in.rest.size && !in.overran;) {
        bool matches = strcmp(read_text(&in), name) == 0;
        *value = read_bytes(&in, read_u32(&in));
        *rest = in.rest;
        if (matches && !in.overran)
            return true;
    }
    return false;
}

struct span fields_get(struct span fields, const char *name)
{
    struct span value;
    return fields_next(&fields, name, &value) ? value : span_of(NULL, 0);
}

uint64_t fields_get_number(struct span fields, const char *name)
{
    struct reader in = reader_over(fields_get(fields, name));
    return read_u64(&in);
}

const char *fields_get_text(struct span fields, const char *name)
{
    struct span value = fields_get(fields, name);
    return value.size && !value.data[value.size - 1] ? (const char *)value.data : "";
}

static uint64_t load(const void *at, size_t size)
{
    if (size == sizeof(uint64_t))
        return *(const _Atomic uint64_t *)at;
    if (size == sizeof(uint32_t))
        return *(const _Atomic uint32_t *)at;
    return size == sizeof(uint16_t) ? *(const _Atomic uint16_t *)at : *(const _Atomic uint8_t *)at;
}

void fields_put_members(struct buffer *out, const struct member *members, const void *object)
{
    for (const struct member *member = members; member->name; member++) {
        const void *at = (const uint8_t *)object + member->offset;
        char name[NAME_SIZE];
        if (member->size == NAME_SIZE) {
            name_copy(name, at); /* in shared memory it may lack its terminator */
            fields_put_text(out, member->name, name);
        } else {
            fields_put_number(out, member->name, load(at, member->size));
        }
    }
}

void fields_get_members(struct span fields, const struct member *members, void *object)
{
    for (const struct member *member = members; member->name; member++) {
        void *at = (uint8_t *)object + member->offset;
        uint64_t value = fields_get_number(fields, member->name);
        if (member->size == NAME_SIZE)
            name_copy(at, fields_get_text(fields, member->name));
        else if (member->size == sizeof(uint64_t))
            *(_Atomic uint64_t *)at = value;
        else if (member->size == sizeof(uint32_t))
            *(_Atomic uint32_t *)at = (uint32_t)value;
        else if (member->size == sizeof(uint16_t))
            *(_Atomic uint16_t *)at = (uint16_t)value;
        else
            *(_Atomic uint8_t *)at = (uint8_t)value;
    }
}
