#include "base/log.h"

#include "base/clock.h"
#include "base/log_line.h"
#include "base/log_output.h"
#include "base/log_repeats.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <syslog.h>
#include <unistd.h>

#define TICK_DRAIN_US (50 * US_PER_MS)
#define LAST_DRAIN_US (2 * US_PER_S)

struct log_counts {
    struct repeat_table repeats;
    struct log_drops drops;
};
_Static_assert(sizeof(struct log_counts) <= LOG_SHARED_SIZE, "raise LOG_SHARED_SIZE");
_Static_assert(LOG_TO_STDERR == 1 << OUTPUT_STDERR && LOG_TO_SYSLOG == 1 << OUTPUT_SYSLOG,
               "an output's number is that of its bit");

static struct log_counts own_counts;
static struct log_counts *counts = &own_counts;

static char line_prefix[512], syslog_ident[128];
static struct log_options options = { .destinations = LOG_TO_STDERR, .min_level = LEVEL_WARNING };
static const char *process_name = "main";
static unsigned long lines_written;
static int file_fd = -1;

/* If the file cannot be opened, as after root's rights have gone, the one in use stays. */
static void open_file(const char *path)
{
    int fd = -1;
    if (path && *path &&
        (fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666)) <
            0) {
        log_message(LEVEL_ERROR, "could not open the log file %s: %s", path, strerror(errno));
        return;
    }
    if (file_fd >= 0)
        close(file_fd);
    file_fd = fd;
}

void log_configure(const struct log_options *next)
{
    (void)snprintf(line_prefix, sizeof line_prefix, "%s", next->line_prefix);
    (void)snprintf(syslog_ident, sizeof syslog_ident, "%s", next->syslog_ident);
    options = *next;
    options.line_prefix = line_prefix;
    options.syslog_ident = syslog_ident;
    options.file = NULL;
    log_output_open(options.destinations & LOG_TO_SYSLOG);
    tzset(); /* once, instead of in each child */
    open_file(next->file);
    if (options.is_quiet)
        options.destinations &= ~(unsigned)LOG_TO_STDERR;
}

void log_set_process_name(const char *name)
{
    process_name = name;
    lines_written = 0;
}

static void lay_out(struct log_line *line, struct log_record record)
{
    record.process = process_name;
    record.number = ++lines_written;
    if (options.format == LOG_FORMAT_JSON)
        log_line_json(line, &record);
    else if (options.format == LOG_FORMAT_PGBOUNCER)
        log_line_pgbouncer(line, &record);
    else
        log_line_text(line, &record, line_prefix);
    line->text[line->size] = '\n';
}

static void send_line(enum log_output output, enum log_level level, const struct log_line *line,
                      uint64_t reports)
{
    static const int priorities[] = {
        [LEVEL_DEBUG] = LOG_DEBUG,     [LEVEL_INFO] = LOG_INFO, [LEVEL_NOTICE] = LOG_NOTICE,
        [LEVEL_WARNING] = LOG_WARNING, [LEVEL_ERROR] = LOG_ERR, [LEVEL_LOG] = LOG_INFO,
        [LEVEL_FATAL] = LOG_CRIT,
    };
    if (output == OUTPUT_STDERR) {
        log_output_write(output, span_of(line->text, line->size + 1), reports, &counts->drops);
        return;
    }
    /* The header is that of RFC 3164, as the C library writes it. */
    char date[32], packet[LOG_MAX_OUTPUT];
    time_t now = time(NULL);
    struct tm parts = { 0 };
    localtime_r(&now, &parts);
    (void)strftime(date, sizeof date, "%b %e %T", &parts);

    int size = snprintf(packet, sizeof packet, "<%d>%s %s[%d]: %.*s",
                        options.syslog_facility | priorities[level], date, syslog_ident,
                        (int)getpid(), (int)line->size, line->text);
    log_output_write(output, span_of(packet, (size_t)size), reports, &counts->drops);
}

static bool is_in_use(enum log_output output)
{
    return options.destinations & 1U << output;
}

/* Whatever log_min_messages says: a reader must know that the log has a gap. */
static void report_drops(enum log_output output)
{
    uint64_t count = is_in_use(output) ? log_output_take_unreported(output, &counts->drops) : 0;
    if (count == 0)
        return;
    char message[128];
    (void)snprintf(message, sizeof message,
                   "%" PRIu64 " log lines were dropped: %s did not take them", count,
                   output == OUTPUT_STDERR ? "standard error" : "syslog");
    struct log_line line;
    lay_out(&line, (struct log_record){ .level = LEVEL_WARNING, .message = message });
    send_line(output, LEVEL_WARNING, &line, count);
}

static void write_record(struct log_record record)
{
    for (enum log_output output = 0; output < OUTPUT_COUNT; output++)
        report_drops(output);
    struct log_line line;
    lay_out(&line, record);
    for (enum log_output output = 0; output < OUTPUT_COUNT; output++)
        if (is_in_use(output))
            send_line(output, record.level, &line, 0);
    if (file_fd >= 0 && write(file_fd, line.text, line.size + 1) < 0)
        counts->drops.total++;
}

/* What the reader does not take in time is left as a count, for the new daemon of an upgrade. */
static void finish_output(enum log_output output)
{
    struct log_drops *drops = &counts->drops;
    log_output_drain(output, LAST_DRAIN_US, drops);
    if (counts == &own_counts)
        return; /* the backlog may now be that of a daemon which has detached from this process */
    log_output_discard(output, drops);
    report_drops(output);
    log_output_drain(output, LAST_DRAIN_US, drops);
    log_output_discard(output, drops);
}

void log_share(void *memory)
{
    if (!memory)
        for (enum log_output output = 0; output < OUTPUT_COUNT; output++)
            finish_output(output);
    counts = memory ? memory : &own_counts;
    /* Lines may have been dropped before there was memory to share. */
    counts->drops.total += atomic_exchange(&own_counts.drops.total, 0);
    for (enum log_output output = 0; output < OUTPUT_COUNT; output++)
        counts->drops.unreported[output] +=
            atomic_exchange(&own_counts.drops.unreported[output], 0);
}

uint64_t log_dropped_lines(void)
{
    return counts->drops.total;
}

static void write_repeats(enum log_level level, const char *text, unsigned unwritten)
{
    write_record((struct log_record){ .level = level, .message = text, .repeats = unwritten });
}

void log_report_repeats(void)
{
    repeats_expire(&counts->repeats, clock_now_us() / US_PER_S, REPEAT_INTERVAL_S, write_repeats);
    for (enum log_output output = 0; output < OUTPUT_COUNT; output++) {
        log_output_drain(output, TICK_DRAIN_US, &counts->drops);
        report_drops(output);
    }
}

void log_flush_repeats(void)
{
    repeats_expire(&counts->repeats, clock_now_us() / US_PER_S, 0, write_repeats);
}

void log_about(const struct log_subject *subject, enum log_level level, const char *format, ...)
{
    if (level < options.min_level)
        return;
    int saved = errno;
    char message[PIPE_BUF];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    bool is_limited = level == LEVEL_WARNING || level == LEVEL_ERROR;
    if (!is_limited ||
        repeats_admit(&counts->repeats, clock_now_us() / US_PER_S, level, message, write_repeats))
        write_record((struct log_record){
            .level = level,
            .subject = subject ? *subject : (struct log_subject){ 0 },
            .message = message,
        });
    errno = saved;
}
