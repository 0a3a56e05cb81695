/*
 * defaults.h - which of a client's startup settings must be its backend's own defaults.
 *
 * Startup settings are put on a backend with SET, and are set again behind a RESET (see
 * startup_resets.h). That cannot be done in the middle of a statement. So a setting that stored
 * code resets, or that the client has been seen to reset in such a place, must be among the options
 * that the backend is opened with. Clients with the same such options still share backends.
 */
#pragma once

#include "session/tracker.h"

/* Masks of what a statement resets where nothing of ours can follow at once. */
struct inner_resets {
    uint64_t plain;    /* also by a value that stored code computes */
    uint64_t perhaps;  /* by a value that it computes itself, or by code that cannot be read */
    bool is_at_commit; /* that code may be a deferred trigger */
    uint64_t defined;  /* by code that it defines, or ties to a table or a view */
    uint64_t later;    /* by the statements that are likely to follow it */
};

/* `bind` is the statement's Bind, or NULL. */
struct inner_resets defaults_reset_by(const struct tracker *tracker, const struct sql_result *scan,
                                      const struct message *bind);

/*
 * The mask of all that this session should find as defaults, by what is known now. One that will
 * keep its backend has no later chance, so for it whatever code might reset counts.
 */
static inline uint64_t defaults_wanted(const struct session *session, const struct pool *pool)
{
    const struct suspects *suspects = suspects_of(pool->catalog.suspects);
    if (!suspects)
        return session->inner_resets;
    return session->inner_resets | suspects->resets |
           (pool->settings.policy.releases_after_transaction ? 0 : suspects->may_reset);
}

/* Whether a startup setting in that mask is not a default of the session's backend. */
bool defaults_are_lacking(const struct tracker *tracker, uint64_t mask);

/* Brings session->defaults up to date, before it asks for a backend. False if memory ran out. */
bool defaults_choose(struct session *session, const struct pool *pool);

/* A statement has failed for want of those defaults: later clients that are like it get them. */
void defaults_learn(struct tracker *tracker, uint64_t mask);

/* For a Query that was too large to be read before it was sent. True if it must not be run. */
bool defaults_forbid_long_query(struct tracker *tracker, const struct sql_result *scan);

/* At a login, takes up what has been learned, and what the catalog says by now. */
void defaults_recall(struct session *session, struct pool *pool);
