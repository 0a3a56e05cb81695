/* server_cancel.h - one CancelRequest from us to PostgreSQL. relay/cancel.h has those of clients.
 */
#pragma once

#include "backend/dial.h"

struct server_cancel;

/* The request is gone. If it went unanswered, it may yet strike some later statement. */
typedef void server_cancel_handler(void *context, bool may_yet_arrive);

/* Takes over `ack`, which may be -1, and closes it at the end. NULL if memory ran out. */
struct server_cancel *server_cancel_start(struct process *process, const struct dial_request *way,
                                          uint64_t key, int ack, server_cancel_handler *done,
                                          void *context);

/* `done` will not be called. Harmless if *cancel is NULL, which it is afterwards. */
void server_cancel_abandon(struct server_cancel **cancel);
