/* client.c - taking a client from a listener, and passing one between processes. */
#include "prefork/client.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/fd_passing.h"
#include "prefork/process.h"

/* Linux reports a new connection's own network errors through accept(). */
static bool concerns_one_client(int error)
{
    switch (error) {
    case EAGAIN:
    case EINTR:
    case ECONNABORTED:
    case EPROTO:
    case ENETDOWN:
    case ENETUNREACH:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case ENONET:
    case ENOPROTOOPT:
    case EOPNOTSUPP:
        return true;
    default:
        return false;
    }
}

int drover__client_accept(drover_server *server, size_t listener, bool nonblocking,
                          drover_client *client)
{
    if (has_outdated_sockets(server))
        return -EAGAIN;
    const struct listener *from = &server->listeners.at[listener];
    *client = (drover_client){ .header.address_size = sizeof client->header.address };
    client->fd =
        accept4(from->fd, (struct sockaddr *)&client->header.address, &client->header.address_size,
                SOCK_CLOEXEC | (nonblocking ? SOCK_NONBLOCK : 0));
    if (client->fd < 0)
        return concerns_one_client(errno) || has_outdated_sockets(server) ? -EAGAIN : -errno;
    memcpy(client->header.listener, from->name, sizeof from->name);
    count_one(server, DROVER_TOTAL_ACCEPTS);
    return 0;
}

int drover__client_send(int channel, const drover_client *client)
{
    return fd_message_send(channel, NULL, 0, span_of(&client->header, sizeof client->header),
                           span_of(client->note, client->note_size), client->fd);
}

int drover_server_pass_on(drover_server *server, int fd, const void *note, size_t size)
{
    enum drover_drain_reason reason = drover_server_drain_reason(server);
    bool is_lobby = server->role == DROVER_ROLE_LOBBY;
    if ((reason != DROVER_DRAIN_UPGRADE && reason != DROVER_DRAIN_RECYCLE) ||
        (server->role != DROVER_ROLE_CHILD && !is_lobby))
        return -EINVAL;
    if (size > DROVER_MAX_NOTE)
        return -EMSGSIZE;
    drover_client client = { .fd = fd, .note = (void *)note, .note_size = size };
    client.header.is_passed_on = true;
    bool to_lobby = is_lobby && server->scoreboard->has_lobby;
    int error =
        drover__client_send(server->handoff[to_lobby ? HANDOFF_CHILDREN : HANDOFF_LOBBY], &client);
    if (error || server->base || server->self->state == DROVER_STATE_DRAINING)
        return error;
    /* Only now, so that the child that is forked in this one's place finds the client first. The
     * newest supervisor has no bell of ours, but counts the children again after any SIGCHLD. */
    server->self->state = DROVER_STATE_DRAINING;
    pid_t newest = server->scoreboard->sole_supervisor;
    if (newest > 0)
        kill(newest, SIGCHLD);
    return 0;
}

int drover__client_receive(int channel, bool nonblocking, drover_client *client)
{
    /* Not on the stack: its pages stay untouched in a child that is never handed a note. */
    static char note[DROVER_MAX_NOTE];

    /* With a full descriptor table, the kernel would deliver the message and drop the client. */
    int spare = fcntl(channel, F_DUPFD_CLOEXEC, 0);
    if (spare < 0)
        return -errno;
    close(spare);

    struct fd_message message = { .header = &client->header,
                                  .header_size = sizeof client->header,
                                  .body = note,
                                  .body_size = sizeof note };
    int error = fd_message_receive(channel, &message);
    if (error || message.fd < 0)
        return error && error != -EBADMSG ? error : -EAGAIN;
    client->fd = message.fd;
    client->note_size = message.body_size;
    client->note = client->note_size ? note : NULL;
    ioctl(client->fd, FIONBIO, &(int){ nonblocking });
    return 0;
}

bool drover__client_at_listeners(const drover_server *server)
{
    struct pollfd fds[DROVER_MAX_LISTENERS];
    for (size_t i = 0; i < server->listeners.count; i++)
        fds[i] = (struct pollfd){ .fd = server->listeners.at[i].fd, .events = POLLIN };
    return poll(fds, server->listeners.count, 0) > 0;
}

bool drover__client_in_handoff(const drover_server *server, enum handoff_end end)
{
    struct pollfd handoff = { .fd = server->handoff[end], .events = POLLIN };
    return poll(&handoff, 1, 0) > 0;
}

void drover__client_count_taken(drover_server *server)
{
    server->hub->taken++;
    server->self->served++;
    if (server->self->open == 0)
        server->self->busy_since_us = clock_now_us();
    server->self->open++;
    server->self->state = DROVER_STATE_BUSY;
}

void drover__client_count_missed(drover_server *server)
{
    server->self->wasted++;
    count_one(server, DROVER_TOTAL_WASTED_WAKEUPS);
}

void drover__client_complain(drover_server *server, int error)
{
    /* A server that stops takes the listeners away under its children. */
    if (drover__process_phase(server) == DROVER_PHASE_RUNNING &&
        drover__may_complain(&server->hub->accept_failure_logged_us))
        drover__log(server, DROVER_LOG_ERROR, "could not accept a client: %s; backing off",
                    strerror(-error));
}

void drover_server_discount_client(drover_server *server)
{
    if (server->self->served > 0)
        server->self->served--;
}

int drover_client_fd(const drover_client *client)
{
    return client->fd;
}

const struct sockaddr *drover_client_address(const drover_client *client, socklen_t *size)
{
    if (size)
        *size = client->header.address_size;
    return (const struct sockaddr *)&client->header.address;
}

const char *drover_client_listener(const drover_client *client)
{
    return client->header.listener;
}

const void *drover_client_note(const drover_client *client, size_t *size)
{
    *size = client->note_size;
    return client->note;
}

int64_t drover_client_waited(const drover_client *client)
{
    int64_t arrived_us = client->header.arrived_us;
    return arrived_us ? (clock_now_us() - arrived_us) / US_PER_MS : 0;
}
