/*
 * config.c - a server's settings: defaults, ranges, and which of them a reload cannot change.
 * It binds and resolves nothing, so a config can be built beside the one in force.
 */
#include "prefork/config.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

/* A century: microseconds added to the clock cannot overflow. */
#define MAX_TIME (INT64_C(36500) * 86400 * 1000)

static const struct setting_range {
    const char *name;
    int64_t initial, min, max;
    bool fixed;
} rules[SETTING_COUNT] = {
    [DROVER_NUM_INIT_CHILDREN] = { "num_init_children", 32, 1, MAX_CHILDREN, false },
    [DROVER_SERIALIZE_ACCEPT] = { "serialize_accept", 0, 0, DROVER_SERIALIZE_OFF, false },
    [DROVER_SERIALIZE_ACCEPT_THRESHOLD] = { "serialize_accept_threshold", 32, 0, INT32_MAX, false },
    [DROVER_ACCEPT_LOCK] = { "accept_lock", 0, 0, DROVER_LOCK_EPOLL, false },
    [DROVER_CHILD_MAX_CONNECTIONS] = { "child_max_connections", 0, 0, INT64_MAX, false },
    [DROVER_CHILD_LIFE_TIME] = { "child_life_time", 0, 0, MAX_TIME, false },
    [DROVER_PROCESS_MANAGEMENT_MODE] = { "process_management_mode", 0, 0, 1, false },
    [DROVER_MIN_SPARE_CHILDREN] = { "min_spare_children", 5, 1, INT32_MAX, false },
    [DROVER_MAX_SPARE_CHILDREN] = { "max_spare_children", 10, 1, INT32_MAX, false },
    [DROVER_IDLE_INTERVAL] = { "idle_interval", 1000, 0, MAX_TIME, false },
    [DROVER_SHUTDOWN_TIMEOUT] = { "shutdown_timeout", 60000, 0, MAX_TIME, false },
    [DROVER_SHUTDOWN_GRACE] = { "shutdown_grace", 2000, 0, MAX_TIME, false },
    [DROVER_WAIT_TIMEOUT] = { "wait_timeout", 30000, 0, MAX_TIME, false },
    [DROVER_MAX_WAITING_CLIENTS] = { "max_waiting_clients", 1000, 0, INT32_MAX, false },
    [DROVER_MAX_ARRIVALS] = { "max_arrivals", 256, 1, INT32_MAX, false },
    [DROVER_LISTEN_BACKLOG] = { "listen_backlog", 4096, 1, INT32_MAX, false },
    [DROVER_NONBLOCKING_CLIENTS] = { "nonblocking_clients", 0, 0, 1, false },
    [DROVER_EVENTED] = { "evented", 0, 0, 1, true },
    [DROVER_DETACH] = { "detach", 0, 0, 1, false },
    [DROVER_UNIX_SOCKET_MODE] = { "unix_socket_mode", 0777, 0, 0777, true },
    [DROVER_CLIENT_TIMEOUT] = { "client_timeout", 0, 0, MAX_TIME, false },
    [DROVER_CHILD_MAX_MEMORY] = { "child_max_memory", 0, 0, INT64_MAX, false },
    [DROVER_CHILD_RECYCLE_JITTER] = { "child_recycle_jitter", 0, 0, 100, false },
    [DROVER_PATIENT_UPGRADE] = { "patient_upgrade", 0, 0, 1, false },
    [DROVER_REUSE_PORT] = { "reuse_port", 0, 0, 1, true },
};

static const char *const text_names[TEXT_SETTING_COUNT] = {
    [DROVER_PID_FILE] = "pid_file",
    [DROVER_RUN_AS_USER] = "run_as_user",
    [DROVER_UNIX_SOCKET_GROUP] = "unix_socket_group",
};

__attribute__((format(printf, 3, 4))) static int reject(drover_config *config, int error,
                                                        const char *format, ...)
{
    if (config->error)
        return error;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(config->error_text, sizeof config->error_text, format, arguments);
    va_end(arguments);
    return config->error = error;
}

static int out_of_memory(drover_config *config)
{
    return reject(config, -ENOMEM, "out of memory for the settings");
}

drover_config *drover_config_new(void)
{
    drover_config *config = calloc(1, sizeof *config);
    for (size_t i = 0; config && i < SETTING_COUNT; i++)
        config->settings.value[i] = rules[i].initial;
    return config;
}

void drover_config_free(drover_config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < TEXT_SETTING_COUNT; i++)
        free(config->text[i]);
    for (size_t i = 0; i < config->endpoint_count; i++)
        free(config->endpoints[i].place);
    free(config->payload);
    free(config);
}

int drover_config_set(drover_config *config, enum drover_setting setting, int64_t value)
{
    if ((unsigned)setting >= SETTING_COUNT)
        return reject(config, -EINVAL, "there is no setting number %d", (int)setting);
    const struct setting_range *rule = &rules[setting];
    if (value < rule->min || value > rule->max)
        return reject(config, -EINVAL, "%s is %" PRId64 ", but must be %" PRId64 " to %" PRId64,
                      rule->name, value, rule->min, rule->max);
    config->settings.value[setting] = value;
    return 0;
}

int drover_config_set_text(drover_config *config, enum drover_text_setting setting,
                           const char *value)
{
    if ((unsigned)setting >= TEXT_SETTING_COUNT)
        return reject(config, -EINVAL, "there is no text setting number %d", (int)setting);
    char *copy = NULL;
    if (value && *value) {
        copy = strdup(value);
        if (!copy)
            return out_of_memory(config);
    }
    free(config->text[setting]);
    config->text[setting] = copy;
    return 0;
}

static int add_endpoint(drover_config *config, enum endpoint_kind kind, const char *place,
                        int number)
{
    if (config->endpoint_count == DROVER_MAX_LISTENERS)
        return reject(config, -EINVAL, "more than %d listeners", DROVER_MAX_LISTENERS);
    struct listen_request endpoint = { .kind = kind, .number = number, .place = strdup(place) };
    if (!endpoint.place)
        return out_of_memory(config);
    config->endpoints[config->endpoint_count++] = endpoint;
    return 0;
}

int drover_config_listen(drover_config *config, const char *host, int port)
{
    if (port < 0 || port > UINT16_MAX)
        return reject(config, -EINVAL, "port is %d, but must be 0 to 65535", port);
    if (!*host)
        return reject(config, -EINVAL, "the host to listen on is empty");
    return add_endpoint(config, ENDPOINT_TCP, host, port);
}

/* Names pass to an upgraded binary, as they come from systemd, with colons between them. */
static int check_name(drover_config *config, const char *name)
{
    if (!*name || strlen(name) >= SHORT_NAME_SIZE || strchr(name, ':'))
        return reject(config, -EINVAL, "a socket's name must have 1 to %d bytes, and no colon",
                      SHORT_NAME_SIZE - 1);
    return 0;
}

int drover_config_name_listener(drover_config *config, const char *name)
{
    size_t count = config->endpoint_count;
    if (count == 0 || config->endpoints[count - 1].for_helpers)
        return reject(config, -EINVAL, "there is no listener to name \"%s\"", name);
    int error = check_name(config, name);
    if (!error)
        (void)snprintf(config->endpoints[count - 1].name, SHORT_NAME_SIZE, "%s", name);
    return error;
}

int drover_config_bind(drover_config *config, const char *name, const char *host, int port)
{
    int error = check_name(config, name);
    if (!error)
        error = drover_config_listen(config, host, port);
    if (!error)
        error = drover_config_name_listener(config, name);
    if (!error)
        config->endpoints[config->endpoint_count - 1].for_helpers = true;
    return error;
}

int drover_config_listen_unix(drover_config *config, const char *path)
{
    size_t longest = sizeof((struct sockaddr_un){ 0 }.sun_path) - 1;
    if (!*path || strlen(path) > longest)
        return reject(config, -EINVAL, "a Unix socket's path must have 1 to %zu bytes: \"%s\"",
                      longest, path);
    return add_endpoint(config, ENDPOINT_UNIX, path, 0);
}

static int socket_option(int fd, int option)
{
    int value = 0;
    socklen_t size = sizeof value;
    return getsockopt(fd, SOL_SOCKET, option, &value, &size) < 0 ? -1 : value;
}

bool drover__is_listening_stream(int fd)
{
    return socket_option(fd, SO_TYPE) == SOCK_STREAM && socket_option(fd, SO_ACCEPTCONN) == 1;
}

int drover_config_adopt(drover_config *config, int fd)
{
    if (!drover__is_listening_stream(fd))
        return reject(config, -EINVAL, "descriptor %d is not a listening stream socket", fd);
    return add_endpoint(config, ENDPOINT_ADOPTED, "", fd);
}

int drover_config_set_payload(drover_config *config, const void *payload, size_t size)
{
    if (size > MAX_PAYLOAD)
        return reject(config, -EINVAL, "the settings take %zu bytes; the limit is %zu", size,
                      MAX_PAYLOAD);
    void *copy = NULL;
    if (size) {
        copy = malloc(size);
        if (!copy)
            return out_of_memory(config);
        memcpy(copy, payload, size);
    }
    free(config->payload);
    config->payload = copy;
    config->payload_size = size;
    return 0;
}

int drover__config_check(const drover_config *config, char *message)
{
    const int64_t *value = config->settings.value;
    if (config->error) {
        (void)snprintf(message, MESSAGE_SIZE, "%s", config->error_text);
        return config->error;
    }
    if (value[DROVER_PROCESS_MANAGEMENT_MODE] == DROVER_MANAGE_DYNAMIC &&
        value[DROVER_MIN_SPARE_CHILDREN] > value[DROVER_MAX_SPARE_CHILDREN]) {
        (void)snprintf(message, MESSAGE_SIZE,
                       "min_spare_children (%" PRId64 ") is above max_spare_children (%" PRId64 ")",
                       value[DROVER_MIN_SPARE_CHILDREN], value[DROVER_MAX_SPARE_CHILDREN]);
        return -EINVAL;
    }
    return 0;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static const struct listen_request *next_endpoint(const drover_config *config, size_t *index,
                                                  bool for_helpers)
{
    while (*index < config->endpoint_count && config->endpoints[*index].for_helpers != for_helpers)
        ++*index;
    return *index < config->endpoint_count ? &config->endpoints[(*index)++] : NULL;
}

bool drover__config_same_endpoints(const drover_config *a, const drover_config *b, bool for_helpers)
{
    for (size_t i = 0, j = 0;;) {
        const struct listen_request *x = next_endpoint(a, &i, for_helpers);
        const struct listen_request *y = next_endpoint(b, &j, for_helpers);
        if (!x || !y)
            return x == y;
        if (x->kind != y->kind || x->number != y->number || !same_text(x->place, y->place) ||
            !same_text(x->name, y->name))
            return false;
    }
}

static bool adopts(const drover_config *config, int fd)
{
    for (size_t i = 0; i < config->endpoint_count; i++) {
        if (config->endpoints[i].kind == ENDPOINT_ADOPTED && config->endpoints[i].number == fd)
            return true;
    }
    return false;
}

void drover__config_keep_fixed(drover_config *next, const drover_config *first,
                               void (*report)(drover_server *server, const char *name),
                               drover_server *server)
{
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        if (rules[i].fixed && next->settings.value[i] != first->settings.value[i]) {
            next->settings.value[i] = first->settings.value[i];
            report(server, rules[i].name);
        }
    }
    for (size_t i = 0; i < TEXT_SETTING_COUNT; i++) {
        if (!same_text(next->text[i], first->text[i]))
            report(server, text_names[i]);
    }
    for (size_t i = 0; i < first->endpoint_count; i++) {
        if (first->endpoints[i].kind == ENDPOINT_ADOPTED &&
            !adopts(next, first->endpoints[i].number))
            report(server, "closing an adopted socket");
    }
}
