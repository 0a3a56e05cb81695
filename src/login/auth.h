/*
 * auth.h - decides how a client must prove itself, and finds the secret to check it against.
 * With pool_hba.conf its rules decide. Without, the server's method does: see server_method.h.
 */
#pragma once

#include "login/login.h"

/* The startup packet has been read. */
void auth_begin(struct client *client);

/* For an unproven client, once the server is known to demand a password. */
void auth_meet_method(struct client *client, enum server_auth method);
