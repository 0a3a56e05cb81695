#include "config/settings_syntax.h"

#include "parse/ini_syntax.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum { MAX_NAME = 63, MAX_VALUE = 1 << 20, MAX_INCLUDE_DEPTH = 10, MAX_INCLUDES = 1000 };

struct open_file {
    const char *path;
    struct lines lines;
    enum section outer_section; /* in which it was included */
};

struct settings_reader {
    struct settings *owner;
    const char *directory;
    struct files *files;
    struct problems *problems;
    entry_handler *handle;
    void *context;
    struct open_file stack[MAX_INCLUDE_DEPTH + 1];
    unsigned depth, opened;
    enum section section;
    bool has_header; /* of any section, known or not */
};

static const char *const section_names[] = {
    [SECTION_SETTINGS] = "pgbouncer",
    [SECTION_DATABASES] = "databases",
    [SECTION_USERS] = "users",
    [SECTION_PEERS] = "peers",
};

const char *section_name(enum section section)
{
    return section_names[section];
}

static void skip_blanks(struct span *rest)
{
    while (blank_size(*rest) > 0)
        *rest = span_after(*rest, blank_size(*rest));
}

static bool at_end(struct span *rest)
{
    skip_blanks(rest);
    return rest->size == 0 || rest->data[0] == '#';
}

static bool take(struct span *rest, uint8_t byte)
{
    skip_blanks(rest);
    bool found = rest->size > 0 && rest->data[0] == byte;
    if (found)
        *rest = span_after(*rest, 1);
    return found;
}

static bool take_name(struct span *rest, char name[static MAX_NAME + 1])
{
    size_t size = 0;
    for (; size < rest->size; size++) {
        uint8_t byte = rest->data[size];
        if (!isalpha(byte) && byte != '_' && (size == 0 || !isdigit(byte)))
            break;
        if (size == MAX_NAME)
            return false;
        name[size] = (char)tolower(byte);
    }
    name[size] = '\0';
    *rest = span_after(*rest, size);
    return size > 0;
}

/*
 * After the opening quote. As in pgpool-II, a backslash stays in the value, and a quote behind it
 * closes the value only if no other does. Two quotes, a mistake there, stand for one.
 */
static bool take_quoted(struct span *rest, struct buffer *value)
{
    size_t fallback = 0, size_at_fallback = 0;
    for (size_t i = 0; i < rest->size; i++) {
        uint8_t byte = rest->data[i], next = i + 1 < rest->size ? rest->data[i + 1] : 0;
        if (byte == '\'' && next != '\'') {
            *rest = span_after(*rest, i + 1);
            return true;
        }
        buffer_append_byte(value, byte);
        if (byte == '\\' && next == '\'') {
            fallback = i + 2;
            size_at_fallback = buffer_size(value);
        }
        if (byte == '\\' && next)
            buffer_append_byte(value, next);
        if (byte == '\\' || byte == '\'')
            i++;
    }
    value->end = (uint32_t)size_at_fallback;
    *rest = span_after(*rest, fallback);
    return fallback > 0;
}

/* Returns what is wrong, or NULL. */
static const char *take_value(struct span rest, struct buffer *value)
{
    if (at_end(&rest))
        return "has no value; an empty one is written ''";
    if (rest.size > MAX_VALUE)
        return "is on a line of more than 1MB";
    if (rest.data[0] == '"' || rest.data[0] >= 0x80)
        return "needs plain single quotes around its value";
    if (take(&rest, '\'')) {
        if (!take_quoted(&rest, value))
            return "has a value whose quote is not closed on its line";
        return at_end(&rest) ? NULL : "has more after its closing quote; a comment starts with #";
    }
    for (; rest.size > 0 && blank_size(rest) == 0 && rest.data[0] != '#';
         rest = span_after(rest, 1))
        buffer_append_byte(value, rest.data[0]);
    return at_end(&rest) ? NULL : "has more than one word as its value; put it in single quotes";
}

static void open_file(struct settings_reader *reader, const char *path, struct origin from)
{
    struct span contents;
    int error = files_read(reader->files, path, &contents);
    if (error)
        problems_error(reader->problems, from.file, from.line,
                       "cannot read the settings file %s: %s", path, strerror(-error));
    else if (files_check_text(contents, path, reader->problems))
        reader->stack[reader->depth++] = (struct open_file){
            .path = settings_printf(reader->owner, "%s", path),
            .lines = { .rest = contents },
            .outer_section = reader->section,
        };
}

static void include(struct settings_reader *reader, const struct setting_entry *entry)
{
    struct origin from = entry->origin;
    if (reader->depth > MAX_INCLUDE_DEPTH || ++reader->opened > MAX_INCLUDES) {
        problems_error(reader->problems, from.file, from.line,
                       "include goes more than %d files deep, or past %d in all; does a file "
                       "include itself?",
                       MAX_INCLUDE_DEPTH, MAX_INCLUDES);
        reader->depth = 1; /* or each file on the way would report it again */
        return;
    }
    /* PgBouncer's relative paths start at the working directory. */
    const char *beside = reader->owner->is_pgbouncer
                             ? settings_printf(reader->owner, "%s/", reader->directory)
                             : from.file;
    char *path = path_beside(beside, entry->value);
    if (path)
        open_file(reader, path, from);
    else
        problems_error(reader->problems, from.file, from.line, "out of memory");
    free(path);
}

static void deliver(struct settings_reader *reader, const char *name, struct buffer *value,
                    const char *mistake, struct origin origin)
{
    struct setting_entry entry = { .name = name, .value = buffer_text(value), .origin = origin };
    if (value->failed)
        problems_error(reader->problems, origin.file, origin.line, "out of memory");
    else if (mistake)
        problems_error(reader->problems, origin.file, origin.line, "%s %s", name, mistake);
    else if (origin.line > 0 && strcmp(name, "include") == 0)
        include(reader, &entry);
    else
        reader->handle(&entry, reader->context);
    buffer_free(value);
}

static void read_setting(struct settings_reader *reader, struct span rest, struct origin origin)
{
    char name[MAX_NAME + 1];
    if (at_end(&rest))
        return;
    if (!take_name(&rest, name) ||
        (rest.size > 0 && blank_size(rest) == 0 && !strchr("='#", rest.data[0]))) {
        problems_error(reader->problems, origin.file, origin.line,
                       "expected name = value, with a name of letters, digits and _");
        return;
    }
    take(&rest, '=');
    struct buffer value = { 0 };
    const char *mistake = take_value(rest, &value);
    deliver(reader, name, &value, mistake, origin);
}

static void begin_section(struct settings_reader *reader, struct span name, struct origin origin)
{
    bool is_pgbouncer = reader->owner->is_pgbouncer;
    enum section section = is_pgbouncer ? SECTION_SETTINGS : SECTION_DATABASES;
    while (section < SECTION_NONE && !span_is(name, section_names[section]))
        section++;
    reader->section = section;
    reader->has_header = true;
    if (section != SECTION_NONE)
        reader->handle(&(struct setting_entry){ .section = section, .origin = origin },
                       reader->context);
    else if (span_is(name, section_names[SECTION_SETTINGS]))
        problems_error(reader->problems, origin.file, origin.line,
                       "[pgbouncer] belongs in a file of PgBouncer's; run that as droverd FILE");
    else
        problems_error(reader->problems, origin.file, origin.line,
                       "unknown section [%.*s]; expected %s[databases], [users] or [peers]",
                       (int)MIN(name.size, MAX_NAME), (const char *)name.data,
                       is_pgbouncer ? "[pgbouncer], " : "");
}

static void take_ini_item(struct settings_reader *reader, struct ini_item item,
                          struct origin origin)
{
    struct buffer name = { 0 }, value = { 0 };
    buffer_append_span(&name, item.name);
    buffer_append_span(&value, item.value);
    struct setting_entry entry = { .section = reader->section,
                                   .name = buffer_text(&name),
                                   .value = buffer_text(&value),
                                   .origin = origin };
    if (name.failed || value.failed)
        item.mistake = "out of memory";
    else if (item.value.size > MAX_VALUE)
        item.mistake = "the line is longer than 1MB";
    else if (item.kind == INI_ENTRY && !reader->has_header)
        item.mistake = "the entry is in no section; settings follow a line [pgbouncer]";

    if (item.mistake)
        problems_error(reader->problems, origin.file, origin.line, "%s", item.mistake);
    else if (item.kind == INI_HEADER)
        begin_section(reader, item.name, origin);
    else if (item.kind == INI_INCLUDE)
        include(reader, &entry);
    else if (reader->section != SECTION_NONE)
        reader->handle(&entry, reader->context);
    buffer_free(&name);
    buffer_free(&value);
}

/* drover.conf's own include has no equals sign there, or it would be an entry of that name. */
static bool is_own_include(struct span line)
{
    char name[MAX_NAME + 1];
    skip_blanks(&line);
    return take_name(&line, name) && strcmp(name, "include") == 0 && blank_size(line) > 0 &&
           !take(&line, '=');
}

static void read_line(struct settings_reader *reader, struct span line, struct origin origin)
{
    struct span rest = line;
    bool is_ini = reader->owner->is_pgbouncer || take(&rest, '[') ||
                  (reader->section != SECTION_SETTINGS && !is_own_include(line));
    if (!is_ini)
        read_setting(reader, line, origin);
    for (struct ini_item item; is_ini && (item = ini_next_item(&line)).kind != INI_END;)
        take_ini_item(reader, item, origin);
}

/* In drover.conf, a section that an included file begins ends with that file. */
static void close_file(struct settings_reader *reader)
{
    enum section outer = reader->stack[--reader->depth].outer_section;
    if (!reader->owner->is_pgbouncer)
        reader->section = outer;
}

/* The shell has done the quoting, but a value copied from a file may still wear its own. */
static void read_override(struct settings_reader *reader, const char *text, const char *from)
{
    struct origin origin = { .file = from };
    struct span rest = span_of_text(text);
    char name[MAX_NAME + 1];
    if (!take_name(&rest, name) || !take(&rest, '=')) {
        problems_error(reader->problems, origin.file, 0, "expected name=value");
        return;
    }
    struct buffer value = { 0 };
    const char *mistake = NULL;
    if (rest.size > 1 && rest.data[0] == '\'' && rest.data[rest.size - 1] == '\'')
        mistake = take_value(rest, &value);
    else
        buffer_append_span(&value, rest);
    deliver(reader, name, &value, mistake, origin);
}

/*
 * An upgrade and the project's scripts have variables of their own. Kubernetes sets the others in
 * each pod of a namespace that has a Service called drover, and DROVER_PORT is among them.
 */
static bool is_no_setting(const char *variable)
{
    static const char *const patterns[] = { "UPGRADE=*",    "UPGRADE_*", "PG_BINDIR=*",
                                            "BUILD_DIR=*",  "SERVICE_*", "PORT_[0-9]*",
                                            "*PORT=tcp://*" };
    for (size_t i = 0; i < ARRAY_LENGTH(patterns); i++)
        if (fnmatch(patterns[i], variable, 0) == 0)
            return true;
    return false;
}

/* The value is taken as it is, but for the CR that a file of variables from Windows leaves. */
static void read_variable(struct settings_reader *reader, const char *text)
{
    static const char prefix[] = "DROVER_";
    if (strncmp(text, prefix, strlen(prefix)) != 0 || is_no_setting(text + strlen(prefix)))
        return;
    struct origin origin = { .file = settings_printf(reader->owner, "%.*s", (int)strcspn(text, "="),
                                                     text) };
    struct span rest = span_of_text(text + strlen(prefix));
    char name[MAX_NAME + 1];
    if (!take_name(&rest, name) || !take(&rest, '=')) {
        problems_warning(reader->problems, origin.file, 0, "this variable names no setting");
        return;
    }
    rest.size -= rest.size > 0 && rest.data[rest.size - 1] == '\r';
    struct setting_entry entry = {
        .name = name,
        .value = settings_printf(reader->owner, "%.*s", (int)rest.size, (const char *)rest.data),
        .origin = origin,
        .is_from_environment = true,
    };
    reader->handle(&entry, reader->context);
}

void settings_read_entries(const struct settings_source *source, struct settings *owner,
                           struct files *files, struct problems *problems, entry_handler *handle,
                           void *context)
{
    struct settings_reader reader = {
        .owner = owner,
        .directory = source->directory,
        .files = files,
        .problems = problems,
        .handle = handle,
        .context = context,
        .section = owner->is_pgbouncer ? SECTION_NONE : SECTION_SETTINGS,
    };
    if (source->file)
        open_file(&reader, source->file, (struct origin){ 0 });
    while (reader.depth > 0) {
        struct open_file *file = &reader.stack[reader.depth - 1];
        struct span line;
        if (lines_next(&file->lines, &line))
            read_line(&reader, line, (struct origin){ file->path, file->lines.number });
        else
            close_file(&reader);
    }
    for (char **variable = environ; variable && *variable; variable++)
        read_variable(&reader, *variable);
    for (size_t i = 0; i < source->override_count; i++)
        read_override(&reader, source->overrides[i],
                      i < source->call_count ? "drover_proxy_set()" : "option -c");
}
