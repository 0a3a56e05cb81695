/* backoff.h - delays that double. They stay under a second, so that recovery is never slow. */
#pragma once

#include "base/clock.h"

#define BACKOFF_FIRST_US (50 * US_PER_MS)
#define BACKOFF_LAST_US (800 * US_PER_MS)

/* All zero while things go well. */
struct backoff {
    int64_t delay_us, until_us;
};

/* Failures that come during a delay belong to the same round, and do not lengthen it. */
static inline void backoff_fail(struct backoff *backoff, int64_t now_us)
{
    if (now_us < backoff->until_us)
        return;
    if (backoff->delay_us < BACKOFF_LAST_US)
        backoff->delay_us = backoff->delay_us ? 2 * backoff->delay_us : BACKOFF_FIRST_US;
    backoff->until_us = now_us + backoff->delay_us;
}

static inline void backoff_reset(struct backoff *backoff)
{
    *backoff = (struct backoff){ 0 };
}
