/* command_line.h - how to run this program again, and what ps shows in its place. */
#pragma once

struct command_line {
    char *program, **arguments;
    char *text; /* what the arguments point into */
};

/* Returns 0 or -ENOMEM. Free `line`, which must start zeroed, in any case. */
int drover__command_line_read(struct command_line *line);
void drover__command_line_free(struct command_line *line);
