/*
 * detour.h - one request's way to a standby, and back.
 *
 * It waits until the standby has got far enough and has a backend free. It then runs in an ordinary
 * lease, which brings the session's settings and statements along. Its answer is held back, so that
 * whatever goes wrong, the request can be put back in the client's input and go to the primary.
 *
 * A client that has a backend on the primary, its home, keeps it: the lease is laid aside until the
 * detour is over. That serves session mode and READ ONLY blocks alike.
 */
#pragma once

#include "balance/reader.h"
#include "cluster/standbys.h"

struct detour_plan {
    const struct node *standby;
    struct freshness needed;
    int64_t arrived_at;
    bool is_second_draw;
    bool checks_catalog; /* on the standby, before the request is trusted to be a read */
};

/* Takes over the request's names. `unread` starts with its bytes. False if memory ran out. */
bool detour_start(struct read_client *reader, struct read_request *request, struct span unread,
                  const struct detour_plan *plan);

/* The monitor has news of a standby. */
void detours_review(struct standby_waits *waits);

/* True if that is all there is to do; otherwise the request is running, and is cancelled as usual.
 */
bool detour_cancel(struct detour *detour);

/* The standby would not take the client's settings. */
void detour_refuse_settings(struct detour *detour);

/* The client is leaving. It has its home again, if it has one. */
void detour_abandon(struct detour *detour);

/* Counts a read that goes to the primary after all. */
void detour_count_fallback(struct pool *home, enum fallback reason);
