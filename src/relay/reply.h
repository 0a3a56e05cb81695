/* reply.h - passes a reply on to the client that asked, whether it has a lease or is in a batch. */
#pragma once

#include "relay/client.h"
#include "session/tracker.h"

enum reply_event {
    REPLY_TAKEN,
    REPLY_ERROR,
    REPLY_COPY_IN,
    REPLY_READY,      /* a ReadyForQuery, which is left to the caller to send */
    REPLY_UNEXPECTED, /* it makes no sense here */
};

/* For a reply to the oldest pending entry, which it may complete. A batch has no `tracker`. */
enum reply_event reply_take(struct backend *backend, struct tracker *tracker,
                            const struct message *reply);

/* Sends a message on as it is. If only its start is here, the backend passes on the rest as data.
 */
void reply_forward(struct client *client, const struct message *reply);
void reply_forward_data(struct client *client, struct span bytes);

void reply_write_refusal(struct client *client, const struct refusal *refusal);
