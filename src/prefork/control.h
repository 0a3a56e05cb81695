/* control.h - commands from other processes, which unlike signals get an answer. */
#pragma once

#include "prefork/server.h"

#define MAX_CONTROL_CALLERS 16
#define ANSWER_LATER 1

/* A process that has connected to give a command. */
struct control_caller {
    int fd;
    int command; /* -1 until it has said */
    int64_t connected_us;
};

struct control {
    /* Returns ANSWER_LATER; or else 0 or an error, with the answer's text in server->error. */
    int (*obey)(struct control *control, int command);
    drover_server *server;
    int fd;
    int64_t resume_us; /* accept() failed: leave the socket alone until then */
    struct control_caller callers[MAX_CONTROL_CALLERS];
    size_t caller_count;
};

static inline bool command_is_stop(int command)
{
    return command == DROVER_COMMAND_STOP_SMART || command == DROVER_COMMAND_STOP_DRAIN ||
           command == DROVER_COMMAND_STOP_FAST;
}

/* Does nothing for a server without a pid file. */
int drover__control_open(struct control *control);
void drover__control_close(struct control *control);

/* Takes new callers and carries out their commands, without waiting for any. */
void drover__control_serve(struct control *control);

/* Answers and dismisses everyone who gave that command. */
void drover__control_answer(struct control *control, enum drover_command command, int error,
                            const char *text);
