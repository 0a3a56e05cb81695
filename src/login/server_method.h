/*
 * server_method.h - logins without pool_hba.conf: a client faces the method that the server has for
 * its user and database. An unknown one is found by a pre-login job, so that a made-up name gets no
 * pool and takes no backend's place. Only a local client of a server that has trusted everybody is
 * spared that: it goes on unproven, and learns the method from its backend.
 * Invariant: a client that reaches admission unproven is local.
 */
#pragma once

#include "login/login.h"

void server_method_find(struct client *client);

/* The server has let droverd in by that method: whether the client has earned the same. */
bool server_method_has_earned(struct client *client, enum server_auth method);

/* The same; but if it has not, it is now being asked for a password, or has been refused. */
bool server_method_is_met(struct client *client, enum server_auth method);
