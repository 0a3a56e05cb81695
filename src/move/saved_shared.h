/*
 * saved_shared.h - what survives an upgrade that changes the layout of shared memory, as bytes that
 * any release can read (wire/fields.h): whatever could not be learned again, or not in time.
 * Counters and caches start afresh.
 */
#pragma once

#include "ipc/shared.h"

/* `out` holds secrets afterwards. */
void saved_shared_write(const struct shared *shared, struct buffer *out);

/* Into an area that shared_init() has filled in. False if the bytes are of no use. */
bool saved_shared_restore(struct shared *shared, struct span saved);

/* What is paused, by itself. The second returns whether that has changed anything. */
void saved_pauses_write(const struct shared *shared, struct buffer *out);
bool saved_pauses_restore(struct shared *shared, struct span saved);

/* The backends that count against limits. They become the reader's old_backends. */
void saved_backends_write(const struct shared *shared, struct buffer *out);
void saved_backends_restore(struct shared *shared, struct span saved);
