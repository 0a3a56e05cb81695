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
    bool inherited; /* it was open before this start or reload */
    bool for_helpers;
    bool any_port; /* the kernel chose the port, or may have */
    char name[SHORT_NAME_SIZE];
};

struct listeners {
    size_t count;
    struct listener at[DROVER_MAX_LISTENERS];
};

struct listeners_backup {
    struct listeners listeners, sockets;
    int port;
};

/* Adds a socket to server->inherited. Its name is the first of *names, which have colons between
 * them; *names moves on, and may be NULL. */
void drover__listeners_inherit(drover_server *server, int fd, enum listener_origin origin,
                               const char **names);

/* Fills server->listeners and server->sockets, taking what it can from server->inherited. */
int drover__listeners_open(drover_server *server, const drover_config *config);

/* The same for a reload. Those that are no longer wanted are left in server->inherited. After a
 * failure, here or later, roll back. */
int drover__listeners_reopen(drover_server *server, const drover_config *config,
                             struct listeners_backup *backup);
void drover__listeners_roll_back(drover_server *server, const struct listeners_backup *backup);

bool drover__listeners_equal(const struct listeners *a, const struct listeners *b);
bool drover__listeners_from_systemd(const struct listeners *listeners);

/* One line for each, which begins with `what`. */
void drover__listeners_log(drover_server *server, const struct listeners *listeners,
                           const char *what);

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
