#include "parse/hba_fields.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

bool hba_next_word(struct span *words, struct hba_word *word)
{
    if (words->size == 0)
        return false;
    *word = (struct hba_word){ (const char *)words->data + 1, words->data[0] == HBA_QUOTED };
    *words = span_after(*words, strlen(word->text) + 2);
    return true;
}

bool hba_word_is(struct hba_word word, const char *keyword)
{
    return !word.quoted && strcasecmp(word.text, keyword) == 0;
}

bool hba_word_is_group(struct hba_word word, bool among_databases)
{
    if (among_databases)
        return hba_word_is(word, "samegroup") || hba_word_is(word, "samerole");
    return !word.quoted && word.text[0] == '+';
}

static bool is_blank(uint8_t c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

/* Skips blanks and commas. False if only a comment is left, or nothing. */
static bool find_word(struct span *rest)
{
    while (rest->size > 0 && (is_blank(rest->data[0]) || rest->data[0] == ','))
        *rest = span_after(*rest, 1);
    return rest->size > 0 && rest->data[0] != '#';
}

/* Appends one word in the form that hba_next_word() reads. False if a quote is left open. */
static bool take_word(struct span *rest, struct buffer *word)
{
    bool in_quotes = false;
    size_t i = 0;
    buffer_append_byte(word, rest->data[0] == '"' ? HBA_QUOTED : HBA_BARE);
    for (; i < rest->size; i++) {
        uint8_t c = rest->data[i];
        if (!in_quotes && (is_blank(c) || c == ',' || c == '#'))
            break;
        if (c != '"')
            buffer_append_byte(word, c);
        else if (in_quotes && i + 1 < rest->size && rest->data[i + 1] == '"')
            buffer_append_byte(word, rest->data[i++]);
        else
            in_quotes = !in_quotes;
    }
    buffer_append_byte(word, '\0');
    *rest = span_after(*rest, i);
    return !in_quotes;
}

/* The text in which words are being read: the line itself, or an @file that it leads to. */
struct hba_level {
    char *path;
    struct span rest;
    struct lines lines;
};

static bool open_level(struct hba_source *source, const char *beside, const char *name,
                       struct hba_level *level)
{
    *level = (struct hba_level){ .path = path_beside(beside, name) };
    int error = level->path ? files_read(source->files, level->path, &level->lines.rest) : -ENOMEM;
    if (error)
        return HBA_ERROR(source, "cannot read \"@%s\": %s", name, strerror(-error));
    return files_check_text(level->lines.rest, level->path, source->problems);
}

static bool find_word_in_file(struct hba_level *level)
{
    while (!find_word(&level->rest))
        if (!lines_next(&level->lines, &level->rest))
            return false;
    return true;
}

static void keep_word(const struct hba_source *source, struct buffer *word, struct buffer *out)
{
    uint8_t *bytes = word->data + word->start;
    for (size_t i = 1; source->is_pgbouncer && bytes[i]; i++)
        if (isupper(bytes[i]))
            bytes[0] = HBA_QUOTED;
    buffer_append_span(out, buffer_span(word));
}

/* Appends the next word of `line` to `out`, or all the words of the file that it names. */
static bool expand_word(struct hba_source *source, struct span *line, struct buffer *out)
{
    struct hba_level levels[HBA_MAX_FILE_DEPTH];
    size_t depth = 0;
    bool ok = true;
    do {
        struct hba_level *level = depth > 0 ? &levels[depth - 1] : NULL;
        if (level && (!ok || !find_word_in_file(level))) {
            free(levels[--depth].path);
            continue;
        }
        const char *path = level ? level->path : source->path;
        struct buffer word = { 0 };
        bool closed = take_word(level ? &level->rest : line, &word);
        const char *text = buffer_text(&word);
        if (word.failed)
            ok = HBA_ERROR(source, "out of memory");
        else if (!closed)
            ok = HBA_ERROR(source, "a quote is not closed%s%s", level ? " in " : "",
                           level ? path : "");
        else if (++source->word_count > HBA_MAX_NAMES)
            ok = HBA_ERROR(source, "the rules hold more than %d words", HBA_MAX_NAMES);
        else if (text[0] == HBA_QUOTED || text[1] != '@' || text[2] == '\0')
            keep_word(source, &word, out);
        else if (depth == HBA_MAX_FILE_DEPTH)
            ok = HBA_ERROR(source, "@files are nested more than %d deep", HBA_MAX_FILE_DEPTH);
        else
            ok = open_level(source, path, text + 2, &levels[depth++]);
        buffer_free(&word);
    } while (depth > 0);
    return ok;
}

/* A comma directly after a word carries the field on, across blanks too. */
static bool take_field(struct hba_source *source, struct span *line, struct buffer *out)
{
    do {
        if (!expand_word(source, line, out))
            return false;
    } while (line->size > 0 && line->data[0] == ',' && find_word(line));
    return true;
}

static bool keep_fields(struct hba_source *source, const struct buffer *words, const size_t *ends,
                        struct hba_fields *fields)
{
    struct span all = buffer_span(words);
    fields->storage = words->failed ? NULL : malloc(all.size + 1);
    if (!fields->storage)
        return HBA_ERROR(source, "out of memory");
    if (all.size > 0)
        memcpy(fields->storage, all.data, all.size);
    for (size_t i = 0, start = 0; i < fields->count; start = ends[i++])
        fields->field[i] = span_of(fields->storage + start, ends[i] - start);
    return true;
}

bool hba_split_line(struct hba_source *source, struct span line, struct hba_fields *fields)
{
    struct buffer words = { 0 };
    size_t ends[HBA_MAX_FIELDS] = { 0 };
    bool ok = true;
    *fields = (struct hba_fields){ 0 };
    while (ok && fields->count < HBA_MAX_FIELDS && find_word(&line)) {
        ok = take_field(source, &line, &words);
        ends[fields->count++] = buffer_size(&words);
    }
    ok = ok && keep_fields(source, &words, ends, fields);
    buffer_free(&words);
    return ok;
}

static void load_or_skip(struct hba_source *source, struct span line, hba_line_loader *load,
                         void *context)
{
    struct problems *problems = source->problems, own = { 0 };
    source->problems = &own;
    load(source, line, context);
    source->problems = problems;
    for (size_t i = 0; i < own.count; i++)
        problems_warning(problems, NULL, 0, "%s%s", own.items[i].text,
                         own.items[i].is_error ? " (the line is skipped, as in PgBouncer)" : "");
    bool is_exhausted = source->word_count > HBA_MAX_NAMES ||
                        (own.errors > 0 && strstr(problems_first_error(&own), "out of memory"));
    if (is_exhausted)
        problems_error(problems, source->path, source->line, "the file is too large");
    problems_free(&own);
}

void hba_each_line(struct hba_source *source, struct span contents,
                   bool (*is_vital)(struct span line), hba_line_loader *load, void *context)
{
    struct lines lines = { .rest = contents };
    for (struct span line; source->word_count <= HBA_MAX_NAMES && lines_next(&lines, &line);) {
        source->line = lines.number;
        if (source->is_pgbouncer && !(is_vital && is_vital(line)))
            load_or_skip(source, line, load, context);
        else
            load(source, line, context);
    }
}
