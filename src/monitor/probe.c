#include "monitor/probe.h"

#include "base/clock.h"
#include "config/passwd.h"

#include <stdio.h>
#include <stdlib.h>

struct probe {
    struct stream stream;
    struct process *process;
    struct config *config; /* which has the node */
    const struct node *node;
    struct event *timer; /* starts the probe, and then limits it */
    int64_t due_at;      /* or 0 */
    struct dial *dial;
    probe_done *done;
    void *context;
    bool spares_backends;
};

static void hang_up(struct probe *probe)
{
    event_del(probe->timer);
    dial_abandon(&probe->dial);
    dial_hang_up(&probe->stream);
}

static void finish(struct probe *probe, struct probe_result result, const char *reason)
{
    if (result.outcome == PROBE_FAILED || result.outcome == PROBE_REFUSED)
        result.found = (struct inspection){ .position = -1 };
    (void)snprintf(result.reason, sizeof result.reason, "%s", reason);
    hang_up(probe);
    probe->done(&result, probe->context);
}

static void on_dialed(void *context, const struct dial_result *dialed)
{
    struct probe *probe = context;
    struct probe_result result = { .outcome = PROBE_REFUSED, .contact = dialed->contact };
    probe->dial = NULL;
    if (dialed->outcome == DIAL_READY) {
        result.found = *dialed->inspection;
        if (result.found.server.role != NODE_ROLE_UNKNOWN)
            result.outcome =
                result.found.server.role == NODE_ROLE_PRIMARY ? PROBE_PRIMARY : PROBE_STANDBY;
        finish(probe, result, dialed->inspection->error);
        return;
    }
    if (dialed->outcome == DIAL_UNAVAILABLE && !dial_found_server_full(dialed))
        result.outcome = PROBE_FAILED;
    result.is_starting = strcmp(error_field(dialed->error, 'C'), "57P03") == 0;
    finish(probe, result, error_field(dialed->error, 'M'));
}

/* As pgpool-II has two sets of settings for this, either will do. */
void probe_choose_login(const struct config *config, const struct node *node,
                        struct dial_request *request, struct secret *plain)
{
    const struct settings *settings = config->settings;
    bool by_health_check = !*settings->sr_check_user && *node->health_check_user;
    const char *user = by_health_check ? node->health_check_user : settings->sr_check_user;
    const char *database =
        by_health_check ? node->health_check_database : settings->sr_check_database;
    /* The operator has given a login that works there, and may have thought of no other. */
    const struct route_entry *forced = *user ? NULL : node->cluster->forced;
    if (forced) {
        request->user = forced->user;
        request->database = strcmp(forced->name, ANY_DATABASE) == 0 && !*forced->dbname
                                ? database
                                : route_entry_dbname(forced, forced->name);
        request->credentials.secret = config_forced_secret(config, forced);
        return;
    }
    if (!*user)
        user = *settings->auth_user ? settings->auth_user : "postgres";
    plain->text =
        (char *)(by_health_check ? node->health_check_password : settings->sr_check_password);
    request->user = user;
    request->database = *database ? database : "postgres";
    request->credentials.secret = *plain->text ? plain : passwd_find(config->passwords, user);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    static const char parameters[] = "application_name\0droverd probe";
    (void)fd, (void)what;
    struct probe *probe = context;
    if (probe->dial) {
        finish(probe, (struct probe_result){ .outcome = PROBE_FAILED, .contact = DIAL_UNANSWERED },
               "no answer within health_check_timeout");
        return;
    }
    struct secret plain = { .kind = SECRET_PLAIN };
    struct dial_request request = { .node = probe->node,
                                    .parameters = span_of(parameters, sizeof parameters),
                                    .eviction =
                                        probe->spares_backends ? EVICT_NOTHING : EVICT_UNNEEDED,
                                    .inspects = true,
                                    .is_quiet = true };
    probe_choose_login(probe->config, probe->node, &request, &plain);
    probe->due_at = 0;
    probe->dial = dial_start(probe->process, &probe->stream, &request, on_dialed, probe);
    if (!probe->dial)
        finish(probe, (struct probe_result){ .outcome = PROBE_REFUSED }, "out of memory");
    else if (probe->node->health_check_timeout)
        loop_set_timer(&probe->process->loop, &probe->timer, probe->node->health_check_timeout,
                       on_timer, probe);
}

struct probe *probe_new(struct process *process, const struct node *node, probe_done *done,
                        void *context)
{
    struct probe *probe = malloc(sizeof *probe);
    struct event *timer = probe ? evtimer_new(process->loop.base, on_timer, probe) : NULL;
    if (!timer) {
        free(probe);
        return NULL;
    }
    *probe = (struct probe){ .process = process,
                             .config = config_ref(process->config),
                             .node = node,
                             .timer = timer,
                             .done = done,
                             .context = context };
    stream_init(&probe->stream, &process->loop, NULL);
    return probe;
}

void probe_spare_backends(struct probe *probe)
{
    probe->spares_backends = true;
}

void probe_schedule(struct probe *probe, int64_t delay)
{
    int64_t due_at = clock_now_us() + delay;
    if (probe->dial || (probe->due_at && probe->due_at <= due_at))
        return;
    probe->due_at = due_at;
    loop_set_timer(&probe->process->loop, &probe->timer, delay, on_timer, probe);
}

void probe_free(struct probe *probe)
{
    if (!probe)
        return;
    hang_up(probe);
    event_free(probe->timer);
    config_unref(probe->config);
    loop_bury(&probe->process->loop, probe);
}
