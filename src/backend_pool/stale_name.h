/*
 * stale_name.h - an idle backend keeps its last client's settings, since the next client is usually
 * like it. But pg_stat_activity must not go on showing the application_name of one that has left.
 */
#pragma once

#include "backend/backend.h"
#include "base/clock.h"

#define STALE_NAME_AFTER_US US_PER_S

/* When to look at its name, if it stays idle; INT64_MAX if it has none. */
int64_t stale_name_due_at(const struct backend *backend);

/* Whether none of its pool's clients in this process has that name. */
bool stale_name_is_unused(const struct backend *backend);

/* For a backend that is being cleaned. */
void stale_name_reset(struct backend *backend);
