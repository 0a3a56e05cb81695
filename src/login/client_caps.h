/* client_caps.h - the limits on the clients of one database and of one user, in the whole daemon.
 */
#pragma once

#include "relay/client.h"

/* For a client that has joined its pool. False, and it has been refused, if it is one too many. */
bool client_caps_admit(struct client *client);
