/* policy.h - how many children to start or retire. */
#pragma once

#include "prefork/config.h"

/* Children, as the supervisor counts them. */
struct child_counts {
    int64_t processes;   /* of this generation, in any state */
    int64_t serving;     /* of those, the ones that have a client or may take one */
    int64_t staying;     /* of those, the ones not told to retire */
    int64_t spare;       /* of those, the ones that are idle or starting */
    int64_t starting;    /* of those, the ones that began to start a moment ago */
    int64_t old;         /* blocking children of older generations that still serve */
    int64_t old_leaving; /* of those, the ones without a client */
    int64_t demand;      /* clients that wait, in the lobby or the kernel */
};

bool drover__policy_is_dynamic(const struct prefork_settings *settings);

/* How many more children the limits allow, and how many are wanted now. */
int64_t drover__policy_room(const struct prefork_settings *settings,
                            const struct child_counts *counts);
int64_t drover__policy_to_start(const struct prefork_settings *settings,
                                const struct child_counts *counts);

/* How many are over the limit; and how many spare ones should go in this second. */
int64_t drover__policy_excess(const struct prefork_settings *settings,
                              const struct child_counts *counts);
int64_t drover__policy_surplus(const struct prefork_settings *settings,
                               const struct child_counts *counts);

bool drover__policy_may_recycle(const struct prefork_settings *settings,
                                const struct child_counts *counts);
