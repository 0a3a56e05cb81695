/*
 * auth_query.h - finds a user's secret with auth_query. The answer is kept for the whole daemon,
 * and is used until auth_cache_ttl has passed or a login has cast doubt on it.
 */
#pragma once

#include "login/login.h"

/* Gives the login its secret or its failure, and calls `done`; or closes the client. */
void auth_query_begin(struct client *client, login_step_fn *done);

/* The password may have been changed since it was looked up: the next login asks again. */
void auth_query_doubt(struct shared *shared, const char *user);
