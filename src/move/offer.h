/*
 * offer.h - how a saved client gets to another process, so that exactly one of the two serves it.
 *
 * The sender writes the bytes and the sockets into a socket pair, and has the host pass the far end
 * on like a connection. It keeps its copies. Whoever gets that end answers once it has restored the
 * client. The sender may withdraw by shutting its end for reading: an answer that was sent before
 * can still be read, and any later one fails. This never changes between releases.
 */
#pragma once

#include "base/buffer.h"

/* The note with which the host passes an offer on. No note of the lobby's is like it. */
#define OFFER_NOTE "offer"

enum offer_answer {
    OFFER_OPEN,
    OFFER_TAKEN,
    OFFER_DECLINED, /* for good */
    OFFER_DROPPED,  /* without an answer; another may succeed */
};

enum { OFFER_OBJECTION_SIZE = 256 };

/* ends[0] stays with the sender. `backend_fd` may be -1. False if descriptors or memory ran out. */
bool offer_make(struct span saved, int fd, int backend_fd, int ends[2]);

/* After this the offer is not open any more. */
void offer_withdraw(int end);
enum offer_answer offer_read_answer(int end, char objection[OFFER_OBJECTION_SIZE]);

/* Into an empty buffer. On success the descriptors are the caller's. */
bool offer_receive(int end, struct buffer *saved, int *fd, int *backend_fd);

/* Takes the client, or with an objection declines it. False if the offer was withdrawn. */
bool offer_answer(int end, const char *objection);
