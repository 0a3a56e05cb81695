/*
 * generations.h - in the monitor: joins two generations that do not share their memory.
 *
 * The old monitor stays for as long as its generation has clients, and goes on looking for the
 * primary for them. The new one tells it what is paused, and hears which backends are still open.
 * Cancel requests for keys that the new generation does not know go there too (relay/cancel.c).
 * The old generation may have an older one, and passes all this on.
 */
#pragma once

#include "ipc/process.h"

struct generations {
    struct process *monitor;
    struct event *timer;
    bool is_held;
};

void generations_start(struct generations *generations, struct process *monitor);
void generations_stop(struct generations *generations);

/* A newer generation has taken over with memory of its own. */
void generations_note_superseded(struct generations *generations);

/* False if the message is not between generations. Otherwise it takes over `fd`. */
bool generations_take_message(struct generations *generations, const struct ipc_message *message,
                              struct span body, int fd);
