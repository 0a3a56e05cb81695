/*
 * console_access.h - who may enter a console, and with what rights. The database `drover` is one
 * for admin_users and stats_users, and an ordinary name for anybody else. Under a pgbouncer.ini
 * there is `pgbouncer` too, and that name is reserved.
 */
#pragma once

#include "relay/client.h"

/* From its startup packet: sets the login's is_console, and the client's rights once it is in. */
void console_access_note_request(struct client *client);

/* The user `pgbouncer`, on the Unix socket and with the daemon's own uid, needs no password. */
bool console_access_is_own_user(const struct client *client);

/*
 * It has proved who it is. Returns the parameters that it is to be told, as pairs; or an empty
 * span, and it has been refused.
 */
struct span console_access_admit(struct client *client);
