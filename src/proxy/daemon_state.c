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

bool daemon_start_engine(struct daemon *daemon, struct engine_setup setup)
{
    setup.process.config = daemon->config;
    setup.process.shared = daemon->shared;
    setup.process.host.context = daemon;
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

void daemon_follow_phase(drover_server *server)
{
    enum drover_phase phase = drover_server_phase(server);
    bool expired = phase == DROVER_PHASE_EXPIRED;
    bool ends = expired || drover_server_stop_is_prompt(server);
    if (phase == DROVER_PHASE_DRAINING || expired)
        engine_drain(daemon_of(server)->engine, ends ? DEPARTURE_END : DEPARTURE_NONE, expired);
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
