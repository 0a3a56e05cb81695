/* timeouts.h - how long a client that has logged in may do nothing, or sit on a backend. */
#pragma once

#include "relay/client.h"

/* Both are a state's check_timeouts. */
int64_t timeouts_check_pooled(struct client *client, int64_t now);
int64_t timeouts_check_console(struct client *client, int64_t now);
