#include "prefork/reload.h"

#include "prefork/children.h"
#include "prefork/gate.h"
#include "prefork/systemd.h"

static void report_fixed(void *context, const char *name)
{
    drover__log(context, DROVER_LOG_WARNING, "a change to %s needs a restart, and was not made",
                name);
}

static int build(drover_server *server, drover_config *next)
{
    server->error[0] = '\0';
    int result = server->hooks.configure(server, next);
    if (result != 0 && !server->error[0])
        return drover__fail(server, -ECANCELED, "the configure hook returned %d", result);
    if (result != 0)
        return -ECANCELED;
    int error = drover__config_check(next, server->error);
    if (!error)
        drover__config_keep_fixed(next, server->first_config, report_fixed, server);
    return error;
}

static int put_in_force(drover_server *server, const drover_config *next)
{
    enum gate_kind before = drover__gate_kind(&server->settings);
    enum gate_kind after = drover__gate_kind(&next->settings);
    int error = after == GATE_SYSV ? drover__sysv_create(server) : 0;
    if (!error)
        error = drover__hub_publish(server, next);
    if (drover__gate_kind(&server->settings) != GATE_SYSV)
        drover__sysv_remove(server);
    if (error)
        return error;

    drover_reload_hook *hook = server->hooks.reload[DROVER_ROLE_SUPERVISOR];
    if (hook)
        hook(server, next->payload, next->payload_size);
    drover__children_poke(server);
    drover__listeners_set_backlog(server);
    if (after != before)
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
    drover_config_free(next);
    return error ? -ECANCELED : drover__fail(server, 0, "settings reloaded");
}
