/* offload.h - runs a blocking call, such as a name lookup or PBKDF2, on a thread of its own. */
#pragma once

#include "io/loop.h"

struct offload;

typedef void offload_handler(void *job, void *context);

/*
 * Copies `size` bytes of `job` and calls work() on the copy in a new thread, then done() on it in
 * the loop, after which the copy is wiped and the offload is gone. The job must own no memory.
 * NULL if there is no memory, descriptor or thread, or too many are running.
 */
struct offload *offload_start(struct loop *loop, const void *job, size_t size,
                              void (*work)(void *job), offload_handler *done, void *context);

/* done() will not be called. Harmless if *offload is NULL, which it is afterwards. */
void offload_abandon(struct offload **offload);
