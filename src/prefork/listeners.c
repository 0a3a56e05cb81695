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

#include "prefork/outcome.h"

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
        (void)snprintf(text, LISTENER_TEXT_SIZE, "Unix socket \"%.108s\"", address->local.sun_path);
        return;
    }
    getnameinfo(&address->any, size_of(address), host, sizeof host, NULL, 0, NI_NUMERICHOST);
    (void)snprintf(text, LISTENER_TEXT_SIZE, "%s port %d", host, port_of(address));
}

void drover__listener_describe(const struct listener *listener, char *text)
{
    union listen_address address = address_of(listener->fd);
    describe(&address, text);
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

/* Port 0 stands for any port of a socket that has the same use. */
static bool matches(const struct listener *listener, const union listen_address *wanted,
                    enum listener_origin use)
{
    union listen_address address = address_of(listener->fd);
    if (port_of(wanted) == 0 && listener->origin == use)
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

/* Takes the descriptor, whatever happens. */
static int add(drover_server *server, struct listener listener)
{
    if (server->listeners.count + server->sockets.count == DROVER_MAX_LISTENERS) {
        close(listener.fd);
        return drover__fail(server, -EINVAL, "more than %d listeners", DROVER_MAX_LISTENERS);
    }
    struct listeners *list = listener.name ? &server->sockets : &server->listeners;
    tune(listener.fd);
    list->at[list->count++] = listener;
    return 0;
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
        if (bind(fd, &address->any, size_of(address)) == 0)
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
static int open_socket(const drover_server *server, const union listen_address *address)
{
    sa_family_t family = address->any.sa_family;
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    tune(fd); /* before a client can connect, and inherit less */
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 1 }, sizeof(int));
    int error = bind_with_retries(fd, address);
    bool made_file = !error && family == AF_UNIX;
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

/* Returns the descriptor that listens there, or an error. */
static int listen_at(drover_server *server, const union listen_address *address, const char *name)
{
    enum listener_origin use = name ? ORIGIN_BOUND_FOR_HELPERS : ORIGIN_BOUND;
    const struct listeners *open = name ? &server->sockets : &server->listeners;
    bool definite = port_of(address) != 0 || address->any.sa_family == AF_UNIX;
    for (size_t i = 0; definite && i < open->count; i++) {
        if (matches(&open->at[i], address, use) && (!name || strcmp(name, open->at[i].name) == 0))
            return open->at[i].fd; /* named twice */
    }
    struct listener listener = { .fd = -1, .origin = use };
    for (size_t i = 0; listener.fd < 0 && i < server->inherited.count; i++) {
        if (matches(&server->inherited.at[i], address, use))
            listener = take_out(&server->inherited, i);
    }
    if (listener.fd < 0)
        listener.fd = open_socket(server, address);
    if (listener.fd < 0) {
        char text[LISTENER_TEXT_SIZE];
        describe(address, text);
        return drover__fail(server, listener.fd, "could not listen on %s: %s", text,
                            strerror(-listener.fd));
    }
    listener.name = name;
    int error = add(server, listener);
    return error ? error : listener.fd;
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
        int fd = listen_at(server, &address, endpoint->name[0] ? endpoint->name : NULL);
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

static int listen_on_path(drover_server *server, const char *path)
{
    union listen_address address = { .storage = { .ss_family = AF_UNIX } };
    memcpy(address.local.sun_path, path, strlen(path) + 1);
    int fd = listen_at(server, &address, NULL);
    return fd < 0 ? fd : 0;
}

static int adopt(drover_server *server, int fd)
{
    union listen_address address = address_of(fd);
    for (size_t i = 0; i < server->inherited.count; i++) {
        const struct listener *passed = &server->inherited.at[i];
        if (!is_bound_here(passed) && matches(passed, &address, ORIGIN_ADOPTED))
            return 0; /* it is taken up with the other inherited */
    }
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return drover__fail_errno(server, "could not adopt descriptor %d", fd);
    return add(server, (struct listener){ .fd = copy, .origin = ORIGIN_ADOPTED });
}

static bool was_activated(const drover_server *server)
{
    for (size_t i = 0; i < server->inherited.count; i++) {
        if (server->inherited.at[i].origin == ORIGIN_ACTIVATED)
            return true;
    }
    return false;
}

static int open_endpoints(drover_server *server, bool for_helpers)
{
    const drover_config *config = server->first_config;
    bool activated = !for_helpers && was_activated(server);
    int error = 0;
    for (size_t i = 0; !error && i < config->endpoint_count; i++) {
        const struct listen_request *endpoint = &config->endpoints[i];
        if ((endpoint->name[0] != '\0') != for_helpers)
            continue;
        if (endpoint->kind == ENDPOINT_ADOPTED)
            error = adopt(server, endpoint->number);
        else if (!activated)
            error = endpoint->kind == ENDPOINT_TCP ? listen_on_host(server, endpoint)
                                                   : listen_on_path(server, endpoint->place);
    }
    return error;
}

int drover__listeners_open(drover_server *server)
{
    int error = open_endpoints(server, true);
    if (!error)
        error = open_endpoints(server, false);
    for (size_t i = 0; !error && i < server->inherited.count;) {
        if (is_bound_here(&server->inherited.at[i]))
            i++;
        else
            error = add(server, take_out(&server->inherited, i));
    }
    if (error)
        return error;
    if (server->listeners.count == 0)
        return drover__fail(server, -EINVAL, "there is nothing to listen on");
    for (size_t i = 0; server->port == 0 && i < server->listeners.count; i++) {
        union listen_address address = address_of(server->listeners.at[i].fd);
        server->port = port_of(&address);
    }
    return 0;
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
