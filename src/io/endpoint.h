/* endpoint.h - the socket addresses of a server. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t size;
};

enum { MAX_ENDPOINTS = 8, HOST_SIZE = 256 };

/* Plain data, so that it can be handed to a thread. */
struct endpoints {
    char host[HOST_SIZE]; /* a name, an address, or a Unix socket's directory: see below */
    int port;
    struct endpoint found[MAX_ENDPOINTS];
    size_t count;
    const char *error; /* static text, if none was found */
};

/* As in libpq, "@" begins the name of an abstract socket. */
static inline bool host_is_socket_directory(const char *host)
{
    return host[0] == '/' || host[0] == '@';
}

/* The same in every process. */
uint64_t endpoint_hash(const struct endpoint *endpoint);

/* Whether one of them has that hash. */
bool endpoints_have(const struct endpoints *endpoints, uint64_t hash);

/* Fills in what needs no resolver. False if `host` is a name. */
bool endpoints_parse(struct endpoints *endpoints);

/* Blocks. Any thread may call it. */
void endpoints_resolve(void *endpoints);
