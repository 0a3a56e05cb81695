/* client.h - a client on its way to a hook: from a listener, or handed on by the lobby. */
#pragma once

#include "prefork/hub.h"

struct drover_client {
    int fd;
    /* This part crosses the hand-off socket, followed by the note. */
    struct handoff_header {
        int64_t arrived_us; /* 0 if it never was in the lobby */
        socklen_t address_size;
        bool is_passed_on; /* by drover_server_pass_on() */
        struct sockaddr_storage address;
        char listener[SHORT_NAME_SIZE];
    } header;
    void *note;
    size_t note_size;
};

/* Each of the next three returns 0; -EAGAIN if there was no client after all, or no room for one;
 * or an error that calls for back-off, and has cost no client. `listener` is an index. */
int drover__client_accept(drover_server *server, size_t listener, bool nonblocking,
                          drover_client *client);

/* The note lasts until the next call. */
int drover__client_receive(int channel, bool nonblocking, drover_client *client);
int drover__client_send(int channel, const drover_client *client);

/* Whether a listener has a client, or else whether that end of the hand-off has. */
bool drover__client_at_listeners(const drover_server *server);
bool drover__client_in_handoff(const drover_server *server, enum handoff_end end);

/* In a child: keep the score. */
void drover__client_count_taken(drover_server *server);
void drover__client_count_missed(drover_server *server);

/* Logs such an error, unless another process just did. */
void drover__client_complain(drover_server *server, int error);
