#include "session/description.h"

/* How much of a huge description is at hand varies; its size does not. */
static bool is_in_sight(const struct message *reply)
{
    return reply->size < MESSAGE_HEAD_LIMIT;
}

bool description_take_types(struct description *description, const struct message *parameters)
{
    return !is_in_sight(parameters) || atom_set(&description->types, parameters->body);
}

uint64_t description_hash_types(const struct message *parameters)
{
    return is_in_sight(parameters) ? hash_bytes(parameters->body) : parameters->size;
}

/* What the server compares when it asks whether a plan's result has changed. */
static uint64_t hash_columns(const struct message *result)
{
    struct reader reader = reader_over(result->body);
    uint64_t hash = result->type;
    for (uint16_t columns = read_u16(&reader); columns > 0 && !reader.overran; columns--) {
        hash = hash_more(hash, span_of_text(read_text(&reader)));
        read_bytes(&reader, 6); /* the table and column that it comes from */
        hash = hash_more(hash, read_bytes(&reader, 10));
        read_u16(&reader);
    }
    return hash;
}

uint64_t description_result_hash(uint64_t types_hash, const struct message *result)
{
    return (types_hash + (is_in_sight(result) ? hash_columns(result) : result->size) * 2) | 1;
}
