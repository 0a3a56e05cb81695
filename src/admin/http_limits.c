#include "admin/http_limits.h"

#include "base/clock.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>

enum { MAX_CONNECTIONS = 128, MAX_UNREAD_BYTES = 32 * 1024 };
#define CONNECTION_LIFE_US (10 * US_PER_S)
#define LAST_CONNECTION_LIFE_US (US_PER_S)
#define SWEEP_US (100 * US_PER_MS)

struct http_connection {
    int fd;
    ino_t inode;
    int64_t deadline;
};

struct http_limits {
    drover_server *server;
    struct event *sweep;
    struct bufferevent *newest; /* counted; evhttp gives it its socket only after we have made it */
    bool holding;
    size_t count;
    struct http_connection list[MAX_CONNECTIONS]; /* the oldest first */
};

static ino_t inode_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

static void drop_gone_and_overdue(struct http_limits *limits)
{
    int64_t now = clock_now_us();
    size_t kept = 0;
    for (size_t i = 0; i < limits->count; i++) {
        const struct http_connection *connection = &limits->list[i];
        if (inode_of(connection->fd) != connection->inode)
            continue;
        if (connection->deadline > now)
            limits->list[kept++] = *connection;
        else
            shutdown(connection->fd, SHUT_RDWR);
    }
    limits->count = kept;
}

static void list_newest(struct http_limits *limits)
{
    if (!limits->newest)
        return;
    int fd = bufferevent_getfd(limits->newest);
    struct http_connection connection = { fd, inode_of(fd), clock_now_us() + CONNECTION_LIFE_US };
    bufferevent_decref(limits->newest);
    limits->newest = NULL;
    if (limits->count == MAX_CONNECTIONS)
        drop_gone_and_overdue(limits);
    if (limits->count == MAX_CONNECTIONS) {
        limits->list[0].deadline = 0;
        drop_gone_and_overdue(limits);
    }
    if (connection.inode)
        limits->list[limits->count++] = connection;
}

static void set_holding(struct http_limits *limits, bool holding)
{
    if (limits->holding != holding)
        (holding ? drover_server_hold : drover_server_release)(limits->server);
    limits->holding = holding;
}

static void on_sweep(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct http_limits *limits = context;
    struct timeval interval = timeval_from_us(SWEEP_US);
    list_newest(limits);
    drop_gone_and_overdue(limits);
    set_holding(limits, limits->count > 0 && evtimer_add(limits->sweep, &interval) == 0);
}

/*
 * evhttp limits headers and bodies, but not the line that gives a chunk's size. A watermark would
 * not do: libevent then calls evhttp without pause.
 */
static void limit_input(struct evbuffer *input, const struct evbuffer_cb_info *change,
                        void *connection)
{
    if (change->n_added && evbuffer_get_length(input) > MAX_UNREAD_BYTES)
        shutdown(bufferevent_getfd(connection), SHUT_RDWR);
}

struct bufferevent *http_limits_admit(struct event_base *base, void *context)
{
    struct http_limits *limits = context;
    list_newest(limits);
    limits->newest = bufferevent_socket_new(base, -1, 0);
    if (limits->newest) {
        bufferevent_incref(limits->newest);
        evbuffer_add_cb(bufferevent_get_input(limits->newest), limit_input, limits->newest);
    }
    set_holding(limits, true);
    event_active(limits->sweep, EV_TIMEOUT, 0);
    return limits->newest;
}

void http_limits_hurry(struct http_limits *limits)
{
    int64_t deadline = clock_now_us() + LAST_CONNECTION_LIFE_US;
    list_newest(limits);
    for (size_t i = 0; i < limits->count; i++)
        limits->list[i].deadline = MIN(limits->list[i].deadline, deadline);
}

struct http_limits *http_limits_new(drover_server *server)
{
    struct http_limits *limits = calloc(1, sizeof *limits);
    if (!limits)
        return NULL;
    limits->server = server;
    limits->sweep = evtimer_new(drover_server_base(server), on_sweep, limits);
    if (limits->sweep)
        return limits;
    free(limits);
    return NULL;
}

void http_limits_free(struct http_limits *limits)
{
    if (!limits)
        return;
    list_newest(limits);
    event_free(limits->sweep);
    free(limits);
}
