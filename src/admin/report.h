/* report.h - a snapshot as JSON. Each appends one document, and returns false if memory ran out. */
#pragma once

#include "admin/snapshot.h"

/* Every pool, for /connections. */
bool report_connections(const struct snapshot *snapshot, struct buffer *out);

/* The same with the busiest pools first, and all else that `droverd status` and the page show. */
bool report_status(const struct snapshot *snapshot, size_t max_pools, struct buffer *out);
