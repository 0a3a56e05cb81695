/*
 * deferred_set.h - answers a request that only makes one setting, for a client that has no backend.
 * The server is sure to accept it (session/forecast.h), and gets it ahead of the client's next
 * request, where it would have had to be replayed anyway.
 */
#pragma once

#include "relay/client.h"

/* A Query that is one SET. False if the server must answer it. */
bool deferred_set_answer_query(struct client *client, const struct message *request);

/*
 * A whole group at the start of `input` that runs a named statement, which is one call of
 * set_config. Returns its size, or 0 if the server must answer it.
 */
size_t deferred_set_answer_group(struct client *client, struct span input);
