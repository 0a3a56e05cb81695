/*
 * precaution.h - gives a client backends that were opened with its startup settings before it needs
 * them. When it does need them (defaults.h), it may be unable to change backends, and is refused.
 *
 * Such a backend serves only clients with the same settings. That costs nothing while a pool's
 * clients are alike or it has room for all. Otherwise it costs logins and the order of the queue,
 * so a pool that has had too many such conflicts gives the precaution up, for good. In session mode
 * it is taken only at a login: see suitability.c.
 */
#pragma once

#include "session/tracker.h"

/* Which of its startup settings should be its backend's defaults, by what is known now. */
uint64_t precaution_mask(const struct session *session, const struct pool *pool);

/* For each of its requests, before that is judged. `prepares`: it is a Parse with a name. */
void precaution_note_request(struct tracker *tracker, const struct sql_result *scan, bool prepares);
