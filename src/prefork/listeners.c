/*
 * listeners.c - from the config's endpoints to listening sockets.
 * A socket that an old supervisor or systemd passed on is used in place of binding the same address
 * again, so no connection is refused in between.
 */
#include "prefork/listeners.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "prefork/server.h"

#define LISTENER_TEXT_SIZE 160

union listen_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
    struct sockaddr_storage storage;
};

static union listen_address address_of(int fd)
{
    union listen_address address = { .storage = { 0 } };
    socklen_t size = sizeof address;
    getsockname(fd, &address.any, &size);
    return address;
}

static socklen_t size_of(const union listen_address *address)
{
    sa_family_t family = address->any.sa_family;
    return family == AF_INET    ? sizeof address->v4
           : family == AF_INET6 ? sizeof address->v6
                                : sizeof address->local;
}

static bool is_abstract(const union listen_address *address)
{
    return address->any.sa_family == AF_UNIX && !address->local.sun_path[0];
}

/* Zeros at the end would be part of an abstract name. */
static socklen_t size_to_bind(const union listen_address *address)
{
    if (!is_abstract(address))
        return size_of(address);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       strlen(address->local.sun_path + 1));
}

static int port_of(const union listen_address *address)
{
    sa_family_t family = address->any.sa_family;
    return family == AF_INET    ? ntohs(address->v4.sin_port)
           : family == AF_INET6 ? ntohs(address->v6.sin6_port)
                                : 0;
}

static void set_port(union listen_address *address, int port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons((uint16_t)port);
    else if (address->any.sa_family == AF_INET6)
        address->v6.sin6_port = htons((uint16_t)port);
}

static void describe(const union listen_address *address, char *text)
{
    char host[80] = "?";
    if (address->any.sa_family == AF_UNIX) {
        (void)snprintf(text, LISTENER_TEXT_SIZE, "Unix socket \"%s%.107s\"",
                       is_abstract(address) ? "@" : "",
                       address->local.sun_path + is_abstract(address));
        return;
    }
    getnameinfo(&address->any, size_of(address), host, sizeof host, NULL, 0, NI_NUMERICHOST);
    (void)snprintf(text, LISTENER_TEXT_SIZE, "%s port %d", host, port_of(address));
}

void drover__listeners_log(drover_server *server, const struct listeners *listeners,
                           const char *what)
{
    for (size_t i = 0; i < listeners->count; i++) {
        char text[LISTENER_TEXT_SIZE];
        const char *name = listeners->at[i].name;
        union listen_address address = address_of(listeners->at[i].fd);
        describe(&address, text);
        drover__log(server, DROVER_LOG_INFO, "%s on %s%s%s", what, text, *name ? " for " : "",
                    name);
    }
}

uint32_t drover__listener_hash(const struct listener *listener)
{
    union listen_address address = address_of(listener->fd);
    /* An address means something only in its network, and a relative path in its directory. */
    const char *scope = "/proc/self/ns/net";
    if (address.any.sa_family == AF_UNIX && address.local.sun_path[0])
        scope = address.local.sun_path[0] == '/' ? "/" : ".";
    struct stat status = { 0 };
    stat(scope, &status);
    uint32_t hash = (uint32_t)(status.st_ino * 31 + status.st_dev);
    for (socklen_t i = 0; i < size_of(&address); i++)
        hash = hash * 65599 + ((const unsigned char *)&address)[i];
    return hash;
}

static bool is_bound_here(const struct listener *listener)
{
    return listener->origin == ORIGIN_BOUND || listener->origin == ORIGIN_BOUND_FOR_HELPERS;
}

/* Port 0 stands for any port that the kernel chose for the same use and name. */
static bool matches(const struct listener *listener, const union listen_address *wanted,
                    const struct listener *use)
{
    union listen_address address = address_of(listener->fd);
    if (port_of(wanted) == 0 && listener->any_port && listener->origin == use->origin &&
        strcmp(listener->name, use->name) == 0)
        set_port(&address, 0);
    return address.any.sa_family == wanted->any.sa_family &&
           memcmp(&address, wanted, size_of(wanted)) == 0;
}

static struct listener take_out(struct listeners *listeners, size_t index)
{
    struct listener taken = listeners->at[index];
    listeners->count--;
    memmove(&listeners->at[index], &listeners->at[index + 1],
            (listeners->count - index) * sizeof taken);
    return taken;
}

static void tune(int fd)
{
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    /* These two fail on a Unix socket, which needs neither. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
}

static int check_room(drover_server *server)
{
    if (server->listeners.count + server->sockets.count == DROVER_MAX_LISTENERS)
        return drover__fail(server, -EINVAL, "more than %d listeners", DROVER_MAX_LISTENERS);
    return 0;
}

static void add(drover_server *server, struct listener listener)
{
    struct listeners *list = listener.for_helpers ? &server->sockets : &server->listeners;
    assert(list->count < DROVER_MAX_LISTENERS);
    tune(listener.fd);
    list->at[list->count++] = listener;
}

void drover__listeners_inherit(drover_server *server, int fd, enum listener_origin origin,
                               const char **names)
{
    assert(server->inherited.count < DROVER_MAX_LISTENERS);
    struct listener *listener = &server->inherited.at[server->inherited.count++];
    *listener =
        (struct listener){ .fd = fd, .origin = origin, .inherited = true, .any_port = true };
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    if (!*names)
        return;
    size_t length = strcspn(*names, ":");
    memcpy(listener->name, *names, (size_t)min64((int64_t)length, SHORT_NAME_SIZE - 1));
    *names = (*names)[length] ? *names + length + 1 : NULL;
}

static bool is_stale_socket(const union listen_address *address)
{
    struct stat status;
    if (lstat(address->local.sun_path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool stale =
        probe >= 0 && connect(probe, &address->any, size_of(address)) < 0 && errno == ECONNREFUSED;
    close_fd(&probe);
    return stale;
}

static int bind_with_retries(int fd, const union listen_address *address)
{
    for (int attempt = 0;; attempt++) {
        if (address->any.sa_family == AF_UNIX && is_stale_socket(address))
            unlink(address->local.sun_path);
        if (bind(fd, &address->any, size_to_bind(address)) == 0)
            return 0;
        int error = -errno;
        if (error != -EADDRINUSE || !pause_before_retry(attempt))
            return error;
    }
}

static int restrict_socket_file(const drover_server *server, const char *path)
{
    gid_t group = server->socket_group != (gid_t)-1 ? server->socket_group : server->gid;
    /* As the owner, the server can still remove the file when it is no longer root. */
    if (chmod(path, (mode_t)setting(server, DROVER_UNIX_SOCKET_MODE)) < 0 ||
        lchown(path, server->uid, group) < 0)
        return -errno;
    return 0;
}

/* Returns the descriptor, or an error. */
static int open_socket(const drover_server *server, const union listen_address *address,
                       bool shares_port)
{
    sa_family_t family = address->any.sa_family;
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    tune(fd); /* before a client can connect, and inherit less */
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (shares_port && family != AF_UNIX)
        setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int));
    if (family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 1 }, sizeof(int));
    int error = bind_with_retries(fd, address);
    bool made_file = !error && family == AF_UNIX && !is_abstract(address);
    if (made_file) {
        outcome_report_file(server, address->local.sun_path);
        error = restrict_socket_file(server, address->local.sun_path);
    }
    if (!error && listen(fd, (int)setting(server, DROVER_LISTEN_BACKLOG)) < 0)
        error = -errno;
    if (!error)
        return fd;
    if (made_file)
        unlink(address->local.sun_path);
    close(fd);
    return error;
}

static struct listener listener_for(const struct listen_request *endpoint,
                                    enum listener_origin origin)
{
    struct listener listener = { .fd = -1, .origin = origin, .for_helpers = endpoint->for_helpers };
    memcpy(listener.name, endpoint->name, sizeof listener.name);
    return listener;
}

static bool overlaps_inherited(const drover_server *server, const union listen_address *wanted)
{
    for (size_t i = 0; port_of(wanted) != 0 && i < server->inherited.count; i++) {
        union listen_address address = address_of(server->inherited.at[i].fd);
        if (address.any.sa_family == wanted->any.sa_family && port_of(&address) == port_of(wanted))
            return true;
    }
    return false;
}

/* Returns the descriptor that listens there, or an error. */
static int listen_at(drover_server *server, const union listen_address *address,
                     const struct listen_request *endpoint)
{
    char text[LISTENER_TEXT_SIZE];
    describe(address, text);
    struct listener listener =
        listener_for(endpoint, endpoint->for_helpers ? ORIGIN_BOUND_FOR_HELPERS : ORIGIN_BOUND);
    listener.any_port = port_of(address) == 0 && address->any.sa_family != AF_UNIX;
    const struct listeners *open = listener.for_helpers ? &server->sockets : &server->listeners;
    for (size_t i = 0; !listener.any_port && i < open->count; i++) {
        if (!matches(&open->at[i], address, &listener))
            continue;
        if (strcmp(listener.name, open->at[i].name) == 0)
            return open->at[i].fd; /* asked for twice */
        return drover__fail(server, -EINVAL, "%s cannot have two names, \"%s\" and \"%s\"", text,
                            open->at[i].name, listener.name);
    }
    if (check_room(server) != 0)
        return -EINVAL;
    for (size_t i = 0; listener.fd < 0 && i < server->inherited.count; i++) {
        if (!matches(&server->inherited.at[i], address, &listener))
            continue;
        struct listener found = take_out(&server->inherited, i);
        listener.fd = found.fd;
        listener.inherited = true;
        if (!is_bound_here(&found))
            listener.origin = found.origin;
    }
    if (listener.fd < 0)
        listener.fd = open_socket(server, address,
                                  setting(server, DROVER_REUSE_PORT) && !listener.for_helpers);
    if (listener.fd < 0)
        return drover__fail(
            server, listener.fd, "could not listen on %s: %s%s", text, strerror(-listener.fd),
            listener.fd == -EADDRINUSE && overlaps_inherited(server, address)
                ? " (this server has that port at another address: drop that first, or restart)"
                : "");
    add(server, listener);
    return listener.fd;
}

static int listen_on_host(drover_server *server, const struct listen_request *endpoint)
{
    const char *host = strcmp(endpoint->place, "*") == 0 ? NULL : endpoint->place;
    struct addrinfo hints = { .ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM }, *found;
    int status = getaddrinfo(host, "0", &hints, &found);
    if (status != 0)
        return drover__fail(server, status == EAI_MEMORY ? -ENOMEM : -EADDRNOTAVAIL,
                            "could not resolve \"%s\" to listen on it: %s", endpoint->place,
                            gai_strerror(status));
    int port = endpoint->number, error = 0;
    bool listening = false;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        union listen_address address = { .storage = { 0 } };
        memcpy(&address, each->ai_addr, each->ai_addrlen);
        set_port(&address, port);
        int fd = listen_at(server, &address, endpoint);
        if (fd >= 0) {
            listening = true;
            address = address_of(fd);
            port = port_of(&address); /* the kernel's choice goes for the other addresses too */
            continue;
        }
        error = fd;
        if (error != -EAFNOSUPPORT && error != -EADDRNOTAVAIL) {
            listening = false;
            break;
        }
    }
    freeaddrinfo(found);
    return listening ? 0 : error;
}

static int listen_on_path(drover_server *server, const struct listen_request *endpoint)
{
    union listen_address address = { .storage = { .ss_family = AF_UNIX } };
    memcpy(address.local.sun_path, endpoint->place, strlen(endpoint->place) + 1);
    if (endpoint->place[0] == '@')
        address.local.sun_path[0] = '\0';
    int fd = listen_at(server, &address, endpoint);
    return fd < 0 ? fd : 0;
}

static int adopt(drover_server *server, const struct listen_request *endpoint)
{
    union listen_address address = address_of(endpoint->number);
    struct listener listener = listener_for(endpoint, ORIGIN_ADOPTED);
    for (size_t i = 0; i < server->inherited.count; i++) {
        struct listener *passed = &server->inherited.at[i];
        if (is_bound_here(passed) || !matches(passed, &address, &listener))
            continue;
        if (listener.name[0])
            memcpy(passed->name, listener.name, sizeof passed->name);
        return 0; /* it is taken up with the other inherited sockets */
    }
    if (check_room(server) != 0)
        return -EINVAL;
    listener.fd = fcntl(endpoint->number, F_DUPFD_CLOEXEC, 0);
    if (listener.fd < 0)
        return drover__fail_errno(server, "could not adopt descriptor %d", endpoint->number);
    add(server, listener);
    return 0;
}

bool drover__listeners_from_systemd(const struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->at[i].origin == ORIGIN_ACTIVATED && !listeners->at[i].for_helpers)
            return true;
    }
    return false;
}

static int open_endpoints(drover_server *server, const drover_config *config, bool for_helpers)
{
    bool activated = !for_helpers && drover__listeners_from_systemd(&server->inherited);
    int error = 0;
    for (size_t i = 0; !error && i < config->endpoint_count; i++) {
        const struct listen_request *endpoint = &config->endpoints[i];
        if (endpoint->for_helpers != for_helpers)
            continue;
        if (endpoint->kind == ENDPOINT_ADOPTED)
            error = adopt(server, endpoint);
        else if (!activated)
            error = (endpoint->kind == ENDPOINT_TCP ? listen_on_host : listen_on_path)(server,
                                                                                       endpoint);
    }
    return error;
}

int drover__listeners_open(drover_server *server, const drover_config *config)
{
    int error = open_endpoints(server, config, true);
    if (!error)
        error = open_endpoints(server, config, false);
    for (size_t i = 0; !error && i < server->inherited.count;) {
        if (is_bound_here(&server->inherited.at[i]))
            i++;
        else if ((error = check_room(server)) == 0)
            add(server, take_out(&server->inherited, i));
    }
    if (error)
        return error;
    if (server->listeners.count == 0)
        return drover__fail(server, -EINVAL, "there is nothing to listen on");
    server->port = 0;
    for (size_t i = 0; server->port == 0 && i < server->listeners.count; i++) {
        union listen_address address = address_of(server->listeners.at[i].fd);
        server->port = port_of(&address);
    }
    return 0;
}

static void move_to_inherited(drover_server *server, struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        listeners->at[i].inherited = true;
        server->inherited.at[server->inherited.count++] = listeners->at[i];
    }
    listeners->count = 0;
}

int drover__listeners_reopen(drover_server *server, const drover_config *config,
                             struct listeners_backup *backup)
{
    assert(server->inherited.count == 0);
    *backup = (struct listeners_backup){ server->listeners, server->sockets, server->port };
    move_to_inherited(server, &server->listeners);
    move_to_inherited(server, &server->sockets);
    return drover__listeners_open(server, config);
}

static void restore(struct listeners *listeners, const struct listeners *backup)
{
    drover__listeners_unlink(listeners, false);
    for (size_t i = 0; i < listeners->count; i++) {
        if (!listeners->at[i].inherited)
            close(listeners->at[i].fd);
    }
    *listeners = *backup;
}

void drover__listeners_roll_back(drover_server *server, const struct listeners_backup *backup)
{
    restore(&server->listeners, &backup->listeners);
    restore(&server->sockets, &backup->sockets);
    server->inherited.count = 0;
    server->port = backup->port;
}

bool drover__listeners_equal(const struct listeners *a, const struct listeners *b)
{
    size_t shared = 0;
    for (size_t i = 0; i < a->count; i++) {
        for (size_t j = 0; j < b->count; j++)
            shared += a->at[i].fd == b->at[j].fd && strcmp(a->at[i].name, b->at[j].name) == 0;
    }
    return shared == a->count && shared == b->count;
}

void drover__listeners_set_backlog(const drover_server *server)
{
    for (size_t i = 0; i < server->listeners.count; i++) {
        if (is_bound_here(&server->listeners.at[i]))
            listen(server->listeners.at[i].fd, (int)setting(server, DROVER_LISTEN_BACKLOG));
    }
}

void drover__listeners_close(struct listeners *listeners)
{
    while (listeners->count)
        close(listeners->at[--listeners->count].fd);
}

void drover__listeners_unlink(const struct listeners *listeners, bool inherited_too)
{
    for (size_t i = 0; i < listeners->count; i++) {
        const struct listener *listener = &listeners->at[i];
        union listen_address address = address_of(listener->fd);
        if (is_bound_here(listener) && address.any.sa_family == AF_UNIX &&
            (inherited_too || !listener->inherited))
            unlink(address.local.sun_path);
    }
}

void drover__listeners_shut(const struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (is_bound_here(&listeners->at[i]))
            shutdown(listeners->at[i].fd, SHUT_RDWR);
    }
}

int64_t drover__listeners_queued(const struct listeners *listeners)
{
    int64_t queued = 0;
    for (size_t i = 0; i < listeners->count; i++) {
        struct tcp_info info;
        socklen_t size = sizeof info;
        /* For a listener, that field is the length of the accept queue. */
        if (getsockopt(listeners->at[i].fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0)
            queued += info.tcpi_unacked;
    }
    return queued;
}
