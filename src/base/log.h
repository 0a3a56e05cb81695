/*
 * log.h - the daemon's log. The libraries never use it: they print through a callback.
 * Lines of many processes stay whole, none is lost with its process, and no call waits for a reader
 * (see log_output.h). Control characters are escaped: no name can forge a line.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In the order of log_min_messages, where LEVEL_LOG ranks above errors. */
enum log_level {
    LEVEL_DEBUG,
    LEVEL_INFO,
    LEVEL_NOTICE,
    LEVEL_WARNING,
    LEVEL_ERROR,
    LEVEL_LOG,
    LEVEL_FATAL,
};

enum log_format { LOG_FORMAT_TEXT, LOG_FORMAT_JSON, LOG_FORMAT_PGBOUNCER };
enum { LOG_TO_STDERR = 1, LOG_TO_SYSLOG = 2 };

struct log_options {
    unsigned destinations; /* LOG_TO_* */
    enum log_format format;
    enum log_level min_level;
    const char *line_prefix;
    int syslog_facility; /* as in <syslog.h> */
    const char *syslog_ident;
    const char *file; /* that gets every line too, or NULL or ""; each call opens it anew */
    bool is_quiet;    /* nothing goes to stderr, whatever `destinations` says */
};

/* Whom a line is about. Any field may be NULL. */
struct log_subject {
    const char *user, *database, *application;
    const char *host; /* of the client */
    unsigned port;    /* or 0 */
};

/*
 * Copies the options. Until the first call, warnings and above go to stderr with no prefix. Make
 * that call before any fork. From then on SIGPIPE is ignored, and SIGRTMIN is the log's.
 */
void log_configure(const struct log_options *next);

/* What %P shows in this process, and %a where there is no client. `name` must stay valid. */
void log_set_process_name(const char *name);

/*
 * The same warning or error is written a few times in an interval, and then counted. To count
 * these and dropped lines across processes, give each the same LOG_SHARED_SIZE bytes of shared
 * memory, zero at first and aligned for any type. NULL is for the last process, as it ends: it
 * gives a slow reader a moment to take the backlog, and goes back to counting within the process.
 */
enum { LOG_SHARED_SIZE = 64 * 1024 };
void log_share(void *memory);

/*
 * Reports the repeats of intervals that are over, and dropped lines, and spends up to 50 ms on each
 * backlog. Call it each second or so, in one process that serves no clients.
 */
void log_report_repeats(void);

/* Reports the repeats of every interval, over or not: for the last process, before it ends. */
void log_flush_repeats(void);

/* How many lines a destination has not taken, in all processes. */
uint64_t log_dropped_lines(void);

/* Writes one whole line. `subject` may be NULL. Keeps errno. */
__attribute__((format(printf, 3, 4))) void log_about(const struct log_subject *subject,
                                                     enum log_level level, const char *format, ...);

#define log_message(...) log_about(NULL, __VA_ARGS__)
