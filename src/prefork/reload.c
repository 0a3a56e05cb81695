/*
 * reload.c - a reload is whole or nothing: new sockets are bound beside the old ones, and nothing
 * is closed until the new settings are in force. A running process cannot be given a socket that it
 * did not inherit, so those whose sockets have changed are recycled.
 */
#include "prefork/reload.h"

#include <stdio.h>
#include <string.h>

#include "prefork/children.h"
#include "prefork/gate.h"
#include "prefork/systemd.h"

void drover_server_needs_restart(drover_server *server, const char *name)
{
    char *names = server->needs_restart;
    size_t length = strlen(names), room = sizeof server->needs_restart - length;
    if ((size_t)snprintf(names + length, room, "%s%s", length ? ", " : "", name) >= room)
        memcpy(names + sizeof server->needs_restart - sizeof "...", "...", sizeof "...");
}

static int build(drover_server *server, drover_config *next)
{
    server->error[0] = server->needs_restart[0] = '\0';
    int result = server->hooks.configure(server, next);
    if (result != 0 && !server->error[0])
        return drover__fail(server, -ECANCELED, "the configure hook returned %d", result);
    if (result != 0)
        return -ECANCELED;
    drover__config_keep_fixed(next, server->first_config, drover_server_needs_restart, server);
    if (drover__listeners_from_systemd(&server->listeners) &&
        !drover__config_same_endpoints(next, server->first_config, false))
        drover_server_needs_restart(server, "the addresses to listen on, which systemd gives");
    return drover__config_check(next, server->error);
}

/* If not, no host name is looked up again, and a name server that is down fails no reload. */
static bool changes_endpoints(const drover_server *server, const drover_config *next)
{
    const drover_config *now =
        server->reloaded_config ? server->reloaded_config : server->first_config;
    return !drover__config_same_endpoints(next, now, false) ||
           !drover__config_same_endpoints(next, now, true);
}

static int publish(drover_server *server, const drover_config *next)
{
    int error = drover__gate_kind(&next->settings) == GATE_SYSV ? drover__sysv_create(server) : 0;
    if (!error)
        error = drover__hub_publish(server, next);
    if (drover__gate_kind(&server->settings) != GATE_SYSV)
        drover__sysv_remove(server);
    return error;
}

static int publish_with_listeners(drover_server *server, const drover_config *next)
{
    struct listeners_backup old;
    int error = drover__listeners_reopen(server, next, &old);
    if (!error)
        error = publish(server, next);
    if (error) {
        drover__listeners_roll_back(server, &old);
        return error;
    }
    if (!drover__listeners_equal(&server->listeners, &old.listeners)) {
        server->listeners_version = ++server->hub->listeners_version;
        drover__listeners_log(server, &server->listeners, "listening");
    }
    if (!drover__listeners_equal(&server->sockets, &old.sockets)) {
        server->sockets_version = ++server->hub->sockets_version;
        drover__listeners_log(server, &server->sockets, "listening");
    }
    /* The semaphore's key comes from the first listener. The watchdog makes up for a failure. */
    if (server->listeners.at[0].fd != old.listeners.at[0].fd &&
        drover__gate_kind(&server->settings) == GATE_SYSV) {
        drover__sysv_remove(server);
        (void)drover__sysv_create(server);
    }
    return 0;
}

/* Busy children still have these sockets, so closing alone would not free their addresses. */
static void drop_unwanted_listeners(drover_server *server)
{
    drover__listeners_log(server, &server->inherited, "no longer listening");
    drover__listeners_unlink(&server->inherited, true);
    drover__listeners_shut(&server->inherited);
    drover__listeners_close(&server->inherited);
}

static int put_in_force(drover_server *server, const drover_config *next)
{
    enum gate_kind before = drover__gate_kind(&server->settings);
    int error = changes_endpoints(server, next) ? publish_with_listeners(server, next)
                                                : publish(server, next);
    if (error)
        return error;

    drover_reload_hook *hook = server->hooks.reload[DROVER_ROLE_SUPERVISOR];
    if (hook)
        hook(server, next->payload, next->payload_size);
    drover__children_poke(server);
    drop_unwanted_listeners(server);
    drover__listeners_set_backlog(server);
    if (drover__gate_kind(&server->settings) != before)
        drover__gate_log_choice(server);
    return 0;
}

int drover__reload(drover_server *server)
{
    if (!server->hooks.configure)
        return drover__fail(server, -ECANCELED, "this server has no settings to reload");
    drover_config *next = drover_config_new();
    if (!next)
        return drover__fail(server, -ECANCELED, "out of memory for the settings");
    drover__systemd_notify_reloading();
    int error = build(server, next);
    if (!error)
        error = put_in_force(server, next);
    drover__systemd_notify("READY=1");
    if (error) {
        drover_config_free(next);
        return -ECANCELED;
    }
    drover_config_set_payload(next, NULL, 0);
    drover_config_free(server->reloaded_config);
    server->reloaded_config = next;
    (void)snprintf(server->error, sizeof server->error, "settings reloaded%s%s",
                   server->needs_restart[0] ? ", except for what needs a restart: " : "",
                   server->needs_restart);
    return 0;
}
