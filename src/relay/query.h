/*
 * query.h - a simple Query on its way to a backend, with whatever must run ahead of it or within
 * it. SQL that is too long to be held whole, also in a Parse, is scanned here as it passes.
 */
#pragma once

#include "relay/request.h"

enum step query_send(struct client *client, const struct message *request);

/* The rest of the message that was just sent on holds more of the SQL that starts with `text`. */
void query_scan_rest(struct client *client, uint8_t type, const char *name, struct span text);

void query_feed_scan(struct long_message *message, struct span part);

/* All of it has passed, or its client is leaving. */
void query_finish_scan(struct client *client);
