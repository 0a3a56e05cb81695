/*
 * message.h - PostgreSQL's framing: find messages in bytes, read their fields, write new ones.
 * A reader that overruns yields zeros and empty text and remembers it, so one check precedes use.
 */
#pragma once

#include "base/buffer.h"

enum {
    MESSAGE_HEADER_SIZE = 5,
    /* Up to this size a message is handled whole. Of a larger one, this much is looked at. */
    MESSAGE_HEAD_LIMIT = 64 * 1024,
    MESSAGE_MAX_SIZE = 0x3fffffff, /* the server's own limit */
    NAME_SIZE = 64,                /* the server cuts names to this, with the terminator */
};

/* Cuts the text to size, and fills the rest with zeros. */
static inline void name_copy(char name[NAME_SIZE], const char *text)
{
    size_t size = strnlen(text, NAME_SIZE - 1);
    memcpy(name, text, size);
    memset(name + size, 0, NAME_SIZE - size);
}

/* The codes of an Authentication message. */
enum {
    AUTH_OK = 0,
    AUTH_CLEARTEXT = 3,
    AUTH_MD5 = 5,
    AUTH_SASL = 10,
    AUTH_SASL_CONTINUE = 11,
    AUTH_SASL_FINAL = 12,
};

/* A message, of which only the start may have arrived. It borrows from the input. */
struct message {
    uint8_t type;
    uint32_t size;    /* of the whole body */
    struct span body; /* as much of it as is here */
};

enum framing { FRAMING_OK, FRAMING_SHORT, FRAMING_INVALID };

static inline uint32_t load_u32(const uint8_t *at)
{
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

/* OK as soon as the header is there. */
static inline enum framing message_peek(struct span input, struct message *out)
{
    if (input.size < MESSAGE_HEADER_SIZE)
        return FRAMING_SHORT;
    uint32_t length = load_u32(input.data + 1);
    if (length < 4 || length > INT32_MAX)
        return FRAMING_INVALID;
    size_t here = input.size - MESSAGE_HEADER_SIZE;
    out->type = input.data[0];
    out->size = length - 4;
    out->body = span_of(input.data + MESSAGE_HEADER_SIZE, here < out->size ? here : out->size);
    return FRAMING_OK;
}

static inline bool message_is_whole(const struct message *message)
{
    return message->body.size == message->size;
}

/* OK once all of it is there. A body of more than `limit` bytes is invalid. */
static inline enum framing message_peek_whole(struct span input, uint32_t limit,
                                              struct message *out)
{
    enum framing framing = message_peek(input, out);
    if (framing != FRAMING_OK)
        return framing;
    if (out->size > limit)
        return FRAMING_INVALID;
    return message_is_whole(out) ? FRAMING_OK : FRAMING_SHORT;
}

static inline bool message_has_head(const struct message *message)
{
    return message_is_whole(message) || message->body.size >= MESSAGE_HEAD_LIMIT;
}

/* The bytes that are here, header included. */
static inline struct span message_bytes(const struct message *message)
{
    return span_of(message->body.data - MESSAGE_HEADER_SIZE,
                   message->body.size + MESSAGE_HEADER_SIZE);
}

/* The size of the run of whole messages of that type with which the input starts. */
static inline size_t message_measure_run(struct span input, uint8_t type)
{
    size_t size = 0;
    while (input.size - size >= MESSAGE_HEADER_SIZE && input.data[size] == type) {
        size_t length = load_u32(input.data + size + 1);
        if (length < 4 || length >= input.size - size)
            break;
        size += length + 1;
    }
    return size;
}

struct reader {
    struct span rest;
    bool overran;
};

static inline struct reader reader_over(struct span bytes)
{
    return (struct reader){ .rest = bytes };
}

/* Nothing was overrun, and nothing is left. */
static inline bool reader_finished(const struct reader *reader)
{
    return !reader->overran && reader->rest.size == 0;
}

struct span read_bytes(struct reader *reader, size_t count);
uint8_t read_u8(struct reader *reader);
uint16_t read_u16(struct reader *reader);
uint32_t read_u32(struct reader *reader);
uint64_t read_u64(struct reader *reader);
const char *read_text(struct reader *reader);

/* A counted value, as in Bind and DataRow. SQL's NULL has no data pointer. */
struct span read_value(struct reader *reader);

/* Returns a mark for message_end(), which fills in the length. Type 0 writes no type byte. */
size_t message_begin(struct buffer *out, uint8_t type);
void message_end(struct buffer *out, size_t mark);

void write_u16(struct buffer *out, uint16_t value);
void write_u32(struct buffer *out, uint32_t value);
void write_u64(struct buffer *out, uint64_t value);
void write_text(struct buffer *out, const char *text);

/* What read_value() reads. */
void write_value(struct buffer *out, struct span value);

void write_message(struct buffer *out, uint8_t type, struct span body);
void write_empty_message(struct buffer *out, uint8_t type);
void write_authentication(struct buffer *out, uint32_t code, struct span data);
void write_ready(struct buffer *out, uint8_t status);
void write_query(struct buffer *out, const char *sql);
void write_parse(struct buffer *out, const char *name, const char *sql);

/* Close or Describe, of a statement ('S') or a portal ('P'). */
void write_target(struct buffer *out, uint8_t type, uint8_t kind, const char *name);

/* Bind, with at most one text parameter and binary results if asked for, and Execute. */
void write_bind_and_execute(struct buffer *out, const char *name, const char *parameter,
                            bool binary);

/* The fields of an ErrorResponse, without its header: the form in which errors are passed round. */
void write_error_fields(struct buffer *out, const char *sqlstate, const char *text);

/* An ErrorResponse with those fields, whatever severity they had. A WARNING is a NoticeResponse. */
void write_error(struct buffer *out, const char *severity, struct span fields);

/* An ErrorResponse of our own making. `routine`, by which some drivers know one, may be NULL. */
void write_own_error(struct buffer *out, const char *severity, const char *sqlstate,
                     const char *text, const char *routine);

/* One field of an ErrorResponse, or "". */
const char *error_field(struct span fields, uint8_t code);

/* Whether it is an error after which the server closes the connection. */
static inline bool message_is_fatal(const struct message *message)
{
    const char *severity = message->type == 'E' ? error_field(message->body, 'V') : "";
    return strcmp(severity, "FATAL") == 0 || strcmp(severity, "PANIC") == 0;
}
