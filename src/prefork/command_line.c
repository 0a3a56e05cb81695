/* command_line.c - finds the arguments by itself, so that the application need not pass argv. */
#include "prefork/command_line.h"

#include <argz.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <drover/server.h>

#define TITLE_SIZE 256

/* The arguments, one after another: where the kernel put them, or else a copy. */
static char *original, **main_argv;
static size_t original_size;

/* The kernel's place, once it is free for titles. The environment followed the arguments there. */
static struct {
    char *text;
    size_t room, used;
} title;

/* glibc gives a constructor the arguments of main(), also after dlopen(). */
__attribute__((constructor)) static void find_arguments(int argc, char **argv)
{
    main_argv = argv;
    original = program_invocation_name;
    for (int i = 0; i < argc && argv[i]; i++)
        original_size += strlen(original + original_size) + 1;
}

/* The path as exec() was given it, links unresolved: an upgrade may be a link that was moved. */
static char *program_path(void)
{
    const char *given = (const char *)getauxval(AT_EXECFN);
    char directory[PATH_MAX], path[2 * PATH_MAX];
    if (given[0] == '/' || !getcwd(directory, sizeof directory))
        return strdup(given);
    (void)snprintf(path, sizeof path, "%s/%s", directory, given);
    return strdup(path);
}

int drover__command_line_read(struct command_line *line)
{
    size_t size = original_size;
    line->text = calloc(1, size + 1);
    if (!line->text)
        return -ENOMEM;
    memcpy(line->text, original, size);
    if (size > 0 && line->text[size - 1] != '\0')
        size++; /* the application has written a title over its arguments */
    line->arguments = calloc(argz_count(line->text, size) + 1, sizeof *line->arguments);
    line->program = program_path();
    if (!line->arguments || !line->program)
        return -ENOMEM;
    argz_extract(line->text, size, line->arguments);
    return 0;
}

void drover__command_line_free(struct command_line *line)
{
    free(line->program);
    free(line->arguments);
    free(line->text);
}

static void follow_move(char **pointer, char *copy)
{
    size_t offset = (uintptr_t)*pointer - (uintptr_t)title.text;
    if (offset < title.room)
        *pointer = copy + offset;
}

int drover_enable_titles(void)
{
    if (title.text || original_size == 0)
        return 0;
    size_t room = original_size;
    for (char **each = environ; each && *each == original + room && room < TITLE_SIZE; each++)
        room += strlen(*each) + 1;
    char *copy = malloc(room);
    if (!copy)
        return -ENOMEM;
    title.text = original;
    title.room = room;
    title.used = original_size;
    original = memcpy(copy, original, room);
    for (char **each = main_argv; *each; each++)
        follow_move(each, copy);
    for (char **each = environ; each && *each; each++)
        follow_move(each, copy);
    follow_move(&program_invocation_name, copy);
    follow_move(&program_invocation_short_name, copy);
    return 0;
}

void drover_server_set_title(drover_server *server, const char *format, ...)
{
    (void)server;
    if (!title.text)
        return;
    char text[TITLE_SIZE];
    size_t length = (size_t)snprintf(text, sizeof text, "%.64s: ", program_invocation_short_name);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text + length, sizeof text - length, format, arguments);
    va_end(arguments);
    length = strlen(text) < title.room ? strlen(text) : title.room - 1;
    for (size_t i = 0; i < length; i++)
        title.text[i] = (unsigned char)text[i] < ' ' || text[i] == '\x7f' ? '?' : text[i];
    /* ps shows all of the arguments' place, and beyond it up to the first NUL. */
    memset(title.text + length, 0, title.used > length ? title.used - length : 1);
    title.used = length + 1;
}
