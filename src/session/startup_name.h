/*
 * startup_name.h - puts a client's application_name back after code has reset it. That setting is
 * never among a backend's defaults, or hardly two clients would share one. But the server reports
 * it, so a reset shows at the end of the request, whatever the catalog knows.
 */
#pragma once

#include "session/tracker.h"

bool startup_name_may_be_lost(const struct tracker *tracker);

/* Sends an internal query, whose `done` must pass its rows on. */
void startup_name_restore(struct tracker *tracker, internal_query_handler *done, void *context);
void startup_name_take_rows(struct tracker *tracker, struct span rows);

/* The client is being sent ReadyForQuery. */
void startup_name_note_ready(struct tracker *tracker);
