/* config.h - what a drover_config holds. */
#pragma once

#include <drover/server.h>

#define SETTING_COUNT (DROVER_REUSE_PORT + 1)
#define TEXT_SETTING_COUNT (DROVER_UNIX_SOCKET_GROUP + 1)
#define MAX_CHILDREN 16384
#define MAX_HELPERS 16
#define MAX_PAYLOAD ((size_t)256 << 20)
#define SHORT_NAME_SIZE 32
#define MESSAGE_SIZE 1024

/* No pointers: a reload copies this through shared memory. */
struct prefork_settings {
    int64_t value[SETTING_COUNT];
};

enum endpoint_kind { ENDPOINT_TCP, ENDPOINT_UNIX, ENDPOINT_ADOPTED };

/* A request to listen; it may yield several sockets. */
struct listen_request {
    enum endpoint_kind kind;
    int number;  /* a port, or an adopted descriptor */
    char *place; /* a host or a path */
    char name[SHORT_NAME_SIZE];
    bool for_helpers;
};

struct drover_config {
    struct prefork_settings settings;
    char *text[TEXT_SETTING_COUNT];
    struct listen_request endpoints[DROVER_MAX_LISTENERS];
    size_t endpoint_count;
    void *payload;
    size_t payload_size;
    int error; /* the first failure, and its text */
    char error_text[160];
};

/* Returns 0, or an error with its text in `message`, of MESSAGE_SIZE bytes. */
int drover__config_check(const drover_config *config, char *message);

/* Puts back into `next` the numbers that need a restart, and reports whatever of that kind, number
 * or not, differs from `first`. */
void drover__config_keep_fixed(drover_config *next, const drover_config *first,
                               void (*report)(drover_server *server, const char *name),
                               drover_server *server);

/* Whether both ask for the same sockets under the same names: the helpers', or else the others. */
bool drover__config_same_endpoints(const drover_config *a, const drover_config *b,
                                   bool for_helpers);

bool drover__is_listening_stream(int fd);
