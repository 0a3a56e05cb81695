/*
 * replies.h - reads what a backend sends: looks at each header, and streams the bodies. It takes
 * the replies to internal queries itself, and gives the others to the backend's borrower.
 */
#pragma once

#include "io/stream.h"

/* The input handler of a backend's stream. */
size_t replies_read(struct stream *stream, struct span input);
