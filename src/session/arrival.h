/* arrival.h - a session is about to run something on a backend that may have served others. */
#pragma once

#include "backend/backend.h"
#include "session/session.h"

void session_note_arrival(struct session *session, struct backend *backend);

/*
 * A client quotes, encodes and writes dates as it has been told to. If the backend's defaults would
 * have it read otherwise, as after an ALTER ROLE, what it was told becomes one of its settings.
 */
void session_keep_parameters(struct session *session, struct backend *backend);
