/* detour_start.h - begins a detour, and looks after it and its client's home while it lasts. */
#pragma once

#include "balance/detour.h"

/* Takes over the request's names. `unread` starts with its bytes. False if memory ran out. */
bool detour_start(struct read_client *reader, struct read_request *request, struct span unread,
                  const struct detour_plan *plan);
