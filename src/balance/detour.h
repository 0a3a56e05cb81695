/*
 * detour.h - one request's way to a standby, and back.
 *
 * It waits until the standby has got far enough and has a backend free. It then runs in an ordinary
 * lease, which brings the session's settings and statements along. Its answer is held back, so that
 * whatever goes wrong, the request can be put back in the client's input and go to the primary.
 *
 * A client that has a backend on the primary, its home, keeps it: the lease is laid aside until the
 * detour is over. That serves session mode and READ ONLY blocks alike.
 *
 * This is its state. Its steps are in detour_start.c, detour_wait.c, detour_run.c and detour_end.c.
 */
#pragma once

#include "balance/reader.h"
#include "cluster/standbys.h"
#include "relay/lease.h"

struct detour_plan {
    const struct node *standby;
    struct freshness needed;
    int64_t arrived_at;
    bool is_second_draw;
    bool checks_catalog; /* on the standby, before the request is trusted to be a read */
};

enum stage {
    CONFIRMING, /* its block, on the primary */
    AWAITING_STANDBY,
    AWAITING_BACKEND,
    CHECKING_CATALOG,
    RUNNING,
};

struct detour {
    struct read_client *reader;
    struct client *client;
    enum stage stage;
    struct detour_plan plan; /* its node is good only at the start */
    struct buffer request;
    struct name_set names;
    int64_t deadline;

    struct pool *home_pool;
    struct lease *home; /* or NULL */
    const struct backend_borrower_ops *lease_ops;
    struct atom *own_settings; /* the session's, while it runs with those of its block */
    struct buffer block_error; /* with which the primary has failed the block */
    bool in_block;

    struct pool *pool;
    uint64_t address;
    struct read_record *record;
    struct list wait_link;
    struct waiter waiter;
    struct backend *backend;

    struct buffer answer;
    enum fallback failure; /* FALLBACKS, unless the request is to run again */
    enum { TWIN_READY, TWIN_DUE, TWIN_BEGUN } twin; /* see read_only_block.h; the first if none */
    bool is_being_sent, was_fresh, is_cancelled;
    bool has_news; /* in its answer, that a client would not want to wait for */
    bool has_failed, is_answered;
    bool has_failed_own_block; /* a transaction that it has begun, and was to end */
};

static inline struct detour *detour_of_lease(const struct backend *backend)
{
    return ((struct lease *)backend->borrower)->client->reader->detour;
}

static inline bool detour_may_run_again(const struct detour *detour)
{
    return detour->stage != RUNNING || detour->client->held_output;
}
