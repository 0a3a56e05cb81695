#include "proxy/daemon_state.h"

#include "console/responder.h"

void daemon_switch_config(struct daemon *daemon, struct config *config)
{
    config_unref(daemon->config);
    daemon->config = config;
    log_configure(&config->settings->log);
}

bool daemon_take_reload(struct daemon *daemon, const void *payload, size_t size)
{
    struct config *config = config_rebuild(span_of(payload, size), daemon->config);
    if (config)
        daemon_switch_config(daemon, config);
    return config != NULL;
}

static bool pass_on(void *daemon, int fd, struct span note)
{
    return drover_server_pass_on(((struct daemon *)daemon)->server, fd, note.data, note.size) == 0;
}

bool daemon_start_engine(struct daemon *daemon, struct engine_setup setup)
{
    setup.process.config = daemon->config;
    setup.process.shared = daemon->shared;
    setup.process.host.context = daemon;
    setup.process.host.pass_on = pass_on;
    setup.responder = &admin_responder;
    setup.responder_context = &daemon->admin;
    daemon->engine = engine_new(&setup);
    if (daemon->engine && setup.process.role != PROCESS_LOBBY)
        daemon->engine->relay.hooks = daemon->hooks;
    if (daemon->engine)
        daemon->admin =
            (struct admin){ daemon->server, &daemon->engine->process, daemon->shared_settings };
    return daemon->engine != NULL;
}

void daemon_hold_while_busy(void *daemon, bool busy)
{
    (busy ? drover_server_hold : drover_server_release)(((struct daemon *)daemon)->server);
}

static enum departure_plan choose_plan(const drover_server *server, bool expired)
{
    enum drover_drain_reason reason = drover_server_drain_reason(server);
    if (reason == DROVER_DRAIN_UPGRADE || reason == DROVER_DRAIN_RECYCLE)
        return DEPARTURE_MOVE;
    return expired || drover_server_stop_is_prompt(server) ? DEPARTURE_END : DEPARTURE_NONE;
}

void daemon_follow_phase(drover_server *server)
{
    struct engine *engine = daemon_of(server)->engine;
    enum drover_phase phase = drover_server_phase(server);
    bool expired = phase == DROVER_PHASE_EXPIRED;
    if (phase != DROVER_PHASE_DRAINING && !expired)
        return;
    engine_drain(engine, choose_plan(server, expired), expired);
}

void daemon_reload_engine(drover_server *server, const void *payload, size_t size)
{
    struct daemon *daemon = daemon_of(server);
    if (daemon_take_reload(daemon, payload, size) && daemon->engine)
        engine_reload(daemon->engine, daemon->config);
}

void daemon_free_engine(drover_server *server)
{
    struct daemon *daemon = daemon_of(server);
    if (daemon->engine)
        engine_free(daemon->engine);
    daemon->engine = NULL;
}
