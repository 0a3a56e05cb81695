/*
 * maintenance.h - brings a pool in line with its settings and its waiters: times waiters out,
 * closes idle backends and opens new ones. It works everything out from the present state, so it is
 * safe to run at any time, and a lost message only delays it.
 */
#pragma once

#include "backend_pool/pool.h"

/* May free the pool. Sets the pool's timer for whatever is due next. */
void maintenance_run(struct pool *pool);
void maintenance_run_all(struct pools *pools);

/* From the loop, rather than now. */
void maintenance_soon(struct pool *pool);

/* Waiters have been queued. The last `newcomers` may be refused if the queue is too long. */
void maintenance_note_waiters(struct pool *pool, size_t newcomers, int64_t now);

/* A backend has become idle. */
void maintenance_note_idle(struct pool *pool, const struct backend *backend);

/* Soon, since the name that an idle backend shows may now be nobody's: see stale_name.h. */
void maintenance_review_names(struct pool *pool);

/* Makes the pools that `prewarm` names. */
void maintenance_prewarm(struct pools *pools);

/* For a child that is about to sleep: when it must wake to tend a backend; 0 for never. */
int64_t maintenance_next_expiry(const struct pools *pools);

/* The most backends that it may have now: its size, and what pins and the reserve add to that. */
uint32_t maintenance_ceiling(const struct pool *pool, int64_t now);
