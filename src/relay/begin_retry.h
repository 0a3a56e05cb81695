/*
 * begin_retry.h - keeps a transaction's BEGIN until it is answered. A primary that hangs is still
 * sent requests until it counts as down, and of those only a lone BEGIN can safely be sent to its
 * successor as well. That spares each client whose transaction had yet to start.
 */
#pragma once

#include "wire/message.h"

/* All zero keeps nothing. */
struct begin_retry {
    bool is_possible; /* the lease has carried nothing but this, in either direction */
    bool is_complete; /* it ends with a Query or a Sync */
    uint8_t size;
    uint8_t messages[160];
};

/* The slow half of the next. */
void begin_retry_keep(struct begin_retry *retry, const struct message *request);

/* For each message that is taken from the client. */
static inline void begin_retry_note(struct begin_retry *retry, const struct message *request)
{
    if (retry->is_possible)
        begin_retry_keep(retry, request);
}

/* All that the client has sent, if it may be sent again; or else nothing. */
static inline struct span begin_retry_messages(const struct begin_retry *retry)
{
    return span_of(retry->messages, retry->is_possible && retry->is_complete ? retry->size : 0);
}
