/* metrics.h - a snapshot in Prometheus's text format. */
#pragma once

#include "admin/snapshot.h"

/* False if memory ran out. */
bool metrics_write(const struct snapshot *snapshot, struct buffer *out);
