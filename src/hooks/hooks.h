/*
 * hooks.h - the hooks of <drover/proxy.h>, and a client as they know it.
 *
 * Statements and their ends are followed on the client's connection (filter.h), and not in the
 * relay. So no way through the relay can pass a hook by, and without hooks the relay pays nothing.
 */
#pragma once

#include "config/tls_context.h"
#include "hooks/refusal.h"
#include "relay/client.h"

#include <drover/proxy.h>

/* Each process has its own copy. */
struct hooks {
    drover_proxy *proxy;
    drover_child_start_hook *child_start;
    drover_child_exit_hook *child_exit;
    drover_session_hook *login, *client_end;
    drover_statement_hook *statement;
    drover_statement_end_hook *statement_end;
    drover_transaction_end_hook *transaction_end;
    size_t held_bytes; /* of long statements: see filter.c */
};

struct drover_session {
    struct client_watcher watcher;
    struct hooks *hooks;
    struct client *client;
    void *data;
    char user[NAME_SIZE], database[NAME_SIZE];
    char *certificate_name;
    struct login_verdict *verdict; /* during the login hook */
    struct filter *filter;         /* if a hook needs one */
};

struct login_verdict {
    struct hook_refusal refusal;
    char *route; /* NAME_SIZE bytes to fill in; NULL if the client has moved here */
};
