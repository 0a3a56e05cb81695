#include "io/address.h"

#include "wire/fields.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

struct address address_from(const struct sockaddr *socket_address)
{
    struct address address;
    memset(&address, 0, sizeof address);
    address.any.sa_family = socket_address->sa_family;
    if (address.any.sa_family == AF_INET)
        memcpy(&address.v4, socket_address, sizeof address.v4);
    if (address.any.sa_family != AF_INET6)
        return address;
    struct sockaddr_in6 v6;
    memcpy(&v6, socket_address, sizeof v6);
    if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) {
        address.v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = v6.sin6_port };
        memcpy(&address.v4.sin_addr, &v6.sin6_addr.s6_addr[12], sizeof address.v4.sin_addr);
    } else {
        address.v6 = v6;
    }
    return address;
}

struct address address_of_socket(int fd, bool of_peer)
{
    struct sockaddr_storage storage = { 0 };
    struct sockaddr *name = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    if (of_peer)
        getpeername(fd, name, &size);
    else
        getsockname(fd, name, &size);
    return address_from(name);
}

bool address_is_local(const struct address *address)
{
    if (address->is_proxied)
        return false;
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return address->any.sa_family == AF_UNIX;
}

const char *address_host(const struct address *address, char text[ADDRESS_TEXT_SIZE])
{
    int family = address->any.sa_family;
    const void *bytes =
        family == AF_INET ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr;
    if (!inet_ntop(family, bytes, text, ADDRESS_TEXT_SIZE))
        (void)snprintf(text, ADDRESS_TEXT_SIZE, "[local]");
    return text;
}

unsigned address_port(const struct address *address)
{
    if (address->any.sa_family == AF_INET6)
        return ntohs(address->v6.sin6_port);
    return address->any.sa_family == AF_INET ? ntohs(address->v4.sin_port) : 0;
}

void address_put(struct buffer *out, const char *name, const struct address *address)
{
    struct buffer fields = { 0 };
    fields_put(&fields, "sockaddr", span_of(&address->v6, sizeof address->v6));
    fields_put_number(&fields, "is_proxied", address->is_proxied);
    fields_put_buffer(out, name, &fields);
}

struct address address_get(struct span fields, const char *name)
{
    struct span inner = fields_get(fields, name), bytes = fields_get(inner, "sockaddr");
    struct address address = { .is_proxied = fields_get_number(inner, "is_proxied") };
    if (bytes.size == sizeof address.v6)
        memcpy(&address.v6, bytes.data, bytes.size);
    return address;
}
