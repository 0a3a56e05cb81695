/* systemd.h - readiness and socket activation. Without systemd these do nothing. */
#pragma once

#include "prefork/server.h"

void drover__systemd_notify(const char *state);
void drover__systemd_notify_reloading(void);
void drover__systemd_notify_main(pid_t pid);

/* Adds the sockets that systemd passed to server->inherited. */
int drover__systemd_take_sockets(drover_server *server);
