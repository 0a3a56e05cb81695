/*
 * rate_limit.h - the daemon's tokens for work that a client can cause before it has proved
 * anything. A token stays taken for a whole period, however soon its work ends, unless the client
 * goes on to log in: so failing logins are bounded in rate as well as in number, and good ones in
 * number only. A token is the time until which it is taken, so a dead or stopped process loses it
 * by itself. It makes no system calls: the time is an argument.
 */
#pragma once

#include "base/clock.h"
#include "ipc/shared.h"

#define RATE_LIMIT_PERIOD_US (100 * US_PER_MS)
#define RATE_LIMIT_RENEWAL_US US_PER_S

/* All zero is none. */
struct rate_token {
    int64_t taken_at, until;
    int place;
};

/* False if none is free. Half of the tokens are only for clients that have logged in before. */
bool rate_limit_take(struct shared *shared, struct rate_token *token, bool is_known, int64_t now);

/* Due every RATE_LIMIT_RENEWAL_US while the work goes on. */
void rate_limit_renew(struct shared *shared, struct rate_token *token, int64_t now);

/* The work has ended. Until the period has too, only its holder can take the token again. */
void rate_limit_rest(struct shared *shared, struct rate_token *token);

/* The client has logged in. */
void rate_limit_refund(struct shared *shared, struct rate_token *token);
