/* startup.h - the first packet of a connection, which has a length and a code but no type. */
#pragma once

#include "wire/message.h"

enum {
    STARTUP_MAX_SIZE = 10004, /* the server's own limit, with the length */
    PROTOCOL_3_0 = 3 << 16,
    CANCEL_REQUEST_CODE = 1234 << 16 | 5678,
    SSL_REQUEST_CODE = 1234 << 16 | 5679,
    GSS_REQUEST_CODE = 1234 << 16 | 5680,
    TLS_HANDSHAKE_BYTE = 0x16, /* no valid length starts with it */
};

#define TEXT_SEARCH_SETTING "default_text_search_config"

struct startup {
    char user[NAME_SIZE], database[NAME_SIZE];
    bool replication, physical_replication;
    bool needs_real_login;   /* it asks for something that SET cannot do */
    struct buffer settings;  /* pairs, in lower case, those of `options` included */
    struct buffer verbatim;  /* pairs: all that the server would need, but user and database */
    struct buffer negotiate; /* a NegotiateProtocolVersion, if one is due */
};

struct startup_error {
    const char *sqlstate;
    char text[160];
};

/* On OK, `packet` is the whole packet at the start of `input`: at least a length and a code. */
enum framing startup_peek(struct span input, struct span *packet);

static inline uint32_t startup_code(struct span packet)
{
    return load_u32(packet.data + 4);
}

/* Reads a StartupMessage into a zeroed `out`, which is to be freed whatever the result. */
bool startup_parse(struct span packet, struct startup *out, struct startup_error *error);
void startup_free(struct startup *startup);

/* Appends the pairs `given`, with `defaults` (pairs) for whichever settings they leave alone. */
void startup_add_defaults(struct buffer *out, struct span defaults, struct span given);

/* `more` is pairs. */
void write_startup(struct buffer *out, const char *user, const char *database, struct span more);
void write_ssl_request(struct buffer *out);

/* The key is the process id in the upper half, and the secret in the lower. */
void write_cancel_request(struct buffer *out, uint64_t key);
