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
