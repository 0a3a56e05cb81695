/*
 * own.c - the one connection of a preforked child.
 *
 * Invariant: only the process that opened a connection ever writes to it. Even PQfinish() writes,
 * and in a child it would end the parent's session.
 */
#include "base/clock.h"
#include "pq/connection.h"

#include <drover/pq.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define ANSWER_LIMIT_US (5 * US_PER_S)

struct drover_pq_own {
    char *conninfo, *reset_query;
    struct pq_setup setup;
    PGconn *conn;
    pid_t opener;
    struct stat socket; /* to know the descriptor again after a fork */
    bool used;          /* since the last reset */
    char error[PQ_ERROR_SIZE];
};

int drover_pq_own_new(drover_pq_own **own, const char *conninfo)
{
    drover_pq_own *made = calloc(1, sizeof *made);
    if (!made)
        return -ENOMEM;
    made->conninfo = strdup(conninfo);
    if (!made->conninfo || drover_pq_own_set_reset_query(made, "DISCARD ALL") < 0) {
        drover_pq_own_free(made);
        return -ENOMEM;
    }
    *own = made;
    return 0;
}

void drover_pq_own_free(drover_pq_own *own)
{
    if (!own)
        return;
    drover_pq_own_close(own);
    free(own->conninfo);
    free(own->reset_query);
    free(own);
}

int drover_pq_own_set_reset_query(drover_pq_own *own, const char *sql)
{
    char *copy = strdup(sql);
    if (!copy)
        return -ENOMEM;
    free(own->reset_query);
    own->reset_query = copy;
    return 0;
}

void drover_pq_own_set_setup(drover_pq_own *own, drover_pq_setup_fn *setup, void *context)
{
    own->setup = (struct pq_setup){ setup, context };
}

/* Puts a socket that leads nowhere in place of the connection's. False if that is not safe. */
static bool mute(const drover_pq_own *own)
{
    int fd = PQsocket(own->conn);
    if (fd < 0)
        return true;
    /* The child may have closed what it inherited, and the number may be another file's by now. */
    struct stat now;
    if (fstat(fd, &now) < 0 || now.st_ino != own->socket.st_ino || now.st_dev != own->socket.st_dev)
        return false;
    int nowhere = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (nowhere < 0)
        return false;
    bool replaced = dup3(nowhere, fd, O_CLOEXEC) >= 0;
    close(nowhere);
    return replaced;
}

static void drop_if_inherited(drover_pq_own *own)
{
    if (!own->conn || own->opener == getpid())
        return;
    if (mute(own)) /* or else leaking its memory is the lesser harm */
        PQfinish(own->conn);
    own->conn = NULL;
}

void drover_pq_own_close(drover_pq_own *own)
{
    drop_if_inherited(own);
    if (!own->conn)
        return;
    drover__pq_close(own->conn);
    own->conn = NULL;
    drover__pq_await_cancels();
}

static bool has_broken(PGconn *conn)
{
    if (PQstatus(conn) != CONNECTION_OK)
        return true;
    if (!drover__pq_is_clean(conn) || drover__pq_is_quiet(conn))
        return false;
    /* The server has spoken: its last words, or a notification that the caller still wants. */
    return !drover__pq_execute(conn, "", clock_now_us() + ANSWER_LIMIT_US);
}

static void open_connection(drover_pq_own *own)
{
    own->conn = drover__pq_connect(own->conninfo, own->error);
    if (!own->conn)
        return;
    own->opener = getpid();
    if (fstat(PQsocket(own->conn), &own->socket) < 0)
        own->socket = (struct stat){ 0 };
    if (!drover__pq_set_up(&own->setup, own->conn, true, own->error))
        drover_pq_own_close(own);
}

PGconn *drover_pq_own_get(drover_pq_own *own)
{
    drop_if_inherited(own);
    if (own->conn && has_broken(own->conn))
        drover_pq_own_close(own);
    if (!own->conn)
        open_connection(own);
    own->used = true;
    return own->conn;
}

const char *drover_pq_own_error(const drover_pq_own *own)
{
    return own->error;
}

static bool clear_session(const drover_pq_own *own)
{
    int64_t deadline = clock_now_us() + ANSWER_LIMIT_US;
    if (!drover__pq_tidy(own->conn, deadline))
        return false;
    char unheard[PQ_ERROR_SIZE]; /* the next login will tell, if the failure lasts */
    /* Again afterwards: notifications may have come with the reset's answer. */
    return !*own->reset_query || (drover__pq_execute(own->conn, own->reset_query, deadline) &&
                                  drover__pq_tidy(own->conn, deadline) &&
                                  drover__pq_set_up(&own->setup, own->conn, false, unheard));
}

void drover_pq_own_reset(drover_pq_own *own)
{
    drop_if_inherited(own);
    if (own->conn && own->used && !clear_session(own))
        drover_pq_own_close(own);
    own->used = false;
}
