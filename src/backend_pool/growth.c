#include "backend_pool/growth.h"

#include "base/clock.h"

/* The first step takes this much pressure for each backend that there is, up to a few. */
#define PRESSURE_PER_BACKEND_US (20 * US_PER_MS)
#define NEXT_STEP_US (25 * US_PER_MS)
#define NEXT_STEP_WHEN_STALLED_US (3 * US_PER_MS)
enum { BACKENDS_THAT_ADD_DELAY = 5, LEAK_DIVISOR = 4, LARGEST_STEP = 32 };

void growth_note_change(struct growth *growth, bool waiting, int64_t now)
{
    int64_t elapsed = now > growth->changed_at ? now - growth->changed_at : 0;
    int64_t ceiling = PRESSURE_PER_BACKEND_US * BACKENDS_THAT_ADD_DELAY;
    growth->pressure += growth->waiting ? elapsed : -elapsed / LEAK_DIVISOR;
    if (growth->pressure < 0)
        growth->pressure = 0;
    if (growth->pressure > ceiling)
        growth->pressure = ceiling;
    growth->changed_at = now;
    growth->waiting = waiting;
    if (!waiting)
        growth->step = 0;
}

void growth_note_opened(struct growth *growth, int64_t now)
{
    growth->pressure = 0;
    growth->changed_at = growth->opened_at = now;
}

static int64_t pressure_needed(const struct growth *growth, const struct pool_totals *totals)
{
    if (growth->step)
        return totals->last_release < growth->opened_at ? NEXT_STEP_WHEN_STALLED_US : NEXT_STEP_US;
    uint32_t count = totals->open;
    return PRESSURE_PER_BACKEND_US *
           (count < BACKENDS_THAT_ADD_DELAY ? count : BACKENDS_THAT_ADD_DELAY);
}

uint32_t growth_decide(struct growth *growth, const struct pool_totals *totals, int64_t now)
{
    if (!growth->waiting || totals->opening)
        return 0;
    if (totals->open == 0)
        return 1;
    growth_note_change(growth, true, now);
    if (growth->pressure < pressure_needed(growth, totals))
        return 0;
    growth->step = growth->step ? growth->step * 2 : 1;
    if (growth->step > LARGEST_STEP)
        growth->step = LARGEST_STEP;
    return growth->step < totals->waiting ? growth->step : totals->waiting;
}
