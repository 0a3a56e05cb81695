#include "admin/pause.h"

#include "ipc/process.h"

/* The console's marks are odd, so a PAUSE that is given up cannot end this pause. */
enum { SIGNAL_MARK = 2 };

void pause_by_signal(struct shared *shared)
{
    bool was_paused = atomic_exchange(&shared->paused, SIGNAL_MARK) != 0;
    log_message(LEVEL_LOG, "got the signal to pause%s",
                was_paused ? ", and is paused already" : "");
    process_ask_all_from_outside(shared);
}

void resume_by_signal(struct shared *shared)
{
    shared->suspended = false;
    bool was_paused = atomic_exchange(&shared->paused, 0) != 0;
    log_message(LEVEL_LOG, "got the signal to resume%s", was_paused ? "" : ", but is not paused");
    process_ask_all_from_outside(shared);
}
