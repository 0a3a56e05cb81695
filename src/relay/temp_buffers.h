/*
 * temp_buffers.h - PostgreSQL refuses to change temp_buffers on a backend that has ever touched a
 * temporary table. A client that is about to change it must not pay for an earlier client's table.
 */
#pragma once

#include "relay/lease.h"

/*
 * For a client whose backend may have used temporary tables. If `request` is the first of its
 * lease and names temp_buffers, closes that backend, asks for another, and returns true.
 */
bool temp_buffers_change_backend(struct client *client, const struct message *request);
