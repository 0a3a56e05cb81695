/*
 * catalog_reads.h - further queries for a pool that balances reads: which names keep a read on the
 * primary although they leave nothing in a session. The closure spreads that like any other effect.
 * Each call adds statements to an internal query of catalog_sql.h, and gives rows like that one's.
 */
#pragma once

#include "backend/backend.h"

void catalog_reads_ask_fingerprint(struct backend *backend);
void catalog_reads_ask_names(struct backend *backend, const struct pool_settings *settings);
