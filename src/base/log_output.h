/*
 * log_output.h - takes finished lines to standard error and to syslog, and never waits for their
 * readers. What a reader has no room for joins a backlog that all processes share, and goes out in
 * order ahead of a later line, or when somebody drains it. What does not fit there either, or has
 * no reader at all, is dropped and counted. A regular file is simply written.
 */
#pragma once

#include "base/span.h"

#include <limits.h>
#include <stdatomic.h>

enum log_output { OUTPUT_STDERR, OUTPUT_SYSLOG, OUTPUT_COUNT };
enum {
    LOG_BACKLOG_SIZE = 256 * 1024,   /* for each output */
    LOG_MAX_OUTPUT = PIPE_BUF + 256, /* a line and its syslog header */
};

struct log_drops {
    _Atomic uint64_t total;
    _Atomic uint64_t unreported[OUTPUT_COUNT];
};

/* Call it before the first fork, and again whenever syslog comes into or goes out of use. */
void log_output_open(bool with_syslog);

/*
 * `line` comes with its newline or its syslog header. If it reports drops,
 * `reports` is their number, which becomes unreported again should this line be dropped too.
 */
void log_output_write(enum log_output output, struct span line, uint64_t reports,
                      struct log_drops *drops);

/* Takes the number of unreported drops, once there is room to report them; until then, 0. */
uint64_t log_output_take_unreported(enum log_output output, struct log_drops *drops);

/* Writes the backlog for up to `limit_us`. It does not wait for a reader that has stopped. */
void log_output_drain(enum log_output output, int64_t limit_us, struct log_drops *drops);

/* Drops and counts what is left in the backlog. */
void log_output_discard(enum log_output output, struct log_drops *drops);
