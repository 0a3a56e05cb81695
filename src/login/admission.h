/*
 * admission.h - the end of a login. Only the server can say whether a user may use a database, and
 * whether startup settings are valid, so the client is given a backend for a moment, unless the
 * server has accepted just such a login before.
 */
#pragma once

#include "login/login.h"

/* The client has proved itself, or has not been asked to yet. */
void admission_begin(struct client *client);

/* The server has refused the login, or could not be asked. */
void admission_fail(struct client *client, const struct dial_result *result);

/* The operations of a client that is logging in. */
void admission_on_granted(struct waiter *waiter, struct backend *backend);
void admission_on_refused(struct waiter *waiter, struct span error,
                          const struct dial_result *attempt);
void admission_on_settings_synced(struct client *client, struct span error);
void admission_on_closing(struct client *client);
