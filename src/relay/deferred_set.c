#include "relay/deferred_set.h"

#include "relay/traffic.h"
#include "session/forecast.h"
#include "session/prepared.h"
#include "session/stored_code.h"

#include <strings.h>

enum { OID_TEXT = 25, OID_VARCHAR = 1043 };

static bool may_answer(const struct client *client)
{
    return !waiter_is_queued(&client->waiter) && !client->intercepted &&
           !client->session.undone_begin;
}

static void conclude(struct client *client, const char *tag)
{
    write_message(client_output(client), 'C', span_of(tag, strlen(tag) + 1));
    write_ready(client_output(client), 'I');
    traffic_note_query(client, 0);
    shared_set(client->record->since, client->progress_at); /* its idle time starts again */
}

bool deferred_set_answer_query(struct client *client, const struct message *request)
{
    if (request->size < sizeof "SET a=b" ||
        strncasecmp((const char *)request->body.data, "SET", 3) != 0 ||
        !message_is_whole(request) || !may_answer(client) ||
        !forecast_defer_set(client->pool, &client->session, request->body))
        return false;
    prepared_close(&client->session, "");
    conclude(client, "SET");
    return true;
}

/* set_config */

/* The body of its RowDescription. The terminator is the low byte of the column's format. */
static const char columns[] = "\0\1set_config\0\0\0\0\0\0\0\0\0\0\x19\xff\xff\xff\xff\xff\xff\0";

static bool is_described_as_call(const struct description *description)
{
    struct message result = { .type = 'T',
                              .size = sizeof columns,
                              .body = span_of(columns, sizeof columns) };
    return description->types &&
           description->result_hash ==
               description_result_hash(hash_bytes(atom_span(description->types)), &result);
}

/* Reads the formats of that many values. Returns the last, or -1 if the server would refuse them.
 */
static int read_formats(struct reader *bind, uint16_t value_count)
{
    uint16_t count = read_u16(bind), format = 0;
    for (uint16_t i = 0; i < count && format <= 1; i++)
        format = read_u16(bind);
    return format <= 1 && (count <= 1 || count == value_count) ? format : -1;
}

/* The only parameter that there may be is the value, as text, which is the same in any format. */
static bool read_parameters(struct reader *bind, const struct prepared *prepared)
{
    struct reader types = reader_over(atom_span(prepared->description.types));
    const struct sql_result *scan = &prepared->statement->scan;
    uint16_t count = read_u16(&types);
    if (scan->fact_count != 1 || count > 1 || count != scan->facts[0].value_parameter ||
        read_formats(bind, count) < 0 || read_u16(bind) != count)
        return false;
    uint32_t type = count ? read_u32(&types) : OID_TEXT;
    if (count)
        read_value(bind);
    return type == OID_TEXT || type == OID_VARCHAR;
}

/* Takes exactly those bytes off `rest`. */
static bool take(struct span *rest, struct span bytes)
{
    if (rest->size < bytes.size || memcmp(rest->data, bytes.data, bytes.size) != 0)
        return false;
    *rest = span_after(*rest, bytes.size);
    return true;
}

static void write_result(struct buffer *out, bool describes, int format, const char *value)
{
    write_empty_message(out, '2');
    if (describes) {
        size_t mark = message_begin(out, 'T');
        buffer_append(out, columns, sizeof columns - 1);
        buffer_append_byte(out, (uint8_t)format);
        message_end(out, mark);
    }
    size_t mark = message_begin(out, 'D');
    write_u16(out, 1);
    write_value(out, span_of_text(value));
    message_end(out, mark);
}

size_t deferred_set_answer_group(struct client *client, struct span input)
{
    /* Of the unnamed portal. The first ends with its terminator. */
    static const char describe[] = "D\0\0\0\6P",
                      execute_and_sync[] = "E\0\0\0\x09\0\0\0\0\0S\0\0\0\4";
    struct message bind;
    if (!forecast_may_defer_calls(client->pool, client->progress_at) || !may_answer(client) ||
        client->skip || stream_is_congested(&client->stream) ||
        message_peek(input, &bind) != FRAMING_OK || !message_is_whole(&bind))
        return 0;
    struct reader reader = reader_over(bind.body);
    const char *portal = read_text(&reader), *name = read_text(&reader);
    const struct prepared *prepared = portal[0] ? NULL : prepared_find(&client->session, name);
    if (!prepared || !read_parameters(&reader, prepared))
        return 0;
    int format = read_formats(&reader, 1);
    struct span rest = span_after(input, message_bytes(&bind).size);
    bool describes = take(&rest, span_of(describe, sizeof describe));
    const struct sql_result *scan = &prepared->statement->scan;
    if (format < 0 || !reader_finished(&reader) ||
        !take(&rest, span_of(execute_and_sync, sizeof execute_and_sync - 1)) ||
        !is_described_as_call(&prepared->description) ||
        effects_matter(stored_code_effects_of(&client->pool->catalog, scan)))
        return 0;
    const char *value = forecast_defer_call(client->pool, &client->session, scan, &bind);
    if (!value)
        return 0;
    write_result(client_output(client), describes, format, value);
    conclude(client, "SELECT 1");
    return input.size - rest.size;
}
