/* socket_facts.h - what operators are shown of a connection, as a value for shared memory. */
#pragma once

#include "io/address.h"
#include "io/stream.h"

struct socket_facts {
    struct address own, peer;
    int32_t fd;       /* in the process that opened or accepted it */
    int32_t peer_pid; /* on a Unix socket; otherwise 0 */
    char tls[48];     /* the protocol and the cipher; "" without TLS */
};

struct socket_facts socket_facts_of(const struct stream *stream);
