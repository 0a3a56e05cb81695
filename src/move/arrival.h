/* arrival.h - takes in a client that another process offers: see offer.h. */
#pragma once

#include "login/login.h"

/* Whether a connection that the host has brought with that note is an offer. */
bool arrival_is_offer(struct span note);

/* Takes over `end`. Unless this returns true, the host has been told that a connection has ended.
 */
bool arrival_take(struct logins *logins, int end);
