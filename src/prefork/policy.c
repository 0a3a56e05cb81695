/*
 * policy.c - how many children to start or retire. Pure arithmetic on the counts.
 * Invariant: serving + old <= num_init_children, once children above a lowered limit are gone.
 * A starting child counts as spare; otherwise a slow start would look like demand.
 */
#include "prefork/policy.h"

#include "base/deadline.h"

/* Children on their way out are replaced at once, but their number is bounded too. */
#define BLOCKING_OVERLAP 2
#define EVENTED_OVERLAP 5

bool drover__policy_is_dynamic(const struct prefork_settings *settings)
{
    return settings->value[DROVER_PROCESS_MANAGEMENT_MODE] == DROVER_MANAGE_DYNAMIC &&
           !settings->value[DROVER_EVENTED];
}

int64_t drover__policy_room(const struct prefork_settings *settings,
                            const struct child_counts *counts)
{
    int64_t limit = settings->value[DROVER_NUM_INIT_CHILDREN];
    if (settings->value[DROVER_EVENTED])
        return max64(0, limit - counts->staying);
    return max64(0, min64(limit - counts->serving - counts->old,
                          BLOCKING_OVERLAP * limit - counts->processes));
}

int64_t drover__policy_to_start(const struct prefork_settings *settings,
                                const struct child_counts *counts)
{
    int64_t room = drover__policy_room(settings, counts);
    if (!drover__policy_is_dynamic(settings))
        return room;
    int64_t wanted = settings->value[DROVER_MIN_SPARE_CHILDREN] + counts->demand - counts->spare;
    return max64(0, min64(room, wanted));
}

int64_t drover__policy_excess(const struct prefork_settings *settings,
                              const struct child_counts *counts)
{
    return max64(0, counts->staying - settings->value[DROVER_NUM_INIT_CHILDREN]);
}

/* Half at a time, so that a lull between two bursts does not undo all the growth. */
int64_t drover__policy_surplus(const struct prefork_settings *settings,
                               const struct child_counts *counts)
{
    if (!drover__policy_is_dynamic(settings))
        return 0;
    int64_t surplus = counts->spare - counts->demand - settings->value[DROVER_MAX_SPARE_CHILDREN];
    return surplus <= 16 ? max64(0, surplus) : (surplus + 1) / 2;
}

bool drover__policy_may_recycle(const struct prefork_settings *settings,
                                const struct child_counts *counts)
{
    return counts->processes < EVENTED_OVERLAP * settings->value[DROVER_NUM_INIT_CHILDREN];
}
