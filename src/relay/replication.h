/* replication.h - a replication client: it has a backend of its own, and its bytes pass unread. */
#pragma once

#include "relay/client.h"

/* The backend has just been opened for it. */
void replication_attach(struct client *client, struct backend *backend);

/* For after its login. */
extern const struct client_ops replication_ops;

/* It is leaving, perhaps before its login is complete. */
void replication_abandon(struct client *client);
