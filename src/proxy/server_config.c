#include "proxy/server_config.h"

#include "admin/http.h"
#include "base/clock.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

/* A burst of clients must not overflow the kernel's queue while there are few children. */
enum { LEAST_BACKLOG = 4096 };

/* Rounds up, since 0 means "never". */
static int64_t milliseconds(int64_t us)
{
    return (us + US_PER_MS - 1) / US_PER_MS;
}

static void set_listeners(drover_config *out, const struct settings *settings)
{
    const struct string_list *addresses = &settings->listen_addresses;
    if (string_list_has(addresses, "*"))
        drover_config_listen(out, "*", settings->port);
    else
        for (size_t i = 0; i < addresses->count; i++)
            drover_config_listen(out, addresses->items[i], settings->port);
    for (size_t i = 0; i < settings->unix_socket_directories.count; i++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%s/.s.PGSQL.%d",
                       settings->unix_socket_directories.items[i], settings->port);
        drover_config_listen_unix(out, path);
    }
    if (settings->http_port != 0)
        drover_config_bind(out, HTTP_SOCKETS, settings->http_listen_address, settings->http_port);
    int backlog = settings->listen_backlog_multiplier * settings->num_init_children;
    drover_config_set(out, DROVER_LISTEN_BACKLOG, MIN(MAX(backlog, LEAST_BACKLOG), UINT16_MAX));
    drover_config_set(out, DROVER_REUSE_PORT, settings->so_reuseport);
    drover_config_set(out, DROVER_UNIX_SOCKET_MODE, settings->unix_socket_permissions);
    drover_config_set_text(out, DROVER_UNIX_SOCKET_GROUP, settings->unix_socket_group);
}

static void set_session_children(drover_config *out, const struct settings *settings)
{
    static const enum drover_serialize serialize[] = {
        [SERIALIZE_AUTO] = DROVER_SERIALIZE_AUTO,
        [SERIALIZE_ON] = DROVER_SERIALIZE_ON,
        [SERIALIZE_OFF] = DROVER_SERIALIZE_OFF,
    };
    static const enum drover_lock locks[] = {
        [ACCEPT_LOCK_POSIX] = DROVER_LOCK_POSIX,
        [ACCEPT_LOCK_SYSV] = DROVER_LOCK_SYSV,
        [ACCEPT_LOCK_EPOLL] = DROVER_LOCK_EPOLL,
    };
    /* Reserved children would never serve, so they are not started; the lobby refuses instead. */
    int children = settings->num_init_children - settings->reserved_connections;
    drover_config_set(out, DROVER_NUM_INIT_CHILDREN, children);
    drover_config_set(out, DROVER_MAX_WAITING_CLIENTS,
                      settings->reserved_connections > 0 ? 0 : settings->max_waiting_clients);
    drover_config_set(out, DROVER_WAIT_TIMEOUT, milliseconds(settings->pool_wait_timeout));
    drover_config_set(out, DROVER_SERIALIZE_ACCEPT, serialize[settings->serialize_accept]);
    drover_config_set(out, DROVER_SERIALIZE_ACCEPT_THRESHOLD, settings->serialize_accept_threshold);
    drover_config_set(out, DROVER_ACCEPT_LOCK, locks[settings->accept_lock]);
    drover_config_set(out, DROVER_CHILD_MAX_CONNECTIONS, settings->child_max_connections);
    drover_config_set(out, DROVER_CHILD_LIFE_TIME, milliseconds(settings->child_life_time));
    drover_config_set(out, DROVER_NONBLOCKING_CLIENTS, 1);
    if (settings->process_management_mode == PROCESSES_DYNAMIC) {
        drover_config_set(out, DROVER_PROCESS_MANAGEMENT_MODE, DROVER_MANAGE_DYNAMIC);
        drover_config_set(out, DROVER_MIN_SPARE_CHILDREN,
                          MIN(settings->min_spare_children, children));
        drover_config_set(out, DROVER_MAX_SPARE_CHILDREN,
                          MIN(settings->max_spare_children, children));
    }
}

/* child_life_time is left out: recycling an idle worker would only close its warm backends. */
static void set_workers(drover_config *out, const struct settings *settings)
{
    drover_config_set(out, DROVER_EVENTED, 1);
    drover_config_set(out, DROVER_NUM_INIT_CHILDREN, settings->num_workers);
    drover_config_set(out, DROVER_CHILD_MAX_CONNECTIONS, settings->child_max_connections);
}

int server_config_fill(drover_config *out, const struct config *config, bool detaches)
{
    const struct settings *settings = config->settings;
    set_listeners(out, settings);
    if (server_config_role(settings) == PROCESS_CHILD)
        set_session_children(out, settings);
    else
        set_workers(out, settings);
    drover_config_set(out, DROVER_SHUTDOWN_TIMEOUT, milliseconds(settings->shutdown_timeout));
    drover_config_set(out, DROVER_PATIENT_UPGRADE, 1);
    drover_config_set(out, DROVER_DETACH, detaches);
    drover_config_set_text(out, DROVER_PID_FILE, settings->pid_file_name);
    drover_config_set_text(out, DROVER_RUN_AS_USER, settings->run_as_user);

    struct buffer snapshot = { 0 };
    config_snapshot(config, &snapshot);
    bool failed = snapshot.failed;
    if (!failed)
        drover_config_set_payload(out, buffer_text(&snapshot), buffer_size(&snapshot));
    buffer_free(&snapshot);
    return failed ? -ENOMEM : 0;
}

void server_log(drover_server *server, enum drover_log_level level, const char *line)
{
    static const enum log_level levels[] = {
        [DROVER_LOG_DEBUG] = LEVEL_DEBUG,
        [DROVER_LOG_INFO] = LEVEL_LOG,
        [DROVER_LOG_WARNING] = LEVEL_WARNING,
        [DROVER_LOG_ERROR] = LEVEL_ERROR,
    };
    (void)server;
    log_message(levels[level], "%s", line);
}
