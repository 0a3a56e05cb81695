/*
 * statement_replies.h - records which statements a client and a backend have, as the server's
 * replies come in. Only replies change that record, so there is nothing to undo when the server
 * fails or skips a message. In return, a request that depends on a pending reply waits for it.
 * A batch has no tracker, and replaces only unnamed statements.
 */
#pragma once

#include "session/tracker.h"

/* For an entry with an effect. */
void statement_replies_note_success(struct backend *backend, struct tracker *tracker,
                                    const struct pending_reply *entry);
void statement_replies_note_error(struct backend *backend, const struct pending_reply *entry,
                                  struct span fields);

/* A ParameterDescription, RowDescription or NoData. */
void statement_replies_note_description(struct tracker *tracker, const struct pending_reply *entry,
                                        const struct message *reply);

/* The body of a CommandComplete. True if all the client's named statements are gone. */
bool statement_replies_note_tag(struct tracker *tracker, struct span tag);
