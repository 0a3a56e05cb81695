/* session.h - begins and ends a client's session with the hooks. */
#pragma once

#include "hooks/hooks.h"

/*
 * The client has said who it is: asks the login hook. False if the client has been refused.
 * `certificate_name` may be NULL. `route` is left as it is, unless the hook chooses one.
 */
bool hooks_begin_session(struct client *client, const char *certificate_name,
                         char route[NAME_SIZE]);
