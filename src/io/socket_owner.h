/* socket_owner.h - asks the kernel which system user is at the other end of a local connection. */
#pragma once

#include "io/address.h"

#include <sys/types.h>

#define UNKNOWN_USER ((uid_t)-1)

/* Takes the descriptor that the rest needs, before clients can use up all. Do not fork after it. */
void socket_owner_prepare(void);

/* Of a Unix socket. */
uid_t socket_owner_of_peer(int fd);

/* Of the TCP socket on this machine that is connected from `from` to `to`. */
uid_t socket_owner_of_connection(const struct address *from, const struct address *to);

/* Whether an ident server on this machine could tell the peer of `fd` who we are. True if in doubt.
 */
bool socket_owner_may_be_told(int fd);
