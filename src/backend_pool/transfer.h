/*
 * transfer.h - moves backends between workers, so that none idles while a client waits, and a
 * client's wait does not depend on its worker. A backend travels as its descriptor and its encoded
 * state. One with TLS, whose state cannot travel, goes as the end of a tunnel.
 */
#pragma once

#include "backend_pool/pool.h"

/* Gives a free backend to a worker whose waiter is clearly older than any here. True if gone. */
bool transfer_if_needed_elsewhere(struct backend *backend, int64_t now);

/* Gives idle backends to workers that have waiters. */
void transfer_offer_idle(struct pool *pool);

/* Somebody waits here: asks the workers that have idle backends. */
void transfer_ask_for_idle(struct pool *pool);

/* Makes up for lost messages. */
void transfer_catch_up(struct pool *pool);

/* Takes an IPC_BACKEND message, and with it `fd`. */
void transfer_receive(struct pools *pools, const struct ipc_message *message, struct span body,
                      int fd);

void transfer_close_channels(struct pools *pools);
