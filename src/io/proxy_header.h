/*
 * proxy_header.h - the PROXY protocol, versions 1 and 2: the header with which a load balancer
 * begins a connection, to say whose it is.
 */
#pragma once

#include "io/address.h"
#include "wire/message.h"

struct proxy_header {
    size_t size;
    /* AF_UNSPEC for the proxy's own health check, and for a client that has no IP address. */
    struct address source;
};

/* Whether the input begins as a header does, as far as it goes. */
bool proxy_header_begins(struct span input);

/* OK once all of the header is there. No header is longer than 65,551 bytes. */
enum framing proxy_header_parse(struct span input, struct proxy_header *out);

/* The address of the client that `proxy` has announced with this header. */
struct address proxy_header_client(const struct proxy_header *header, const struct address *proxy);
