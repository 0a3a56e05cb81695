/* server.c - a server's hooks, plain questions about it, and its log, which buffers nothing. */
#include "prefork/server.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/span.h"

#define COMPLAINT_INTERVAL_US (30 * US_PER_S)

void drover_server_reserve_area(drover_server *server, size_t size, uint32_t version)
{
    server->area_size = size;
    server->area_version = version;
}

int drover_server_add_helper(drover_server *server, const char *name)
{
    size_t length = strlen(name);
    if (length == 0 || length >= SHORT_NAME_SIZE)
        return -EINVAL;
    for (size_t i = 0; i < server->helper_count; i++) {
        if (strcmp(server->helpers[i], name) == 0)
            return -EEXIST;
    }
    if (server->helper_count == MAX_HELPERS)
        return -ENOSPC;
    memcpy(server->helpers[server->helper_count++], name, length + 1);
    return 0;
}

int drover_server_set_signal(drover_server *server, int signal_number,
                             enum drover_signal_action action)
{
    const int reserved[] = { SIGKILL,          SIGSTOP, SIGCHLD, SIGPIPE, SIGABRT,
                             SIGBUS,           SIGFPE,  SIGILL,  SIGSEGV, SPARE_DRAIN_SIGNAL,
                             SPARE_STOP_SIGNAL };
    sigset_t allowed;
    sigfillset(&allowed); /* without those that libc keeps for itself */
    for (size_t i = 0; i < ARRAY_LENGTH(reserved); i++)
        sigdelset(&allowed, reserved[i]);
    if (sigismember(&allowed, signal_number) != 1 || (unsigned)action > DROVER_SIGNAL_STOP_DRAIN ||
        (signal_number == SIGUSR1 && action == DROVER_SIGNAL_NONE))
        return -EINVAL;
    if (server->supervisor)
        return -EBUSY;
    server->signal_actions[signal_number] = (uint8_t)action;
    return 0;
}

void drover_server_on_log(drover_server *server, drover_log_hook *hook)
{
    server->hooks.log = hook;
}

void drover_server_on_start(drover_server *server, enum drover_role role, drover_start_hook *hook)
{
    if ((unsigned)role < ROLE_COUNT)
        server->hooks.start[role] = hook;
}

void drover_server_on_exit(drover_server *server, enum drover_role role, drover_hook *hook)
{
    if ((unsigned)role < ROLE_COUNT)
        server->hooks.exit[role] = hook;
}

void drover_server_on_connection(drover_server *server, drover_client_hook *hook)
{
    server->hooks.connection = hook;
}

void drover_server_on_idle(drover_server *server, drover_hook *hook)
{
    server->hooks.idle = hook;
}

void drover_server_on_configure(drover_server *server, drover_configure_hook *hook)
{
    server->hooks.configure = hook;
}

void drover_server_on_reload(drover_server *server, enum drover_role role, drover_reload_hook *hook)
{
    if ((unsigned)role < ROLE_COUNT)
        server->hooks.reload[role] = hook;
}

void drover_server_on_reload_refused(drover_server *server, drover_reload_refused_hook *hook)
{
    server->hooks.reload_refused = hook;
}

void drover_server_on_phase(drover_server *server, enum drover_role role, drover_hook *hook)
{
    if ((unsigned)role < ROLE_COUNT)
        server->hooks.phase[role] = hook;
}

void drover_server_on_reaped(drover_server *server, drover_reaped_hook *hook)
{
    server->hooks.reaped = hook;
}

void drover_server_on_area_change(drover_server *server, drover_save_hook *save,
                                  drover_restore_hook *restore)
{
    server->hooks.save = save;
    server->hooks.restore = restore;
}

void drover_server_on_signal(drover_server *server, drover_signal_hook *hook)
{
    server->hooks.signal = hook;
}

void drover_server_on_reopen_logs(drover_server *server, drover_hook *hook)
{
    server->hooks.reopen_logs = hook;
}

void drover_server_on_arrival(drover_server *server, drover_client_hook *hook)
{
    server->hooks.arrival = hook;
}

void drover_server_on_refusal(drover_server *server, drover_refusal_hook *hook)
{
    server->hooks.refusal = hook;
}

void drover_server_on_dequeue(drover_server *server, drover_dequeue_hook *hook)
{
    server->hooks.dequeue = hook;
}

const char *drover_server_error(const drover_server *server)
{
    return server->error;
}

int drover_version(void)
{
    return DROVER_VERSION_NUMBER;
}

int drover_server_reaped_status(const drover_server *server)
{
    return server->reaped_status;
}

void *drover_server_data(const drover_server *server)
{
    return server->data;
}

enum drover_role drover_server_role(const drover_server *server)
{
    return server->role;
}

pid_t drover_server_supervisor(const drover_server *server)
{
    return server->supervisor;
}

uint32_t drover_server_generation(const drover_server *server)
{
    return server->generation;
}

void *drover_server_area(const drover_server *server)
{
    return server->area;
}

const char *drover_server_helper_name(const drover_server *server)
{
    return server->helper_name;
}

struct event_base *drover_server_base(const drover_server *server)
{
    return server->base;
}

int drover_server_port(const drover_server *server)
{
    return server->port;
}

int drover_server_socket(const drover_server *server, const char *name, size_t index)
{
    if (!name)
        return index < server->listeners.count ? server->listeners.at[index].fd : -ENOENT;
    for (size_t i = 0; i < server->sockets.count; i++) {
        if (strcmp(server->sockets.at[i].name, name) == 0 && index-- == 0)
            return server->sockets.at[i].fd;
    }
    return -ENOENT;
}

void drover__log(drover_server *server, enum drover_log_level level, const char *format, ...)
{
    if (!server->hooks.log)
        return;
    char line[2 * MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *c = line; *c; c++) {
        if ((unsigned char)*c < ' ')
            *c = ' ';
    }
    server->hooks.log(server, level, line);
}

void drover_log_to_stderr(drover_server *server, enum drover_log_level level, const char *line)
{
    (void)server;
    if (level == DROVER_LOG_DEBUG)
        return;
    const char *label = level == DROVER_LOG_INFO      ? ""
                        : level == DROVER_LOG_WARNING ? "warning: "
                                                      : "error: ";
    char text[PIPE_BUF]; /* a pipe never interleaves writes of this size */
    int size = snprintf(text, sizeof text, "[%d] %s%.4000s\n", getpid(), label, line);
    while (write(STDERR_FILENO, text, (size_t)size) < 0 && errno == EINTR)
        continue;
}

bool drover__may_complain(_Atomic int64_t *logged_us)
{
    int64_t now = clock_now_us(), last = *logged_us;
    return (last == 0 || now - last >= COMPLAINT_INTERVAL_US) &&
           atomic_compare_exchange_strong(logged_us, &last, now);
}

/* Through a copy, since the arguments may include the previous error. */
__attribute__((format(printf, 3, 0))) static void record(drover_server *server, int cause,
                                                         const char *format, va_list arguments)
{
    char text[MESSAGE_SIZE];
    (void)vsnprintf(text, sizeof text, format, arguments);
    size_t length = strlen(text);
    if (cause)
        (void)snprintf(text + length, sizeof text - length, ": %s", strerror(cause));
    memcpy(server->error, text, sizeof text);
}

int drover__fail(drover_server *server, int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(server, 0, format, arguments);
    va_end(arguments);
    return error;
}

int drover__fail_errno(drover_server *server, const char *format, ...)
{
    int cause = errno;
    va_list arguments;
    va_start(arguments, format);
    record(server, cause, format, arguments);
    va_end(arguments);
    return -cause;
}

int drover_server_fail(drover_server *server, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(server, 0, format, arguments);
    va_end(arguments);
    return -ECANCELED;
}
