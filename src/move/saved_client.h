/*
 * saved_client.h - a client between transactions, as its sockets and bytes that any release can
 * read (wire/fields.h). A client that keeps a backend takes it along.
 */
#pragma once

#include "relay/client.h"

/* What is left of a client that has been taken out of its process. Each may be -1. */
struct client_sockets {
    int fd, backend_fd;
    int32_t slot;   /* its backend's, which counts against the limits until it is released */
    int32_t record; /* a client's that no view shows, by which cancel requests find this process */
};

/*
 * Its streams must be plain. `unread` is input beyond what its stream keeps. `out` holds secrets
 * afterwards. False if the client is in the midst of something that cannot be saved.
 */
bool saved_client_write(struct client *client, struct span unread, struct buffer *out);

/* Frees the client and its backend, and nobody hears of it: neither socket, the log, nor the host.
 */
struct client_sockets saved_client_take_out(struct client *client);
void client_sockets_release(struct shared *shared, struct client_sockets *sockets);

/*
 * Makes it a client of this process, without any I/O until the end of the loop's turn. Takes over
 * the descriptors. On failure it returns NULL, and `objection` gets static text if trying again
 * would not help; the host has then been told that a connection has ended.
 */
struct client *saved_client_restore(struct relay *relay, struct span saved, int fd, int backend_fd,
                                    const char **objection);
