#include "config/settings_syntax.h"

#include <ctype.h>
#include <stdlib.h>

enum { MAX_NAME = 63, MAX_VALUE = 1 << 20, MAX_INCLUDE_DEPTH = 10, MAX_INCLUDES = 1000 };

struct open_file {
    const char *path;
    struct lines lines;
};

struct settings_reader {
    struct settings *owner;
    struct files *files;
    struct problems *problems;
    entry_handler *handle;
    void *context;
    struct open_file stack[MAX_INCLUDE_DEPTH + 1];
    unsigned depth, opened;
};

/* The size of the blank that `text` starts with, or 0. */
static size_t blank_size(struct span text)
{
    if (text.size > 1 && text.data[0] == 0xC2 && text.data[1] == 0xA0)
        return 2;
    return text.size > 0 && isspace(text.data[0]);
}

static void skip_blanks(struct span *rest)
{
    while (blank_size(*rest) > 0)
        *rest = span_after(*rest, blank_size(*rest));
}

struct span without_blanks(struct span text)
{
    skip_blanks(&text);
    while (text.size > 0) {
        if (text.size > 1 && blank_size(span_after(text, text.size - 2)) == 2)
            text.size -= 2;
        else if (isspace(text.data[text.size - 1]))
            text.size--;
        else
            break;
    }
    return text;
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
    char *path = path_beside(from.file, entry->value);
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

static void read_line(struct settings_reader *reader, struct span rest, struct origin origin)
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

/* The shell has done the quoting, but a value copied from a file may still wear its own. */
static void read_override(struct settings_reader *reader, const char *text)
{
    struct origin origin = { .file = "option -c" };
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

void settings_read_entries(const struct settings_source *source, struct settings *owner,
                           struct files *files, struct problems *problems, entry_handler *handle,
                           void *context)
{
    struct settings_reader reader = {
        .owner = owner, .files = files, .problems = problems, .handle = handle, .context = context
    };
    if (source->file)
        open_file(&reader, source->file, (struct origin){ 0 });
    while (reader.depth > 0) {
        struct open_file *file = &reader.stack[reader.depth - 1];
        struct span line;
        if (lines_next(&file->lines, &line))
            read_line(&reader, line, (struct origin){ file->path, file->lines.number });
        else
            reader.depth--;
    }
    for (size_t i = 0; i < source->override_count; i++)
        read_override(&reader, source->overrides[i]);
}
