/* listeners.h - the sockets that a server listens on. */
#pragma once

#include "prefork/config.h"

/* These numbers pass from one binary to the next. */
enum listener_origin {
    ORIGIN_BOUND,
    ORIGIN_BOUND_FOR_HELPERS,
    ORIGIN_ADOPTED,
    ORIGIN_ACTIVATED,
};

struct listener {
    int fd;
    enum listener_origin origin;
    bool inherited;
    const char *name; /* NULL if children accept from it; else borrowed from the first config */
};

struct listeners {
    size_t count;
    struct listener at[DROVER_MAX_LISTENERS];
};

/* Fills server->listeners and server->sockets, taking what it can from server->inherited. */
int drover__listeners_open(drover_server *server);
void drover__listeners_set_backlog(const drover_server *server);
void drover__listeners_close(struct listeners *listeners);

/* Removes the files of the Unix sockets that were bound here; if asked, the inherited too. */
void drover__listeners_unlink(const struct listeners *listeners, bool inherited_too);

/* Ends listening at once for every process that has these sockets, unless they are another
 * program's. Safe in a signal handler. */
void drover__listeners_shut(const struct listeners *listeners);

/* How many clients wait in the kernel's queues, as far as it tells. */
int64_t drover__listeners_queued(const struct listeners *listeners);

/* The same for every socket that listens at the same place. */
uint32_t drover__listener_hash(const struct listener *listener);

/* The text of a socket's address, in `text` of LISTENER_TEXT_SIZE bytes. */
#define LISTENER_TEXT_SIZE 160
void drover__listener_describe(const struct listener *listener, char *text);
