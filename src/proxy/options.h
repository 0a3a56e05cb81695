/* options.h - the command line. */
#pragma once

#include "proxy/application.h"

#include <drover/server.h>

enum command {
    COMMAND_RUN,
    COMMAND_CHECK,
    COMMAND_STOP,
    COMMAND_RELOAD,
    COMMAND_UPGRADE,
    COMMAND_STATUS,
};

struct options {
    enum command command;
    bool foreground, debug;
    char verbose[24], user[320]; /* overrides that options stand for */
    int verbosity;
    enum drover_command stop;
    bool json;
    struct config_source source;
};

enum { OPTIONS_GO_ON = -1 };

/*
 * Returns OPTIONS_GO_ON, or the exit status after --help, --version or a mistake, which it has
 * printed. Call options_free() either way. With no arguments at all, the application's own settings
 * are to run in the foreground.
 */
int options_parse(struct options *options, const drover_proxy *application, int argc, char **argv);
void options_free(struct options *options);
