/*
 * extended.h - the messages of the extended protocol, on their way to a backend.
 * Where state is tracked, a client's statement is renamed, and prepared on whichever backend lacks
 * it. Every Parse is sent to a server, so that the client gets that server's answer.
 */
#pragma once

#include "relay/request.h"

enum step extended_parse(struct client *client, const struct message *request);
enum step extended_bind(struct client *client, const struct message *request);
enum step extended_describe(struct client *client, const struct message *request);
enum step extended_execute(struct client *client, const struct message *request);
enum step extended_close(struct client *client, const struct message *request);

/* Answers a Close for a client that has no backend. False if it is malformed. */
bool extended_close_here(struct client *client, const struct message *request);

/* True if a Parse or Query must be seen whole, and more is to come. Room is then reserved for it.
 */
bool extended_awaits_rest(struct client *client, const struct message *request);
void extended_drop_reservation(struct client *client);
