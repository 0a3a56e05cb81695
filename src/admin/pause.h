/* pause.h - pausing and resuming the whole daemon from its supervisor, for PgBouncer's signals. */
#pragma once

#include "ipc/shared.h"

void pause_by_signal(struct shared *shared);
void resume_by_signal(struct shared *shared);
