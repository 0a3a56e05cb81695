/* address.h - where a client comes from, small enough to keep for each of many. */
#pragma once

#include "base/buffer.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

struct address {
    union {
        struct sockaddr any; /* of a Unix socket, only the family */
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    bool is_proxied; /* a proxy has said so, and the socket's own peer is that proxy */
};

enum { ADDRESS_TEXT_SIZE = INET6_ADDRSTRLEN };

/* An IPv4 address that is mapped into IPv6 becomes IPv4 again. */
struct address address_from(const struct sockaddr *socket_address);

/* Of this end of a socket, or of its peer. The family is AF_UNSPEC on failure. */
struct address address_of_socket(int fd, bool of_peer);

/* A Unix socket or a loopback address; but never that of a proxy's client. */
bool address_is_local(const struct address *address);

/* The host alone; "[local]" for a Unix socket. Returns `text`. */
const char *address_host(const struct address *address, char text[ADDRESS_TEXT_SIZE]);

/* 0 for a Unix socket. */
unsigned address_port(const struct address *address);

/* As one of the fields of wire/fields.h. A missing one has the family AF_UNSPEC. */
void address_put(struct buffer *out, const char *name, const struct address *address);
struct address address_get(struct span fields, const char *name);
