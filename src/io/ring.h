/*
 * ring.h - writes a turn's output to all plain sockets in one system call, through io_uring.
 * The peers that it wakes then cannot take the core from this process between two writes.
 * It only gets ahead of stream_flush(), which still writes the rest and reports any failure, so
 * nothing else changes where the kernel lacks or forbids io_uring.
 */
#pragma once

#include "base/list.h"

struct ring;

/* NULL, with errno set, if io_uring cannot be used. For the calling thread only. */
struct ring *ring_new(void);

/* NULL is allowed. */
void ring_free(struct ring *ring);

/* Takes from the output of the streams in `dirty` what their sockets accept at once. */
void ring_write(struct ring *ring, struct list *dirty);
