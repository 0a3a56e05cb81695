/*
 * status_socket.h - both ends of the socket behind `droverd status`: whoever connects is sent the
 * status as JSON. Its abstract name follows from the pid file's path or, with none, from what the
 * daemon listens on. Such a name has no permissions, so each end checks the other's user.
 */
#pragma once

#include "admin/admin.h"

struct status_server;

/* In a helper. NULL if memory ran out. */
struct status_server *status_server_new(const struct admin *admin);
void status_server_free(struct status_server *status); /* NULL is allowed */

/* It makes way for an upgraded daemon, but stays through a stop for as long as clients do. */
void status_server_follow_phase(struct status_server *status);

/* Appends the status. Returns 0, or ESRCH if no daemon runs, EACCES, or another errno value. */
int status_fetch(const struct settings *settings, struct buffer *out);
