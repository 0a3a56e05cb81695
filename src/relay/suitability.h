/*
 * suitability.h - gives a client another backend when its own would not run a request as a new
 * connection does: it lacks a default that the request resets a setting to (session/defaults.h), or
 * it has used temporary tables, after which PostgreSQL refuses to change temp_buffers.
 *
 * A client can change backends between transactions, unless it is pinned. One that has run nothing
 * but BEGIN counts as between them: that is rolled back, and run again on the next backend. If it
 * cannot change and lacks a default, the request is refused.
 */
#pragma once

#include "relay/lease.h"

/* A longer text is not scanned before it is sent, since that would hold up all other clients. */
enum { MAX_TEXT_TO_JUDGE = 2 << 20 };

enum suitability {
    SUITS,       /* the request may be sent now */
    SUITS_LATER, /* it is to be offered again; the client may have lost its lease */
    SUITS_NEVER, /* it must get startup_reset_refusal */
};

enum suitability suitability_judge(struct client *client, const struct message *request);
