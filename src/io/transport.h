/* transport.h - one read, write or handshake step on a stream's socket, plain or through TLS. */
#pragma once

#include "base/span.h"

#include <openssl/ssl.h>

enum io_status { IO_DONE, IO_WANTS_READ, IO_WANTS_WRITE, IO_END, IO_FAILED };

struct io_result {
    enum io_status status;
    size_t size;
    bool read_again; /* TLS met the end or a failure after these bytes, and no event will say so */
    const char *error; /* with IO_FAILED; valid until the next failure */
};

/* `tls` is NULL on a plain socket. */
struct io_result transport_read(int fd, SSL *tls, uint8_t *into, size_t room);
struct io_result transport_write(int fd, SSL *tls, struct span bytes);

bool transport_begin_tls(int fd, SSL *tls, struct span early);
struct io_result transport_handshake(SSL *tls);

/* TLS has read bytes that it has not handed on, and for which no event will come. */
bool transport_has_pending(const SSL *tls);

/* Tells a TLS peer that the output ends here. */
void transport_say_goodbye(SSL *tls);
