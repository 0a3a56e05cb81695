/* refusal.h - in the lobby: telling a client that it is not served, so that it gets to hear it. */
#pragma once

#include "base/list.h"
#include "prefork/client.h"

/* The sockets of refused clients that have yet to hang up, oldest first. Each is a hold. */
struct refusals {
    drover_server *server;
    struct list lingering;
    int64_t count;
};

/* Calls the refusal hook, and takes over the client's descriptor. */
void drover__refuse(struct refusals *refusals, drover_client *client, enum drover_refusal reason);

/* Closes those whose time is up. */
void drover__refusals_expire(struct refusals *refusals);

/* Frees one descriptor. False if there is none. */
bool drover__refusals_close_oldest(struct refusals *refusals);
