/* state_names.h - what every view calls each state. Scripts match these words, so they never
 * change. */
#pragma once

#include "admin/snapshot.h"

const char *child_state_name(enum child_state state);
const char *client_state_name(const struct client_view *client);
const char *client_database(const struct client_view *client);
const char *backend_state_name(const struct backend_view *backend);
const char *wait_cause_name(const struct pool_view *pool); /* NULL if nobody waits */
const char *node_status_name(enum node_status status);
const char *node_role_name(const struct node_view *node);
const char *pool_mode_name(enum pool_mode mode);
