/*
 * cancel.h - routes a client's cancel request. One may arrive at any process, which forwards it to
 * the process that serves that client; only that one knows what the client is running, and it keeps
 * the backend from anybody else until the server has acted. The requester's connection stays open
 * until then, as it would with the server itself, so that its next statement is safe. If the cancel
 * has to wait for its statement to start, or another is under way, that is closed at once: the
 * backend is still kept.
 */
#pragma once

#include "relay/client.h"

/* Gives the client a key of its own, `process id << 32 | secret`, and returns it; 0 on failure. */
uint64_t cancel_issue_key(struct client *client);

/* `requester` has sent a CancelRequest and holds no other state. It is closed once that is dealt
 * with, here or by a peer. */
void cancel_forward(struct client *requester, uint64_t key);

/*
 * To the process that has the client with that key, or else to the generation before this one.
 * `ack` may be -1, and stays open. False if there is nobody, or the mailbox is full.
 */
bool cancel_send(const struct process *from, uint64_t key, int ack);

/*
 * Takes an IPC_CANCEL message. `ack` is a pipe, or -1: a byte tells the sender that the client was
 * found, and its closing that all is done. False, with `ack` untouched, if the client is not here.
 */
bool cancel_receive(struct relay *relay, const struct ipc_message *message, int ack);

/* Replies have arrived: sends a cancel that had to wait until its statement was running. */
void cancel_if_due(struct backend *backend);
