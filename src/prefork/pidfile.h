/* pidfile.h - the locked pid file. */
#pragma once

#include "prefork/server.h"

/* Locks the configured file, if there is one, and leaves it open as server->pid_fd. An inherited
 * descriptor is kept if it is that file. */
int drover__pidfile_lock(drover_server *server);
int drover__pidfile_write(drover_server *server);

/* Removes the file, if its path still leads to it, and closes it. */
void drover__pidfile_remove(drover_server *server);

/* After an upgrade: closes the file, and removes it if the new binary uses another. */
void drover__pidfile_hand_over(drover_server *server);

/* The pid of the server that holds the open file; -ESRCH if none does, -EAGAIN if it has yet to
 * write it. */
pid_t drover__pidfile_read(int fd);
