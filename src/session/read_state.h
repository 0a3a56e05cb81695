/*
 * read_state.h - asks the server what a session holds, after a transaction that may have changed
 * it. Rollbacks, savepoints and failed try-locks then need no modelling. The question runs in the
 * client's session, so it relies on no search_path, encoding or role.
 */
#pragma once

#include "session/tracker.h"

/* For a backend that is outside a transaction, or will be when it gets to the question. */
bool read_state_is_due(const struct tracker *tracker);

/* Starts an internal query that brings the session's pins, and the settings of both sides, up to
 * date. */
void read_state_start(struct tracker *tracker);

/*
 * For a session that is about to change backends, between transactions. If its state is not
 * tracked, and has yet to be read, starts that query and returns true.
 */
bool read_state_before_move(struct tracker *tracker);
