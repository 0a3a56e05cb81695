#include "base/log_line.h"

#include "base/clock.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Offsets in the line, and sizes, that leave room for what must follow. */
enum { PREFIX_END = 1024, NAME_ROOM = 400, MESSAGE_END = PIPE_BUF - 32 };

static const char *const level_names[][2] = {
    [LEVEL_DEBUG] = { "DEBUG", "debug" },    [LEVEL_INFO] = { "INFO", "info" },
    [LEVEL_NOTICE] = { "NOTICE", "notice" }, [LEVEL_WARNING] = { "WARNING", "warning" },
    [LEVEL_ERROR] = { "ERROR", "error" },    [LEVEL_LOG] = { "LOG", "log" },
    [LEVEL_FATAL] = { "FATAL", "fatal" },
};

__attribute__((format(printf, 2, 3))) static void add(struct log_line *line, const char *format,
                                                      ...)
{
    size_t room = sizeof line->text - 1 - line->size;
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(line->text + line->size, room + 1, format, args);
    va_end(args);
    line->size += size < room ? size : room;
}

/* Returns what follows the character. */
static const char *add_character(struct log_line *line, const char *text, bool json)
{
    unsigned code = 0;
    size_t size = utf8_decode((const unsigned char *)text, &code);
    if (size == 0) {
        add(line, "%s\\x%02x", json ? "\\" : "", (unsigned char)*text);
        return text + 1;
    }
    if (code == '\n') {
        add(line, "\\n");
    } else if (utf8_is_control(code)) {
        add(line, "\\u%04x", code);
    } else {
        if (json && (code == '"' || code == '\\'))
            line->text[line->size++] = '\\';
        memcpy(line->text + line->size, text, size);
        line->size += size;
    }
    return text + size;
}

static void add_escaped(struct log_line *line, const char *text, size_t end, bool json)
{
    while (*text && line->size < end)
        text = add_character(line, text, json);
    if (*text)
        add(line, "...");
}

static void add_name(struct log_line *line, const char *name, bool json)
{
    add_escaped(line, name ? name : "[none]", line->size + NAME_ROOM, json);
}

/* Returns the time that it has added. */
static struct tm add_time(struct log_line *line, struct tm *(*split)(const time_t *, struct tm *),
                          char between, bool with_milliseconds)
{
    int64_t now = clock_wall_us();
    time_t seconds = now / US_PER_S;
    struct tm parts = { 0 };
    split(&seconds, &parts);
    add(line, "%04d-%02d-%02d%c%02d:%02d:%02d", parts.tm_year + 1900, parts.tm_mon + 1,
        parts.tm_mday, between, parts.tm_hour, parts.tm_min, parts.tm_sec);
    if (with_milliseconds)
        add(line, ".%03d", (int)(now % US_PER_S / US_PER_MS));
    return parts;
}

static void add_prefix_item(struct log_line *line, const struct log_record *record, char letter)
{
    const struct log_subject *subject = &record->subject;
    switch (letter) {
    case 'm':
    case 't':
        add_time(line, localtime_r, ' ', letter == 'm');
        break;
    case 'p':
        add(line, "%d", (int)getpid());
        break;
    case 'P':
        add_name(line, record->process, false);
        break;
    case 'a':
        add_name(line,
                 subject->application && *subject->application ? subject->application
                                                               : record->process,
                 false);
        break;
    case 'u':
        add_name(line, subject->user, false);
        break;
    case 'd':
        add_name(line, subject->database, false);
        break;
    case 'h':
    case 'r':
        add_name(line, subject->host, false);
        if (letter == 'r' && subject->port)
            add(line, "(%u)", subject->port);
        break;
    case 'l':
        add(line, "%lu", record->number);
        break;
    case '%':
        add(line, "%%");
        break;
    default: /* left out, as pgpool-II does */
        break;
    }
}

/* `format` follows a '%', and may start with a width as in printf(). Returns what follows it. */
static const char *add_padded_item(struct log_line *line, const struct log_record *record,
                                   const char *format)
{
    bool pad_after = *format == '-';
    size_t width = 0, start = line->size;
    for (format += pad_after; *format >= '0' && *format <= '9'; format++)
        width = (width * 10 + (size_t)(*format - '0')) % 100;
    add_prefix_item(line, record, *format);
    size_t size = line->size - start;
    if (size < width) {
        char *item = line->text + start;
        if (!pad_after)
            memmove(item + width - size, item, size);
        memset(pad_after ? item + size : item, ' ', width - size);
        line->size = start + width;
    }
    return *format ? format + 1 : format;
}

static void add_message(struct log_line *line, const struct log_record *record)
{
    if (record->repeats > 0)
        add(line, "message repeated %u more times: ", record->repeats);
    add_escaped(line, record->message, MESSAGE_END, false);
}

void log_line_text(struct log_line *line, const struct log_record *record, const char *prefix)
{
    line->size = 0;
    while (*prefix && line->size < PREFIX_END)
        prefix = *prefix == '%' ? add_padded_item(line, record, prefix + 1)
                                : add_character(line, prefix, false);
    add(line, "%s:  ", level_names[record->level][0]);
    add_message(line, record);
}

void log_line_pgbouncer(struct log_line *line, const struct log_record *record)
{
    line->size = 0;
    struct tm time = add_time(line, localtime_r, ' ', true);
    bool is_known = record->level != LEVEL_INFO && record->level != LEVEL_NOTICE;
    add(line, " %s [%d] %s ", time.tm_zone ? time.tm_zone : "UTC", (int)getpid(),
        level_names[is_known ? record->level : LEVEL_LOG][0]);
    if (record->subject.user && *record->subject.user) {
        add_name(line, record->subject.database, false);
        add(line, "/");
        add_name(line, record->subject.user, false);
        add(line, " ");
    }
    add_message(line, record);
}

static void add_member(struct log_line *line, const char *key, const char *name)
{
    if (!name)
        return;
    add(line, ",\"%s\":\"", key);
    add_name(line, name, true);
    add(line, "\"");
}

void log_line_json(struct log_line *line, const struct log_record *record)
{
    line->size = 0;
    add(line, "{\"time\":\"");
    add_time(line, gmtime_r, 'T', true);
    add(line, "Z\",\"level\":\"%s\",\"pid\":%d", level_names[record->level][1], (int)getpid());
    add_member(line, "process", record->process);
    add_member(line, "user", record->subject.user);
    add_member(line, "database", record->subject.database);
    add_member(line, "application", record->subject.application);
    add_member(line, "host", record->subject.host);
    if (record->subject.port)
        add(line, ",\"port\":%u", record->subject.port);
    if (record->repeats > 0)
        add(line, ",\"repeated\":%u", record->repeats);
    add(line, ",\"message\":\"");
    add_escaped(line, record->message, MESSAGE_END, true);
    add(line, "\"}");
}
