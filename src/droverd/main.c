/* main.c - droverd: the pooler with its own command line. */
#include "proxy/command_line.h"

int main(int argc, char **argv)
{
    return command_line_run(argc, argv);
}
