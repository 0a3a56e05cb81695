/*
 * batch.h - batch_reads: when clients are queueing anyway, the statements of several go to one
 * backend in one write, and the server wakes once for all of them.
 *
 * Only one harmless SELECT with its own Sync qualifies, and only once its fingerprint has proved
 * quick and small. So a batch tracks no state, and its members need no lease: the backend's pending
 * replies say whose each reply is. Nobody waits for a batch to fill, or is served out of turn.
 */
#pragma once

#include "relay/client.h"

/* `first` has been granted the backend. Serves the next waiters with it, if any of them qualifies.
 */
bool batch_start(struct client *first, struct backend *backend);

/* A member is leaving. */
void batch_abandon(struct client *client);
