#include "io/endpoint.h"

#include "base/hash.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

static int look_up(struct endpoints *endpoints, int flags)
{
    char port[16];
    struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV | flags };
    struct addrinfo *all;
    (void)snprintf(port, sizeof port, "%d", endpoints->port);
    int error = getaddrinfo(endpoints->host, port, &hints, &all);
    if (error)
        return error;
    for (const struct addrinfo *at = all; at && endpoints->count < MAX_ENDPOINTS;
         at = at->ai_next) {
        struct endpoint *endpoint = &endpoints->found[endpoints->count++];
        endpoint->size = at->ai_addrlen;
        memcpy(&endpoint->local, at->ai_addr, at->ai_addrlen);
    }
    freeaddrinfo(all);
    return 0;
}

bool endpoints_have(const struct endpoints *endpoints, uint64_t hash)
{
    for (size_t i = 0; i < endpoints->count; i++)
        if (endpoint_hash(&endpoints->found[i]) == hash)
            return true;
    return false;
}

uint64_t endpoint_hash(const struct endpoint *endpoint)
{
    return hash_bytes(span_of(&endpoint->any, endpoint->size));
}

bool endpoints_parse(struct endpoints *endpoints)
{
    if (!host_is_socket_directory(endpoints->host))
        return look_up(endpoints, AI_NUMERICHOST) == 0;
    struct endpoint *endpoint = &endpoints->found[0];
    endpoint->local.sun_family = AF_UNIX;
    endpoint->size = sizeof endpoint->local;
    int size = snprintf(endpoint->local.sun_path, sizeof endpoint->local.sun_path, "%s/.s.PGSQL.%d",
                        endpoints->host, endpoints->port);
    endpoints->count = (size_t)size < sizeof endpoint->local.sun_path;
    if (endpoints->count && endpoints->host[0] == '@') {
        endpoint->local.sun_path[0] = '\0';
        endpoint->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)size);
    }
    endpoints->error = "the path of the socket is too long";
    return true;
}

void endpoints_resolve(void *endpoints)
{
    ((struct endpoints *)endpoints)->error = gai_strerror(look_up(endpoints, 0));
}
