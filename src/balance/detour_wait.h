/* detour_wait.h - a request's wait until its standby has got far enough, and has a backend free. */
#pragma once

#include "balance/detour.h"

extern const struct waiter_ops detour_waiter_ops;

/* Safe to call again while it waits for the standby. */
void detour_await_standby(struct detour *detour);

/* Its deadline has passed. */
void detour_time_out(struct detour *detour);

/* The monitor has news of a standby. */
void detours_review(struct standby_waits *waits);
