/* reset.h - cleans a backend whose client has left. It then goes back to its pool, or is closed. */
#pragma once

#include "backend/backend.h"

/*
 * The backend is at rest. `startup` are the settings that the client came with, and `has_state`
 * says whether it may have left more than an open transaction.
 */
void reset_start(struct backend *backend, struct atom *startup, bool has_state);
