/*
 * request.h - the relay from a client to its backend: looks at each header, gets a backend when a
 * message needs one, and streams the bodies. A message that cannot be taken yet stays in the
 * client's input, and is offered again when something has changed.
 */
#pragma once

#include "relay/lease.h"

/* The states of a client that has logged in. At the console the interceptor takes every request. */
extern const struct client_ops relay_ops, console_ops;

/* For query.c and extended.c. Sends a message on as it is, and its rest after it. */
void request_forward(struct client *client, const struct message *request);

/* For the interceptor. Whether it may answer now: every earlier reply has gone to the client. */
bool request_may_be_answered(struct client *client);

/*
 * Fails a request as a server would: an open transaction fails with it, and the rest of its group
 * is skipped; a Query must still be concluded. `refusal` must last until the backend has answered.
 */
void request_refuse(struct client *client, uint8_t type, const struct refusal *refusal);

/* Ends a Query, or answers a Sync, and with it whatever the backend has begun. */
void request_conclude(struct client *client, uint8_t status_without_backend);
