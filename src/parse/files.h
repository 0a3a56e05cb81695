/*
 * files.h - the files that a configuration was built from.
 * The supervisor reads them from disk through a set, which records each outcome, failures too.
 * A child replays the set from its bytes, touches no disk, and so builds the same configuration
 * whatever has happened to the files since, and whatever it is allowed to read.
 */
#pragma once

#include "base/buffer.h"
#include "parse/problems.h"

#define MAX_FILE_SIZE ((size_t)64 << 20)
#define MAX_COMMAND_SECONDS 30

struct files;

/* A set that reads from disk. NULL if memory ran out. */
struct files *files_new(void);

/* A set that knows only what files_serialize() wrote. Copies the bytes. NULL if they are bad. */
struct files *files_replay(struct span bytes);

/*
 * The contents of a file, which live as long as the set and are followed by a NUL.
 * Reading a path again gives the same outcome. Returns 0 or a negative errno: -ENOENT, -EACCES,
 * -EISDIR, -EFBIG past MAX_FILE_SIZE, -EINVAL for what is neither a regular file nor /dev/null.
 */
int files_read(struct files *files, const char *path, struct span *contents);

/*
 * As files_read(), of what a shell command prints. -ECHILD if it did not exit with status 0.
 * -ETIMEDOUT if it had to be killed after MAX_COMMAND_SECONDS.
 */
int files_run(struct files *files, const char *command, struct span *output);

/* Makes `files` answer for `path` as `earlier` did; false if that has not read it. Not for a
 * replay. */
bool files_inherit(struct files *files, const struct files *earlier, const char *path);

/*
 * A set that answers as `earlier` did, reads any other file from disk, and also holds this value
 * from the console's SET. NULL if memory ran out.
 */
struct files *files_with_change(const struct files *earlier, const char *name, const char *value);

/* What the console has SET that name to, or NULL. */
const char *files_change(const struct files *files, const char *name);

/* Appends all that was read, secrets included. */
void files_serialize(const struct files *files, struct buffer *out);

/* Wipes the contents. NULL is allowed. */
void files_free(struct files *files);

/* `path` if it is absolute, else the same taken from the directory of `file`. Free the result. */
char *path_beside(const char *file, const char *path);

/* Walks over a text's lines. Start with `{ .rest = contents }`. */
struct lines {
    struct span rest;
    unsigned number; /* of the line returned last, from 1 */
};

/* The next line without its LF or CRLF, and without a UTF-8 byte order mark. False at the end. */
bool lines_next(struct lines *lines, struct span *line);

/* The size of the blank that `text` starts with, or 0. Text from the web has no-break spaces. */
size_t blank_size(struct span text);

/* Without the blanks at both ends. */
struct span without_blanks(struct span text);

/*
 * Reports a file that is not text (UTF-16, a NUL byte, lines that end in CR alone) and returns
 * false. After true, no line of it holds a NUL.
 */
bool files_check_text(struct span contents, const char *path, struct problems *problems);
