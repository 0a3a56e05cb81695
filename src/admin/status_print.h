/* status_print.h - `droverd status`: asks the running daemon, and prints what it says. */
#pragma once

#include "config/settings.h"

/* False, with the reason on stderr, if there is no status to print. */
bool status_print(const struct settings *settings, bool as_json);
