/* command_line.h - runs the daemon, checks its files, or controls one that is running. */
#pragma once

/* Does what the arguments say, and returns the exit status. */
int command_line_run(int argc, char **argv);
