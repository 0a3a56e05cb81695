#include "parse/files.h"

#include "base/clock.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uthash.h>

/* The supervisor does nothing else while it reads, so no file or command may keep it for ever. */

/* One that has become another user, as sudo does, cannot be killed. */
#define DYING_US US_PER_S
enum { OUTPUT_LOOK_MS = 100, EXIT_LOOK_MS = 1 };

/* -EAGAIN if there is no more for now. */
static int read_to_end(int fd, struct buffer *out)
{
    while (buffer_size(out) <= MAX_FILE_SIZE) {
        if (!buffer_reserve(out, 4096))
            return -ENOMEM;
        ssize_t got = read(fd, out->data + out->end, out->capacity - out->end);
        if (got == 0)
            return 0;
        if (got > 0)
            out->end += (uint32_t)got;
        else if (errno != EINTR)
            return -errno;
    }
    return -EFBIG;
}

static int read_file(const char *path, struct buffer *out)
{
    /* Without O_NONBLOCK, a FIFO would hang the supervisor. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return -errno;
    struct stat status;
    int error = -EINVAL;
    if (fstat(fd, &status) < 0)
        error = -errno;
    else if (S_ISDIR(status.st_mode))
        error = -EISDIR;
    else if (S_ISREG(status.st_mode) || strcmp(path, "/dev/null") == 0)
        error = read_to_end(fd, out);
    close(fd);
    return error;
}

static bool is_in_foreground(void)
{
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (terminal < 0)
        return false;
    bool ours = tcgetpgrp(terminal) == getpgrp();
    close(terminal);
    return ours;
}

/* Not popen(): the command must not inherit the signals that we block or ignore. */
static int start_shell(const char *command, int output_fd, bool own_group, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              (own_group ? POSIX_SPAWN_SETPGROUP : 0));
    posix_spawn_file_actions_init(&actions);
    char *const argv[] = { "sh", "-c", (char *)command, NULL };
    int error = posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (!error)
        error = posix_spawn(pid, "/bin/sh", &actions, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -error;
}

static int read_output(int fd, struct buffer *out, int64_t deadline)
{
    int error = fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? -errno : -EAGAIN;
    while (error == -EAGAIN) {
        if (clock_now_us() >= deadline)
            return -ETIMEDOUT;
        poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, OUTPUT_LOOK_MS);
        error = read_to_end(fd, out);
    }
    return error;
}

static int await_exit(pid_t pid, int64_t deadline)
{
    int status = -1;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        if (clock_now_us() >= deadline)
            return -ETIMEDOUT;
        poll(NULL, 0, EXIT_LOOK_MS);
    }
    return status == 0 ? 0 : -ECHILD;
}

static int read_command(const char *command, struct buffer *out)
{
    int64_t deadline = clock_now_us() + MAX_COMMAND_SECONDS * US_PER_S;
    /* A group can be killed whole, but only the terminal's own may prompt there. */
    bool own_group = !is_in_foreground();
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    pid_t pid = 0;
    int error = start_shell(command, ends[1], own_group, &pid);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        return error;
    }
    error = read_output(ends[0], out, deadline);
    close(ends[0]);
    if (!error && (error = await_exit(pid, deadline)) != -ETIMEDOUT)
        return error;
    kill(own_group ? -pid : pid, SIGKILL);
    await_exit(pid, clock_now_us() + DYING_US);
    return error;
}

enum file_source { FROM_FILE, FROM_COMMAND, FROM_CONSOLE, SOURCE_COUNT };

/* Precedes a name and the contents, each with a terminator, in memory and in a snapshot alike. */
struct record_head {
    uint32_t source, name_size, size;
    int32_t error;
};

struct file_record {
    UT_hash_handle hh;
    struct record_head head;
    char bytes[];
};

struct files {
    struct file_record *records[SOURCE_COUNT]; /* by name */
    bool replayed;
};

static size_t body_size(const struct record_head *head)
{
    return (size_t)head->name_size + 1 + head->size + 1;
}

static struct span contents_of(const struct file_record *record)
{
    return span_of(record->bytes + record->head.name_size + 1, record->head.size);
}

static void free_record(struct file_record *record)
{
    explicit_bzero(record->bytes, body_size(&record->head));
    free(record);
}

static struct file_record *remember(struct files *files, enum file_source source, struct span name,
                                    int error, struct span contents)
{
    struct record_head head = { source, (uint32_t)name.size, (uint32_t)contents.size, error };
    struct file_record *record = calloc(1, sizeof *record + body_size(&head));
    if (!record)
        return NULL;
    record->head = head;
    memcpy(record->bytes, name.data, name.size);
    if (contents.data)
        memcpy(record->bytes + name.size + 1, contents.data, contents.size);
    HASH_ADD_KEYPTR(hh, files->records[source], record->bytes, name.size, record);
    if (record->hh.tbl)
        return record;
    free_record(record);
    return NULL;
}

static struct file_record *find(const struct files *files, enum file_source source,
                                const char *name)
{
    struct file_record *record;
    HASH_FIND_STR(files->records[source], name, record);
    return record;
}

static int fetch(struct files *files, enum file_source source, const char *name,
                 struct span *contents)
{
    struct file_record *record = find(files, source, name);
    if (!record && files->replayed)
        return -ENOENT;
    if (!record) {
        struct buffer data = { 0 };
        int error = source == FROM_FILE ? read_file(name, &data) : read_command(name, &data);
        record = remember(files, source, span_of_text(name), error,
                          error ? span_of(NULL, 0) : buffer_span(&data));
        if (data.data)
            explicit_bzero(data.data, data.end);
        buffer_free(&data);
        if (!record)
            return -ENOMEM;
    }
    *contents = contents_of(record);
    return record->head.error;
}

struct files *files_new(void)
{
    return calloc(1, sizeof(struct files));
}

static bool replay_record(struct files *files, struct span *bytes)
{
    struct record_head head;
    if (bytes->size < sizeof head)
        return false;
    memcpy(&head, bytes->data, sizeof head);
    struct span body = span_after(*bytes, sizeof head);
    if (head.source >= SOURCE_COUNT || body.size < body_size(&head))
        return false;
    *bytes = span_after(body, body_size(&head));
    return remember(files, head.source, span_of(body.data, head.name_size), head.error,
                    span_of(body.data + head.name_size + 1, head.size));
}

struct files *files_replay(struct span bytes)
{
    struct files *files = files_new();
    if (!files)
        return NULL;
    files->replayed = true;
    while (bytes.size > 0) {
        if (!replay_record(files, &bytes)) {
            files_free(files);
            return NULL;
        }
    }
    return files;
}

int files_read(struct files *files, const char *path, struct span *contents)
{
    return fetch(files, FROM_FILE, path, contents);
}

int files_run(struct files *files, const char *command, struct span *output)
{
    return fetch(files, FROM_COMMAND, command, output);
}

bool files_inherit(struct files *files, const struct files *earlier, const char *path)
{
    assert(!files->replayed);
    const struct file_record *record = find(earlier, FROM_FILE, path);
    return record && record->head.error == 0 && !find(files, FROM_FILE, path) &&
           remember(files, FROM_FILE, span_of_text(path), 0, contents_of(record));
}

struct files *files_with_change(const struct files *earlier, const char *name, const char *value)
{
    struct files *files = files_new();
    bool ok = files && remember(files, FROM_CONSOLE, span_of_text(name), 0, span_of_text(value));
    for (enum file_source source = 0; source < SOURCE_COUNT; source++)
        for (const struct file_record *record = earlier->records[source]; ok && record;
             record = record->hh.next)
            ok = find(files, source, record->bytes) ||
                 remember(files, source, span_of_text(record->bytes), record->head.error,
                          contents_of(record));
    if (ok)
        return files;
    files_free(files);
    return NULL;
}

const char *files_change(const struct files *files, const char *name)
{
    const struct file_record *record = find(files, FROM_CONSOLE, name);
    return record ? (const char *)contents_of(record).data : NULL;
}

void files_serialize(const struct files *files, struct buffer *out)
{
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        for (const struct file_record *record = files->records[i]; record;
             record = record->hh.next) {
            buffer_append(out, &record->head, sizeof record->head);
            buffer_append(out, record->bytes, body_size(&record->head));
        }
    }
}

void files_free(struct files *files)
{
    for (size_t i = 0; files && i < SOURCE_COUNT; i++) {
        struct file_record *record = files->records[i], *next;
        HASH_CLEAR(hh, files->records[i]);
        for (; record; record = next) {
            next = record->hh.next;
            free_record(record);
        }
    }
    free(files);
}

char *path_beside(const char *file, const char *path)
{
    const char *slash = strrchr(file, '/');
    int directory_size = slash && path[0] != '/' ? (int)(slash - file) + 1 : 0;
    char *joined = NULL;
    return asprintf(&joined, "%.*s%s", directory_size, file, path) < 0 ? NULL : joined;
}

bool lines_next(struct lines *lines, struct span *line)
{
    static const char byte_order_mark[] = { '\xEF', '\xBB', '\xBF' };
    struct span rest = lines->rest;
    if (lines->number == 0 && rest.size >= 3 && memcmp(rest.data, byte_order_mark, 3) == 0)
        rest = span_after(rest, 3);
    if (rest.size == 0)
        return false;
    const uint8_t *newline = memchr(rest.data, '\n', rest.size);
    *line = span_of(rest.data, newline ? (size_t)(newline - rest.data) : rest.size);
    lines->rest = span_after(rest, newline ? line->size + 1 : line->size);
    lines->number++;
    if (line->size > 0 && line->data[line->size - 1] == '\r')
        line->size--;
    return true;
}

size_t blank_size(struct span text)
{
    if (text.size > 1 && text.data[0] == 0xC2 && text.data[1] == 0xA0)
        return 2;
    return text.size > 0 && isspace(text.data[0]);
}

struct span without_blanks(struct span text)
{
    while (blank_size(text) > 0)
        text = span_after(text, blank_size(text));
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

bool files_check_text(struct span contents, const char *path, struct problems *problems)
{
    struct lines lines = { .rest = contents };
    struct span line;
    while (lines_next(&lines, &line)) {
        if (memchr(line.data, '\0', line.size)) {
            problems_error(problems, path, lines.number,
                           "the line holds a NUL byte; if the file is UTF-16, save it as UTF-8");
            return false;
        }
        const uint8_t *cr = memchr(line.data, '\r', line.size);
        if (cr && cr + 1 < line.data + line.size) {
            problems_error(problems, path, lines.number,
                           "the line holds a carriage return; end lines with LF or CRLF");
            return false;
        }
    }
    return true;
}
