/* outcome.h - how a start or a command ended, told to the process that waits for it. */
#pragma once

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "prefork/server.h"

/* In place of an error: no outcome yet, but a new binary has made the file that the text names. */
#define OUTCOME_MADE_FILE 1

/* It passes between different binaries, so its layout never changes. */
struct outcome {
    int32_t error;
    char text[MESSAGE_SIZE];
};

/* `channel` is a SOCK_SEQPACKET socket. A reader that has gone is no concern. */
static inline void outcome_send(int channel, int error, const char *text)
{
    struct outcome outcome = { .error = error };
    (void)snprintf(outcome.text, sizeof outcome.text, "%.*s", MESSAGE_SIZE - 1, text);
    send(channel, &outcome, sizeof outcome, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* False if the other side closed without a word. */
static inline bool outcome_receive(int channel, struct outcome *outcome)
{
    ssize_t size;
    do
        size = recv(channel, outcome, sizeof *outcome, 0);
    while (size < 0 && errno == EINTR);
    outcome->text[sizeof outcome->text - 1] = '\0';
    return size == sizeof *outcome;
}

/* While an upgrade starts: have the old supervisor remove this file, should the start fail. */
static inline void outcome_report_file(const drover_server *server, const char *path)
{
    char whole[PATH_MAX];
    if (started_by_upgrade(server) && server->report_fd >= 0 && realpath(path, whole) &&
        strlen(whole) < MESSAGE_SIZE)
        outcome_send(server->report_fd, OUTCOME_MADE_FILE, whole);
}
