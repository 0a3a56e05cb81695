/*
 * auth_query.h - gets a user's secret from the monitor, which runs auth_query afresh for each
 * login. An earlier answer serves, within auth_cache_ttl, only while the server cannot be asked.
 */
#pragma once

#include "login/login.h"

/* Whether the client's route has an auth_user, and a database for it. */
bool auth_query_is_possible(const struct client *client);

/* Gives the login its secret or its failure, and calls `done`; or closes the client. */
void auth_query_begin(struct client *client, login_step_fn *done);

/* Takes an IPC_LOOKED_UP message. */
void auth_query_take_answer(struct logins *logins, const struct ipc_message *message);
