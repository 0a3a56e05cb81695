#include "admin/status_socket.h"

#include "admin/node_probes.h"
#include "admin/report.h"
#include "base/clock.h"
#include "wire/crypto.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { MAX_CALLERS = 16, NAME_BYTES = 16 };
#define RETRY_US (20 * US_PER_MS)
#define STATUS_TIMEOUT_US (20 * US_PER_S)
/* While a daemon starts or is upgraded, its pid file is there a moment before this socket. */
#define HANDOVER_US US_PER_S

struct status_server {
    const struct admin *admin;
    struct node_probes *probes;
    struct evconnlistener *listener;
    struct event *timer; /* to try for the name again, or to see whether a stop is through */
    bool holding;
    struct bufferevent *callers[MAX_CALLERS];
};

static void describe_daemon(const struct settings *settings, struct buffer *out)
{
    char path[PATH_MAX], directory[PATH_MAX];
    if (*settings->pid_file_name) {
        (void)snprintf(path, sizeof path, "%s", settings->pid_file_name);
        const char *real = realpath(dirname(path), directory);
        buffer_printf(out, "%s%s", real ? real : path, strrchr(settings->pid_file_name, '/'));
        return;
    }
    const struct string_list *places = settings->listen_addresses.count
                                           ? &settings->listen_addresses
                                           : &settings->unix_socket_directories;
    buffer_printf(out, "%d %s", settings->port, places->count ? places->items[0] : "");
}

/* 0 if memory ran out. */
static socklen_t address_of(const struct settings *settings, struct sockaddr_un *address)
{
    struct buffer description = { 0 };
    uint8_t digest[SHA256_SIZE];
    describe_daemon(settings, &description);
    bool named =
        !description.failed && crypto_init() && crypto_sha256(buffer_span(&description), digest);
    buffer_free(&description);
    if (!named)
        return 0;
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    char *end = stpcpy(address->sun_path + 1, "droverd/status/");
    for (size_t i = 0; i < NAME_BYTES; i++)
        end += snprintf(end, sizeof "ff", "%02x", digest[i]);
    return (socklen_t)(end - (char *)address);
}

static uid_t user_at(int fd)
{
    struct ucred peer = { .uid = (uid_t)-1 };
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer });
    return peer.uid;
}

/* The daemon's end */

static void dismiss(struct bufferevent *caller, void *place)
{
    *(struct bufferevent **)place = NULL;
    bufferevent_free(caller);
}

static void on_caller_failed(struct bufferevent *caller, short what, void *place)
{
    (void)what;
    dismiss(caller, place);
}

static void answer(void *context, void *subject)
{
    struct status_server *status = context;
    struct bufferevent **place = subject;
    struct snapshot *snapshot = snapshot_take(status->admin);
    struct buffer text = { 0 };
    struct timeval timeout = timeval_from_us(STATUS_TIMEOUT_US);
    bufferevent_setcb(*place, NULL, dismiss, on_caller_failed, place);
    bufferevent_set_timeouts(*place, NULL, &timeout);
    if (!snapshot || !report_status(snapshot, SIZE_MAX, &text) ||
        bufferevent_write(*place, buffer_span(&text).data, buffer_size(&text)) != 0)
        dismiss(*place, place);
    buffer_free(&text);
    snapshot_free(snapshot);
}

static void on_caller(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *address,
                      int size, void *context)
{
    (void)address, (void)size;
    struct status_server *status = context;
    struct bufferevent **place = status->callers, **end = place + MAX_CALLERS;
    while (place < end && *place)
        place++;
    uid_t user = user_at(fd);
    if (place < end && (user == 0 || user == geteuid()) &&
        (*place =
             bufferevent_socket_new(evconnlistener_get_base(listener), fd, BEV_OPT_CLOSE_ON_FREE)))
        node_probes_await(status->probes, PROBE_WISH_OF_VIEWS, answer, status, place);
    else
        close(fd);
}

/* Safe to call at any time. The daemon before an upgrade may still have the name. */
static void review(struct status_server *status)
{
    drover_server *server = status->admin->server;
    bool running = drover_server_phase(server) == DROVER_PHASE_RUNNING;
    bool lingers = admin_awaits_clients(status->admin);
    if (running && !status->listener) {
        struct sockaddr_un address;
        socklen_t size = address_of(status->admin->process->settings, &address);
        if (size)
            status->listener = evconnlistener_new_bind(
                drover_server_base(server), on_caller, status,
                LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, -1, (void *)&address, (int)size);
    } else if (!running && !lingers && status->listener) {
        evconnlistener_free(status->listener);
        status->listener = NULL;
    }
    struct timeval retry = timeval_from_us(RETRY_US);
    if (lingers || (running && !status->listener))
        evtimer_add(status->timer, &retry);
    if (status->holding != lingers)
        (lingers ? drover_server_hold : drover_server_release)(server);
    status->holding = lingers;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    review(context);
}

void status_server_follow_phase(struct status_server *status)
{
    review(status);
}

struct status_server *status_server_new(const struct admin *admin)
{
    struct status_server *status = calloc(1, sizeof *status);
    if (!status)
        return NULL;
    status->admin = admin;
    status->timer = evtimer_new(drover_server_base(admin->server), on_timer, status);
    status->probes = node_probes_new(admin->process);
    if (!status->timer || !status->probes) {
        status_server_free(status);
        return NULL;
    }
    review(status);
    return status;
}

void status_server_free(struct status_server *status)
{
    if (!status)
        return;
    node_probes_free(status->probes);
    for (size_t i = 0; i < MAX_CALLERS; i++)
        if (status->callers[i])
            bufferevent_free(status->callers[i]);
    if (status->listener)
        evconnlistener_free(status->listener);
    loop_drop_event(&status->timer);
    free(status);
}

/* The caller's end */

/* Anybody may take a free name. A pid file tells root whose daemon this should be. */
static bool is_our_daemon(const struct settings *settings, uid_t user)
{
    struct stat file;
    if (user == geteuid())
        return true;
    if (geteuid() != 0)
        return false;
    return !*settings->pid_file_name ||
           (stat(settings->pid_file_name, &file) == 0 && (file.st_uid == user || file.st_uid == 0));
}

static int read_all(int fd, struct buffer *out)
{
    uint8_t part[16 * 1024];
    for (ssize_t size; (size = read(fd, part, sizeof part)) != 0;) {
        if (size < 0)
            return errno == EAGAIN ? ETIMEDOUT : errno;
        buffer_append(out, part, (size_t)size);
        if (out->failed)
            return ENOMEM;
    }
    return buffer_size(out) ? 0 : ECONNRESET;
}

static int fetch_once(const struct settings *settings, struct buffer *out)
{
    struct sockaddr_un address;
    struct timeval timeout = timeval_from_us(STATUS_TIMEOUT_US);
    socklen_t size = address_of(settings, &address);
    int fd = size ? socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1;
    if (fd < 0)
        return size ? errno : ENOMEM;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    int error;
    if (connect(fd, (struct sockaddr *)&address, size) != 0)
        error = errno == ECONNREFUSED ? ESRCH : errno;
    else
        error = is_our_daemon(settings, user_at(fd)) ? read_all(fd, out) : EACCES;
    close(fd);
    return error;
}

int status_fetch(const struct settings *settings, struct buffer *out)
{
    int64_t deadline = clock_now_us() + HANDOVER_US;
    struct timespec pause = timespec_from_us(RETRY_US);
    for (;; nanosleep(&pause, NULL)) {
        buffer_free(out);
        int error = fetch_once(settings, out);
        bool may_come = !*settings->pid_file_name || access(settings->pid_file_name, F_OK) == 0;
        if ((error != ESRCH && error != ECONNRESET) || !may_come || clock_now_us() > deadline)
            return error;
    }
}
