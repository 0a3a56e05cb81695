/* command_line.c - finds the arguments by itself, so that the application need not pass argv. */
#include "prefork/command_line.h"

#include <argz.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* Where the kernel put the arguments, one after another. */
static char *original;
static size_t original_size;

/* glibc gives a constructor the arguments of main(), also after dlopen(). */
__attribute__((constructor)) static void find_arguments(int argc, char **argv)
{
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
