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

/*
 * A backend that has ever touched a temporary table cannot change temp_buffers, and only a failure
 * to do so shows that. But a failure goes to the server's log, so the temporary schema is looked
 * for first. A row means that it is there.
 */
#define TEMP_BUFFERS_PROBE                                                  \
    "SELECT WHERE CASE WHEN pg_catalog.pg_my_temp_schema()" SQL_IS "0 THEN" \
    " pg_catalog.set_config('temp_buffers', '1073741823', true) IS NULL ELSE true END"
