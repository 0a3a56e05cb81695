/*
 * clear_password.h - checks a password that a client has sent as it is: against the stored secret,
 * or else by logging in to the server with it.
 * One that is not known to be right becomes a pre-login job, even if there is nothing to ask, and
 * is refused only after a whole number of periods of the rate limit. So the time of a refusal does
 * not tell how the password was checked, and with that whether the user is known.
 */
#pragma once

#include "relay/client.h"

void clear_password_check(struct client *client, const char *password);
