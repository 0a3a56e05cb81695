#include "parse/ini_syntax.h"

#include "parse/files.h"

#include <ctype.h>

static struct span take_bytes(struct span *rest, size_t count)
{
    struct span taken = span_of(rest->data, count);
    *rest = span_after(*rest, count);
    return taken;
}

static bool take_byte(struct span *rest, uint8_t byte)
{
    bool found = rest->size > 0 && rest->data[0] == byte;
    if (found)
        take_bytes(rest, 1);
    return found;
}

/* Takes what precedes `byte`, and drops that. False, with nothing taken, if there is none. */
static bool take_until(struct span *rest, uint8_t byte, struct span *taken)
{
    const uint8_t *end = rest->size ? memchr(rest->data, byte, rest->size) : NULL;
    if (end)
        *taken = take_bytes(rest, (size_t)(end - rest->data));
    return end && take_byte(rest, byte);
}

static struct ini_item mistake(const char *text)
{
    return (struct ini_item){ .kind = INI_MISTAKE, .mistake = text };
}

static struct span take_bare_key(struct span *rest)
{
    size_t size = 0;
    while (size < rest->size && (isalnum(rest->data[size]) || strchr("_.-*", rest->data[size])))
        size++;
    return take_bytes(rest, size);
}

static struct ini_item read_entry(struct span line)
{
    struct ini_item item = { .kind = INI_ENTRY };
    if (!take_byte(&line, '\''))
        item.name = take_bare_key(&line);
    else if (!take_until(&line, '\'', &item.name))
        return mistake("the quote before the name is not closed");
    line = without_blanks(line);
    if (item.name.size == 0 || !take_byte(&line, '='))
        return mistake("expected name = value; a name with other characters than letters, digits "
                       "and _ . - * goes in plain single quotes");
    item.value = without_blanks(line);
    return item;
}

struct ini_item ini_next_item(struct span *line)
{
    static const char include[] = "%include";
    size_t include_size = sizeof include - 1;
    *line = without_blanks(*line);
    if (take_byte(line, '[')) {
        struct ini_item item = { .kind = INI_HEADER };
        if (take_until(line, ']', &item.name))
            return item;
        take_bytes(line, line->size);
        return mistake("the section's name is not closed with ]");
    }
    struct span all = take_bytes(line, line->size);
    if (all.size == 0 || all.data[0] == '#' || all.data[0] == ';')
        return (struct ini_item){ .kind = INI_END };
    if (all.size > include_size && memcmp(all.data, include, include_size) == 0 &&
        isblank(all.data[include_size]))
        return (struct ini_item){ .kind = INI_INCLUDE,
                                  .value = without_blanks(span_after(all, include_size)) };
    return read_entry(all);
}

static struct span take_word(struct span *rest, bool ends_at_equals)
{
    size_t size = 0;
    while (size < rest->size && blank_size(span_after(*rest, size)) == 0 &&
           !(ends_at_equals && rest->data[size] == '='))
        size++;
    return take_bytes(rest, size);
}

/* After the opening quote. Two quotes stand for one, and a backslash means nothing. */
static const char *take_quoted(struct span *rest, struct buffer *value)
{
    for (struct span part; take_until(rest, '\'', &part);) {
        buffer_append_span(value, part);
        if (!take_byte(rest, '\''))
            return rest->size == 0 || blank_size(*rest) > 0
                       ? NULL
                       : "a blank must follow a closing quote; within a value, write a quote twice";
        buffer_append_byte(value, '\'');
    }
    return "a quote is not closed";
}

bool ini_next_parameter(struct span *rest, bool has_comments, struct ini_parameter *out)
{
    buffer_free(&out->value);
    out->mistake = NULL;
    *rest = without_blanks(*rest);
    if (rest->size == 0 || (has_comments && rest->data[0] == '#'))
        return false;
    out->key = take_word(rest, true);
    *rest = without_blanks(*rest);
    if (out->key.size > 0 && strchr("#;", out->key.data[0])) {
        out->mistake = "a comment needs a line of its own";
    } else if (out->key.size > 0 && strchr("'\"", out->key.data[0])) {
        out->mistake = "write the list of key=value without quotes around it";
    } else if (out->key.size == 0 || !take_byte(rest, '=')) {
        out->mistake = "expected key=value; a value with blanks goes in plain single quotes";
    } else {
        *rest = without_blanks(*rest);
        if (take_byte(rest, '\''))
            out->mistake = take_quoted(rest, &out->value);
        else
            buffer_append_span(&out->value, take_word(rest, false));
    }
    if (out->value.failed)
        out->mistake = "out of memory";
    else if (!out->mistake && buffer_size(&out->value) == 0)
        out->mistake = "a value is empty; leave its key out instead";
    return !out->mistake;
}
