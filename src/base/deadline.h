/* deadline.h - moments of the monotonic clock, in microseconds, by which something is due. */
#pragma once

#include "base/clock.h"

#define NEVER INT64_MAX

static inline int64_t min64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t deadline_after_ms(int64_t now, int timeout_ms)
{
    return timeout_ms < 0 ? NEVER : now + timeout_ms * US_PER_MS;
}

/* As poll() wants it: rounded up, and -1 for NEVER. */
static inline int ms_until(int64_t deadline)
{
    if (deadline == NEVER)
        return -1;
    return (int)min64(INT32_MAX, max64(0, deadline - clock_now_us() + US_PER_MS - 1) / US_PER_MS);
}
