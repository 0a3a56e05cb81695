/* reader.h - what the balancer keeps for a client, from its first request until it leaves. */
#pragma once

#include "balance/read_only_block.h"
#include "config/read_rules.h"

/* Of one process. */
struct standby_waits {
    struct list detours; /* that wait for the monitor's word */
};

struct read_client {
    struct client *client;
    struct standby_waits *waits;
    struct detour *detour; /* NULL unless a request is on one */
    struct event *timer;   /* for that */
    struct read_only_block block;

    bool has_fallen_back;      /* the next request goes to the primary, for want of a standby */
    int64_t second_draw_since; /* or it draws once more, as a read that came then; otherwise 0 */
    bool has_stand_in;         /* the next request is ours: see detour_end.h */
    /* We have ended a group for it, whose rest is still to come. */
    enum { NOT_SPLIT, SPLIT_IN_BLOCK, SPLIT_AFTER_PARSE } split;
    bool is_rest_cancelled;
    bool is_within_statement; /* the last message sent was a Parse, a Bind or a Describe */
    bool has_bound;           /* on the primary, in the group that is open */
    int64_t home_woken_at;

    const struct redirect *redirect; /* or NULL */
    int64_t configured_at;           /* of the settings that have it */
    struct login_check *login_check; /* see standby_pools.c; or NULL */
    struct buffer pools;             /* pointers to the standbys' pools that it has joined */
    /* A standby's reported parameters, and the client's, that were last found to agree. */
    struct atom *agreed[2];
};
