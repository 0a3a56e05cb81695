/*
 * refusal.c - closing a socket with input unread would send a reset, which can overtake the
 * refusal. So the socket lingers, and its input is discarded until the client hangs up.
 */
#include "prefork/refusal.h"

#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#define LINGER_US (2 * US_PER_S)
#define HURRIED_LINGER_US (200 * US_PER_MS)
#define MAX_LINGERING 256

struct lingerer {
    struct refusals *refusals;
    struct list link;
    struct event *input;
    int fd;
    int64_t since_us;
};

/* Returns whether more may come. The bound keeps a client that never pauses from holding the loop.
 */
static bool discard_input(int fd)
{
    char bytes[16384];
    ssize_t size = 1;
    for (int i = 0; i < 16 && size > 0; i++)
        size = recv(fd, bytes, sizeof bytes, MSG_DONTWAIT);
    return size > 0 || (size < 0 && errno == EAGAIN);
}

static void stop_lingering(struct lingerer *lingerer)
{
    if (lingerer->input)
        event_free(lingerer->input);
    discard_input(lingerer->fd);
    close(lingerer->fd);
    list_remove(&lingerer->link);
    lingerer->refusals->count--;
    drover_server_release(lingerer->refusals->server);
    free(lingerer);
}

bool drover__refusals_close_oldest(struct refusals *refusals)
{
    struct list *oldest = list_pop_front(&refusals->lingering);
    if (oldest)
        stop_lingering(container_of(oldest, struct lingerer, link));
    return oldest != NULL;
}

void drover__refusals_expire(struct refusals *refusals)
{
    bool is_running = refusals->server->told_phase == DROVER_PHASE_RUNNING;
    int64_t limit_us = clock_now_us() - (is_running ? LINGER_US : HURRIED_LINGER_US);
    list_for_each (link, &refusals->lingering) {
        struct lingerer *lingerer = container_of(link, struct lingerer, link);
        if (lingerer->since_us <= limit_us)
            stop_lingering(lingerer);
    }
}

static void on_input(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    if (!discard_input(fd))
        stop_lingering(context);
}

static void start_lingering(struct refusals *refusals, int fd)
{
    if (refusals->count == MAX_LINGERING)
        drover__refusals_close_oldest(refusals);
    struct lingerer *lingerer = malloc(sizeof *lingerer);
    if (!lingerer) {
        close(fd);
        return;
    }
    *lingerer = (struct lingerer){ .refusals = refusals, .fd = fd, .since_us = clock_now_us() };
    shutdown(fd, SHUT_WR);
    list_push_back(&refusals->lingering, &lingerer->link);
    refusals->count++;
    drover_server_hold(refusals->server);
    lingerer->input =
        event_new(refusals->server->base, fd, EV_READ | EV_PERSIST, on_input, lingerer);
    if (!lingerer->input || event_add(lingerer->input, NULL) < 0)
        stop_lingering(lingerer);
}

static bool is_same_socket(int a, int b)
{
    struct stat x, y;
    return fstat(a, &x) == 0 && fstat(b, &y) == 0 && x.st_ino == y.st_ino && x.st_dev == y.st_dev;
}

void drover__refuse(struct refusals *refusals, drover_client *client, enum drover_refusal reason)
{
    drover_server *server = refusals->server;
    int fd = client->fd, copy;
    count_one(server, DROVER_TOTAL_REFUSED);
    if (!server->hooks.refusal) {
        close(fd);
        return;
    }
    /* The copy keeps the connection open when the hook closes its descriptor. */
    do
        copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    while (copy < 0 && drover__refusals_close_oldest(refusals));
    server->hooks.refusal(server, client, reason);
    if (copy >= 0 && !is_same_socket(fd, copy))
        start_lingering(refusals, copy);
    else
        close_fd(&copy);
}
