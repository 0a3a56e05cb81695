/*
 * startup_packet.h - where a connection begins: the offer of TLS, cancel requests and the startup
 * packet. In the lobby an ordinary client goes no further: it is queued for a child, with a note
 * from which the child carries on.
 */
#pragma once

#include "login/login.h"

/* Serves a connection. `note` is the lobby's, or empty. */
void startup_packet_serve(struct logins *logins, int fd, const struct sockaddr *address,
                          struct span note);

/* In the lobby. Its host is told what becomes of `ticket`. */
void startup_packet_inspect(struct logins *logins, int fd, const struct sockaddr *address,
                            void *ticket);
