/*
 * linger.h - keeps the socket of a client that was ended until it has read its last rows and the
 * reason. Closing would drop our buffer, and the kernel's too as soon as the client sends a byte.
 * The client itself is gone by then: it has no backend, and no place under max_client_conn.
 */
#pragma once

#include "base/clock.h"
#include "io/stream.h"
#include "ipc/process.h"

/* How long the last output of a connection that has ended waits for its reader. */
#define LINGER_US (30 * US_PER_S)

/* Takes over the connection if it has output under way, and there is room. */
void linger_if_needed(struct process *process, struct stream *stream);

void linger_close_all(struct process *process);
