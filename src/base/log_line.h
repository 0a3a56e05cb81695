/*
 * log_line.h - lays out one line of the log, as text or as JSON, without allocating.
 * Whatever goes in, the result is valid UTF-8 with no control character and no line separator.
 */
#pragma once

#include "base/log.h"

#include <limits.h>

struct log_record {
    enum log_level level;
    struct log_subject subject;
    const char *process, *message;
    unsigned long number; /* of the line, in this process */
    unsigned repeats;     /* how often the message went unwritten, if this line reports that */
};

/* No longer than a pipe takes in one piece. There is always room left for a newline. */
struct log_line {
    size_t size;
    char text[PIPE_BUF];
};

void log_line_text(struct log_line *line, const struct log_record *record, const char *prefix);
void log_line_pgbouncer(struct log_line *line, const struct log_record *record);
void log_line_json(struct log_line *line, const struct log_record *record);
