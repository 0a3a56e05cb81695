/* reset.h - cleans a backend whose client has left. It then goes back to its pool, or is closed. */
#pragma once

#include "session/stored_code.h"

/*
 * The backend is at rest. `startup` are the settings that the client came with, and `has_state`
 * says whether it may have left more than an open transaction. Takes over `code`, which is what it
 * has run and has not been judged for good.
 */
void reset_start(struct backend *backend, struct atom *startup, bool has_state,
                 struct stored_code *code);
