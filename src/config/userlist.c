/*
 * A line is "user" "secret", with "" for a quote, and the rest of it is ignored.
 * No message quotes any part of a line: in a damaged one, any part could be the password.
 */
#include "config/userlist.h"

#include "wire/crypto.h"

/* Skips to the next quote, and appends what it encloses. False if there is none, or no end. */
static bool take_quoted(struct span *rest, struct buffer *field)
{
    const uint8_t *quote = rest->size ? memchr(rest->data, '"', rest->size) : NULL;
    for (size_t i = quote ? (size_t)(quote - rest->data) + 1 : rest->size; i < rest->size; i++) {
        if (rest->data[i] == '"' && (++i == rest->size || rest->data[i] != '"')) {
            *rest = span_after(*rest, i);
            return true;
        }
        buffer_append_byte(field, rest->data[i]);
    }
    return false;
}

static bool next_entry_line(struct lines *lines, struct span *line)
{
    while (lines_next(lines, line)) {
        *line = without_blanks(*line);
        if (line->size > 0 && line->data[0] != ';')
            return true;
    }
    return false;
}

static bool take_fields(struct span line, struct buffer *user, struct buffer *secret)
{
    /* Room for all of it, so that growing leaves no copy of a secret behind. */
    buffer_reserve(secret, line.size + 1);
    return line.data[0] == '"' && take_quoted(&line, user) && take_quoted(&line, secret);
}

bool userlist_recognises(struct span contents)
{
    struct lines lines = { .rest = contents };
    struct buffer user = { 0 }, secret = { 0 };
    struct span line;
    bool has_line = next_entry_line(&lines, &line);
    while (has_line && line.data[0] == '#')
        has_line = next_entry_line(&lines, &line);
    bool is_userlist = has_line && take_fields(line, &user, &secret);
    buffer_free(&user);
    crypto_free_buffer(&secret);
    return is_userlist;
}

/* A user whose secret is empty or of no use is still known, which is all that trust asks. */
static void add_user(struct passwd_table *table, const char *user, struct span text,
                     const char *path, unsigned line, struct problems *problems)
{
    struct secret secret = { 0 };
    const char *flaw = text.size > 0 ? secret_parse_bare(text, &secret) : NULL;
    if (flaw)
        problems_warning(problems, path, line, "no password will match: %s", flaw);
    if (!passwd_put(table, user, &secret))
        problems_error(problems, path, line, "out of memory");
}

static void load_lines(struct passwd_table *table, struct span contents, const char *path,
                       struct problems *problems)
{
    struct lines lines = { .rest = contents };
    bool is_sound = true;
    for (struct span line; is_sound && next_entry_line(&lines, &line);) {
        struct buffer user = { 0 }, secret = { 0 };
        is_sound = take_fields(line, &user, &secret);
        const char *name = buffer_text(&user);
        if (user.failed || secret.failed)
            problems_error(problems, path, lines.number, "out of memory");
        else if (is_sound)
            add_user(table, name, buffer_span(&secret), path, lines.number, problems);
        else
            problems_warning(problems, path, lines.number,
                             "this line and all that follow are ignored, as in PgBouncer: %s",
                             line.data[0] == '#'
                                 ? "a comment starts with a semicolon here"
                                 : "expected \"user\" \"secret\", in plain double quotes");
        buffer_free(&user);
        crypto_free_buffer(&secret);
    }
}

struct passwd_table *userlist_load(struct files *files, const char *path, struct problems *problems)
{
    size_t earlier_errors = problems->errors;
    struct passwd_table *table = passwd_new();
    struct span contents = { 0 };
    int error = *path ? files_read(files, path, &contents) : 0;
    if (!table)
        problems_error(problems, path, 0, "out of memory");
    else if (error)
        problems_warning(problems, path, 0, "cannot read auth_file, so it has no users: %s",
                         strerror(-error));
    else if (files_check_text(contents, path, problems))
        load_lines(table, contents, path, problems);
    if (problems->errors == earlier_errors)
        return table;
    passwd_free(table);
    return NULL;
}
