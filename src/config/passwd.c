/*
 * A line is "user:secret", and a backslash protects the next character. There are no comments.
 * No message quotes any part of a line: in a damaged one, any part could be the password.
 */
#include "config/passwd.h"

#include "config/userlist.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <uthash.h>

struct passwd_entry {
    UT_hash_handle hh;
    struct secret secret;
    unsigned line;
    char user[];
};

struct passwd_table {
    struct passwd_entry *entries;
    size_t verifiers;
    unsigned references;
};

struct passwd_loader {
    struct passwd_table *table;
    const char *path, *key;
    unsigned line;
    struct problems *problems;
};

/* Appends a field, without its escapes, and takes the colon after it. False if there is none. */
static bool take_field(struct span *rest, struct buffer *field)
{
    for (size_t i = 0; i < rest->size; i++) {
        if (rest->data[i] == ':') {
            *rest = span_after(*rest, i + 1);
            return true;
        }
        if (rest->data[i] == '\\' && i + 1 < rest->size)
            i++;
        buffer_append_byte(field, rest->data[i]);
    }
    *rest = span_after(*rest, rest->size);
    return false;
}

/* A verifier has two colons of its own, which need no escape. */
static bool is_start_of_verifier(struct buffer *secret)
{
    const char *text = buffer_text(secret);
    return strncmp(text, SCRAM_MECHANISM "$", strlen(SCRAM_MECHANISM "$")) == 0 &&
           strchr(text, ':') == strrchr(text, ':');
}

/* True if more fields follow. */
static bool take_secret(struct span *rest, struct buffer *secret)
{
    while (take_field(rest, secret)) {
        if (!is_start_of_verifier(secret))
            return true;
        buffer_append_byte(secret, ':');
    }
    return false;
}

static struct passwd_entry *find(const struct passwd_table *table, const char *user)
{
    struct passwd_entry *entry;
    HASH_FIND_STR(table->entries, user, entry);
    return entry;
}

static void free_entry(struct passwd_entry *entry)
{
    secret_free(&entry->secret);
    free(entry);
}

struct passwd_table *passwd_new(void)
{
    struct passwd_table *table = calloc(1, sizeof *table);
    if (table)
        table->references = 1;
    return table;
}

static struct passwd_entry *find_or_add(struct passwd_table *table, const char *user)
{
    size_t length = strlen(user);
    struct passwd_entry *entry = find(table, user);
    if (entry || !(entry = calloc(1, sizeof *entry + length + 1)))
        return entry;
    memcpy(entry->user, user, length + 1);
    HASH_ADD_KEYPTR(hh, table->entries, entry->user, length, entry);
    if (entry->hh.tbl)
        return entry;
    free(entry);
    return NULL;
}

bool passwd_put(struct passwd_table *table, const char *user, struct secret *secret)
{
    struct passwd_entry *entry = find_or_add(table, user);
    if (!entry) {
        secret_free(secret);
        return false;
    }
    table->verifiers -= entry->secret.kind == SECRET_SCRAM;
    table->verifiers += secret->kind == SECRET_SCRAM;
    secret_free(&entry->secret);
    entry->secret = *secret;
    explicit_bzero(secret, sizeof *secret);
    return true;
}

static const char *add_entry(struct passwd_loader *loader, const char *user, struct span text)
{
    struct secret secret;
    const char *error = secret_parse(text, loader->key, &secret);
    if (error || !passwd_put(loader->table, user, &secret))
        return error ? error : "out of memory";
    find(loader->table, user)->line = loader->line;
    return NULL;
}

static void load_fields(struct passwd_loader *loader, struct span line, struct buffer *user,
                        struct buffer *secret)
{
    struct problems *problems = loader->problems;
    take_field(&line, user);
    bool more_fields = take_secret(&line, secret);
    const struct passwd_entry *earlier = find(loader->table, buffer_text(user));
    const char *error = NULL;
    if (user->failed || secret->failed)
        error = "out of memory";
    else if (buffer_size(user) == 0 || buffer_size(secret) == 0)
        problems_warning(problems, loader->path, loader->line,
                         "the line is ignored: it is not of the form user:secret");
    else if (earlier)
        problems_warning(problems, loader->path, loader->line,
                         "the line is ignored: line %u is for the same user", earlier->line);
    else
        error = add_entry(loader, buffer_text(user), buffer_span(secret));

    if (error)
        problems_error(problems, loader->path, loader->line, "%s", error);
    else if (secret_is_padded_hash(buffer_span(secret)))
        problems_warning(problems, loader->path, loader->line,
                         "a blank follows the md5 hash, so it counts as a plain password");
    else if (more_fields)
        problems_warning(problems, loader->path, loader->line,
                         "the fields after the secret are ignored; in a password, write a colon "
                         "as \\:");
}

static void load_lines(struct passwd_loader *loader, struct span contents)
{
    struct lines lines = { .rest = contents };
    struct span line;
    while (lines_next(&lines, &line)) {
        if (strspn((const char *)line.data, " \t") >= line.size)
            continue;
        /* Room for all of it, so that growing leaves no copy of a secret behind. */
        struct buffer user = { 0 }, secret = { 0 };
        buffer_reserve(&secret, line.size + 1);
        loader->line = lines.number;
        load_fields(loader, line, &user, &secret);
        buffer_free(&user);
        crypto_free_buffer(&secret);
    }
}

struct passwd_table *passwd_load(struct files *files, const char *path, bool optional,
                                 const char *key, struct problems *problems)
{
    size_t earlier_errors = problems->errors;
    struct span contents = { 0 };
    struct passwd_table *table = passwd_new();
    int error = table ? 0 : -ENOMEM;
    if (table && *path)
        error = files_read(files, path, &contents);

    if (error == 0 && userlist_recognises(contents))
        problems_error(
            problems, path, 0,
            "this is a userlist.txt of PgBouncer's, not a pool_passwd: write each line "
            "as user:secret, or run droverd on a pgbouncer.ini that has it as auth_file");
    else if (error == 0 && files_check_text(contents, path, problems))
        load_lines(&(struct passwd_loader){ table, path, key, 0, problems }, contents);
    else if (error && !(error == -ENOENT && optional))
        problems_error(problems, path, 0, "cannot read pool_passwd: %s", strerror(-error));
    if (problems->errors == earlier_errors)
        return table;
    passwd_free(table);
    return NULL;
}

const struct secret *passwd_find(const struct passwd_table *table, const char *user)
{
    const struct passwd_entry *entry = find(table, user);
    return entry && entry->secret.text ? &entry->secret : NULL;
}

bool passwd_lists(const struct passwd_table *table, const char *user)
{
    return find(table, user) != NULL;
}

void passwd_each_user(const struct passwd_table *table,
                      void (*visit)(const char *user, void *context), void *context)
{
    for (const struct passwd_entry *entry = table->entries; entry; entry = entry->hh.next)
        visit(entry->user, context);
}

bool passwd_is_mostly_verifiers(const struct passwd_table *table)
{
    return table->verifiers * 2 > HASH_COUNT(table->entries);
}

struct passwd_table *passwd_share(struct passwd_table *table)
{
    assert(table->references > 0);
    table->references++;
    return table;
}

void passwd_free(struct passwd_table *table)
{
    if (!table || --table->references > 0)
        return;
    struct passwd_entry *entry = table->entries;
    HASH_CLEAR(hh, table->entries);
    while (entry) {
        struct passwd_entry *next = entry->hh.next;
        free_entry(entry);
        entry = next;
    }
    free(table);
}
