/*
 * startup_name.h - keeps a client's application_name through code that resets it. If a mere doubt
 * put that setting among a backend's defaults (defaults.h), hardly two clients would share one. So
 * only a plain reset does, and until there is a sign of one, a name is no reason to judge requests.
 * Any other reset shows at the end of the request, since the server reports it, and is undone then.
 */
#pragma once

#include "session/tracker.h"

/* That sign: in the stored code, or in a statement that is about to be sent. */
bool startup_name_is_reset_by_code(const struct session *session, const struct pool *pool);
bool startup_name_is_reset_by_scan(const struct tracker *tracker, const struct sql_result *scan);
bool startup_name_is_reset_by_text(const struct tracker *tracker, struct span text);

bool startup_name_may_be_lost(const struct tracker *tracker);

/* Sends an internal query, whose `done` must pass its rows on. */
void startup_name_restore(struct tracker *tracker, internal_query_handler *done, void *context);
void startup_name_take_rows(struct tracker *tracker, struct span rows);

/* The client is being sent ReadyForQuery. */
void startup_name_note_ready(struct tracker *tracker);
