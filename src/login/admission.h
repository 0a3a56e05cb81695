/*
 * admission.h - the end of a login. Only the server can say whether a user may log in to a
 * database, so a real login is made unless a recent one answers for it (see login_cache.h): a new
 * backend's, or else one over a short connection. And only the server can judge startup settings,
 * so the client is given a backend for a moment, unless the same ones were accepted just before.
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
void admission_on_settings_replayed(struct client *client, struct span error);
void admission_on_closing(struct client *client);
