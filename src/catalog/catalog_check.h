/*
 * catalog_check.h - checks a catalog's fingerprint and, if that has changed, reads it again.
 * It runs as internal queries on a backend that is in use anyway, so it needs no connection and no
 * credentials of its own, and keeps no database in use.
 */
#pragma once

#include "backend/backend.h"
#include "catalog/catalog.h"

/*
 * The backend will be outside a transaction when it gets to this, and is at rest again once all is
 * done. The catalog is as old as before if that was cancelled, or the backend lost. Without `done`,
 * the caller can wait: the check then also ends if somebody else turns out to be reading.
 */
void catalog_check_start(struct catalog *catalog, struct backend *backend,
                         void (*done)(void *context), void *context);

/* The same on a standby that has every commit from before that time, which the check then has. */
void catalog_check_on_standby(struct catalog *catalog, struct backend *backend, int64_t as_of);
