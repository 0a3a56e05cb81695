/* detour_run.h - a request on a standby's backend, whose answer is held back. */
#pragma once

#include "balance/detour.h"

/* The backend is at rest, and its standby has got far enough. */
void detour_run(struct detour *detour, struct backend *backend);

/* The same, but first has the catalog checked there, which may yet send the request home. */
void detour_check_catalog(struct detour *detour, struct backend *backend);

/* Passes the answer on if it is large; or with `is_late`, if it has any rows or notices. */
void detour_pass_on_if_due(struct detour *detour, bool is_late);
