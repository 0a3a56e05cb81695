/*
 * snapshot.h - keeps a RESET from taking its transaction's snapshot. It takes none by itself, but
 * some startup settings can be put back only by a query (startup_resets.h). Under REPEATABLE READ
 * or SERIALIZABLE that would make the transaction wait, fail or miss a commit, so there those
 * settings must be the backend's defaults (defaults.h).
 */
#pragma once

#include "session/tracker.h"

/* For every request, before it is sent: the mask without which it must not run. */
uint64_t snapshot_required_defaults(struct tracker *tracker, const struct sql_result *scan,
                                    struct span text);
