/*
 * encoding.h - a backend at rest as bytes, for its transfer to another process. That may run
 * another release, so the bytes have a version and do not depend on the layout of any struct.
 */
#pragma once

#include "backend/backend.h"

void backend_encode(const struct backend *backend, struct buffer *out);

/* Into a new backend. False if the bytes are of another version or pool, or memory ran out. */
bool backend_decode(struct backend *backend, struct span bytes);
