/*
 * standby_pools.h - the pools in which a client's reads find backends on standbys, and whether such
 * a backend would answer as the primary does.
 */
#pragma once

#include "balance/reader.h"
#include "ipc/read_record.h"

/* Joins it, if the client has not yet. NULL if there is no room. */
struct pool *standby_pools_get(struct read_client *reader, const struct node *standby);
void standby_pools_leave(struct read_client *reader);

/* No read of this process tries that pool for a while. */
void standby_pool_shun(struct pool *pool, enum fallback reason);

/* Whether it has logged in to the role, the database and the defaults that the primary gives. */
bool standby_backend_has_same_defaults(struct read_client *reader, struct backend *backend);

/* After a request: whether what it reports, such as TimeZone, is what the client has been told. */
bool standby_backend_has_same_parameters(struct read_client *reader, const struct backend *backend);
