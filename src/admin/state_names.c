#include "admin/state_names.h"

#include "backend_pool/obstacle.h"
#include "relay/client.h"

const char *child_state_name(enum child_state state)
{
    static const char *const names[CHILD_STATES] = {
        [CHILD_STARTING] = "starting",   [CHILD_FREE] = "free",
        [CHILD_ACCEPTING] = "accepting", [CHILD_LOGGING_IN] = "logging_in",
        [CHILD_IDLE] = "idle",           [CHILD_IDLE_IN_TRANSACTION] = "idle_in_transaction",
        [CHILD_ACTIVE] = "active",       [CHILD_WAITING] = "waiting",
        [CHILD_DRAINING] = "draining",
    };
    return names[state];
}

const char *client_state_name(const struct client_view *client)
{
    return child_state_name(client_state(client));
}

const char *client_database(const struct client_view *client)
{
    if (client->console)
        return console_database(client->console);
    return client->pool ? client->pool->name.database : "";
}

const char *backend_state_name(const struct backend_view *backend)
{
    static const char *const names[] = {
        [BACKEND_OPENING] = "opening",   [BACKEND_IDLE] = "idle",     [BACKEND_LENT] = "active",
        [BACKEND_CLEANING] = "cleaning", [BACKEND_MOVING] = "moving", [BACKEND_CLOSING] = "closing",
    };
    enum figure figure = figure_of(backend);
    if (figure == FIGURE_BACKENDS_PINNED)
        return "pinned";
    return names[figure == FIGURE_BACKENDS_IDLE ? BACKEND_IDLE : backend->activity];
}

const char *wait_cause_name(const struct pool_view *pool)
{
    return pool->tally.figures[FIGURE_CLIENTS_WAITING] ? obstacle_name(pool->obstacle.kind) : NULL;
}

const char *node_status_name(enum node_status status)
{
    if (status == NODE_STATUS_UP)
        return "up";
    return status == NODE_STATUS_DOWN ? "down" : "unknown";
}

const char *node_role_name(const struct node_view *node)
{
    if (node->role == NODE_ROLE_UNKNOWN)
        return "unknown";
    return node->role == NODE_ROLE_PRIMARY ? "primary" : "standby";
}

const char *pool_mode_name(enum pool_mode mode)
{
    static const char *const names[] = { "session", "transaction", "statement" };
    return names[mode];
}
