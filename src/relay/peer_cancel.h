/*
 * peer_cancel.h - passes a cancel request for a key that is unknown here to the peer that gave it
 * out: see cancel_key.h. The requester's connection stays open until that peer has closed ours.
 */
#pragma once

#include "relay/client.h"

enum { CANCEL_REQUEST_SIZE = 16 };

/* Whether the input starts with a cancel request that a peer has passed on. */
enum framing peer_cancel_peek(const struct settings *settings, struct span input);

/* False if no peer can have that key. Otherwise `requester` is closed, now or later. */
bool peer_cancel_start(struct client *requester, uint64_t key);
