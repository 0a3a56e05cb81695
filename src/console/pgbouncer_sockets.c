/* pgbouncer_sockets.c - PgBouncer's views with a row for each connection, of a client or to a
 * server. */
#include "console/pgbouncer_views.h"

#include <inttypes.h>
#include <stdio.h>

/* A connection of either kind. Times are ages. */
struct socket_row {
    bool is_client;
    bool is_busy; /* a request is under way */
    const char *user, *database, *application;
    const char *state, *list; /* in SHOW CLIENTS or SERVERS, where NULL is no row; and in SOCKETS */
    enum replication_kind replication;
    struct socket_facts socket;
    int unix_port;
    int64_t age, activity_age, wait_us, remote_pid, statements;
    bool close_needed;
    uint64_t id, link;
    int32_t link_fd;
};

enum server_state pgbouncer_server_state(const struct backend_view *backend)
{
    static const enum server_state states[] = {
        [BACKEND_OPENING] = SERVER_NEW, [BACKEND_IDLE] = SERVER_IDLE,
        [BACKEND_LENT] = SERVER_ACTIVE, [BACKEND_CLEANING] = SERVER_TESTED,
        [BACKEND_MOVING] = SERVER_IDLE, [BACKEND_CLOSING] = SERVER_GONE,
    };
    bool only_awaits_cancel = backend->is_cancelled && !backend->is_kept && backend->client &&
                              backend->client->activity == CLIENT_IDLE;
    return only_awaits_cancel ? SERVER_BEING_CANCELED : states[backend->activity];
}

static struct socket_facts socket_of(const struct question *question,
                                     const struct client_view *client)
{
    struct socket_facts socket = { .fd = -1 };
    /* Before its startup packet, what is there is some earlier client's. */
    if (client->user[0])
        socket = question->process->shared->client_sockets[client->index];
    socket.tls[sizeof socket.tls - 1] = '\0';
    socket.peer = client->address;
    return socket;
}

static struct socket_row row_of_client(const struct question *question,
                                       const struct client_view *client)
{
    bool waits = client->activity == CLIENT_WAITING,
         is_busy = waits || client->activity == CLIENT_ACTIVE;
    struct socket_row row = {
        .is_client = true,
        .is_busy = is_busy,
        .user = client->user[0] ? client->user : "(nouser)",
        .database = client_database(client)[0] ? client_database(client) : "(nodb)",
        .application = client->application,
        .state = waits             ? "waiting"
                 : client->backend ? "active"
                                   : "idle",
        .list = waits ? "cl_waiting" : "cl_active",
        .replication = client->replication,
        .socket = socket_of(question, client),
        .unix_port = question->process->settings->port,
        .age = client->age,
        .activity_age = client->activity_age,
        .wait_us = is_busy ? client->activity_age : 0,
        .statements = client->statements,
        .id = client->id,
        .link = client->backend ? client->backend->id : 0,
        .link_fd = client->backend ? client->backend->socket.fd : 0,
    };
    row.remote_pid = row.socket.peer_pid;
    if (client->activity == CLIENT_LOGGING_IN) {
        row.state = NULL;
        row.list = "cl_login";
    }
    return row;
}

static struct socket_row row_of_backend(const struct question *question,
                                        const struct backend_view *backend)
{
    static const char *const names[][2] = {
        [SERVER_ACTIVE] = { "active", "sv_active" },
        [SERVER_BEING_CANCELED] = { "being_canceled", "sv_active" },
        [SERVER_IDLE] = { "idle", "sv_idle" },
        [SERVER_TESTED] = { "tested", "sv_tested" },
        [SERVER_NEW] = { "new", "sv_login" },
        [SERVER_GONE] = { NULL, NULL },
    };
    const struct client_view *client = backend->client;
    const struct node_view *node = backend_node(backend);
    return (struct socket_row){
        .is_busy = client && client->activity == CLIENT_ACTIVE,
        .user = backend->pool->name.user,
        .database = backend->pool->name.database,
        .application = client ? client->application : "",
        .state = names[pgbouncer_server_state(backend)][0],
        .list = names[pgbouncer_server_state(backend)][1],
        .replication = client ? client->replication : REPLICATION_NONE,
        .socket = backend->socket,
        .unix_port = node ? node->posted->port : 0,
        .age = backend->age,
        .activity_age = client ? client->activity_age : backend->activity_age,
        .remote_pid = backend->server_pid,
        .statements = backend->statements,
        .close_needed = backend->is_outdated,
        .id = backend->id,
        .link = client ? client->id : 0,
        .link_fd = client ? socket_of(question, client).fd : 0,
    };
}

static void answer_address(struct answer *answer, const struct address *address, int unix_port)
{
    char host[ADDRESS_TEXT_SIZE];
    sa_family_t family = address->any.sa_family;
    if (family == AF_INET || family == AF_INET6)
        answer_text(answer, address_host(address, host));
    else
        answer_text(answer, family == AF_UNIX ? "unix" : "");
    answer_int(answer, family == AF_UNIX ? unix_port : (int)address_port(address));
}

/* Tools join clients and servers on these. PgBouncer has addresses in memory here. */
static void answer_pointer(struct answer *answer, uint64_t id)
{
    char text[24] = "";
    if (id)
        (void)snprintf(text, sizeof text, "0x%" PRIx64, id);
    answer_text(answer, text);
}

static void write_columns(const struct question *question, struct answer *answer,
                          const struct socket_row *row, const char *state)
{
    static const char *const replication_names[] = { "none", "logical", "physical" };
    answer_text(answer, row->is_client ? "C" : "S");
    answer_name(answer, row->user);
    answer_name(answer, row->database);
    answer_text(answer, replication_names[row->replication]);
    answer_text(answer, state);
    answer_address(answer, &row->socket.peer, row->unix_port);
    answer_address(answer, &row->socket.own, row->unix_port);
    answer_local_time(answer, question->snapshot->taken_at - row->age, TIME_WITH_ZONE);
    answer_local_time(answer, question->snapshot->taken_at - row->activity_age, TIME_WITH_ZONE);
    answer_int(answer, row->wait_us / US_PER_S);
    answer_int(answer, row->wait_us % US_PER_S);
    answer_int(answer, row->close_needed);
    answer_pointer(answer, row->id);
    answer_pointer(answer, row->link);
    answer_int(answer, row->remote_pid);
    answer_name(answer, row->socket.tls);
    answer_name(answer, row->application);
    answer_int(answer, row->statements);
    answer_int(answer, (int64_t)row->id);
}

typedef void row_writer(const struct question *question, struct answer *answer,
                        const struct socket_row *row);

static void write_plain(const struct question *question, struct answer *answer,
                        const struct socket_row *row)
{
    if (row->state)
        write_columns(question, answer, row, row->state);
}

/* The further columns are places in PgBouncer's buffers. */
static void write_socket(const struct question *question, struct answer *answer,
                         const struct socket_row *row)
{
    if (!row->list)
        return;
    write_columns(question, answer, row, row->list);
    for (int i = column_count(pgbouncer_clients_view.columns);
         i < column_count(pgbouncer_sockets_view.columns); i++)
        answer_int(answer, 0);
}

static void write_if_busy(const struct question *question, struct answer *answer,
                          const struct socket_row *row)
{
    if (row->is_busy)
        write_socket(question, answer, row);
}

/* The rest is what a new PgBouncer needs to take the socket over, secrets included. */
static void write_fd(const struct question *question, struct answer *answer,
                     const struct socket_row *row)
{
    enum { COLUMNS_AFTER_LINK = 7 };
    (void)question;
    if (!row->state)
        return;
    answer_int(answer, row->socket.fd);
    answer_text(answer, row->is_client ? "client" : "server");
    answer_name(answer, row->user);
    answer_name(answer, row->database);
    answer_address(answer, &row->socket.peer, row->unix_port);
    answer_null(answer);
    answer_int(answer, row->link_fd);
    for (int i = 0; i < COLUMNS_AFTER_LINK; i++)
        answer_null(answer);
}

static void each_client(const struct question *question, struct answer *answer, row_writer *write)
{
    for (size_t i = 0; i < question->snapshot->client_count; i++) {
        struct socket_row row = row_of_client(question, &question->snapshot->clients[i]);
        write(question, answer, &row);
    }
}

static void each_backend(const struct question *question, struct answer *answer, row_writer *write)
{
    for (size_t i = 0; i < question->snapshot->backend_count; i++) {
        struct socket_row row = row_of_backend(question, &question->snapshot->backends[i]);
        write(question, answer, &row);
    }
}

static void fill_clients(const struct question *question, struct answer *answer)
{
    each_client(question, answer, write_plain);
}

static void fill_servers(const struct question *question, struct answer *answer)
{
    each_backend(question, answer, write_plain);
}

static void fill_sockets(const struct question *question, struct answer *answer)
{
    each_client(question, answer, write_socket);
    each_backend(question, answer, write_socket);
}

static void fill_active_sockets(const struct question *question, struct answer *answer)
{
    each_client(question, answer, write_if_busy);
    each_backend(question, answer, write_if_busy);
}

static void fill_fds(const struct question *question, struct answer *answer)
{
    each_client(question, answer, write_fd);
    each_backend(question, answer, write_fd);
}

#define CONNECTION_COLUMNS                                                                        \
    TEXT("type"), TEXT("user"), TEXT("database"), TEXT("replication"), TEXT("state"),             \
        TEXT("addr"), INT4("port"), TEXT("local_addr"), INT4("local_port"), TEXT("connect_time"), \
        TEXT("request_time"), INT4("wait"), INT4("wait_us"), INT4("close_needed"), TEXT("ptr"),   \
        TEXT("link"), INT4("remote_pid"), TEXT("tls"), TEXT("application_name"),                  \
        INT4("prepared_statements"), INT4("id")

#define BUFFER_COLUMNS                                                                            \
    INT4("recv_pos"), INT4("pkt_pos"), INT4("pkt_remain"), INT4("send_pos"), INT4("send_remain"), \
        INT4("pkt_avail"), INT4("send_avail")

const struct view pgbouncer_clients_view = { fill_clients, { CONNECTION_COLUMNS } };
const struct view pgbouncer_servers_view = { fill_servers, { CONNECTION_COLUMNS } };
const struct view pgbouncer_sockets_view = { fill_sockets, { CONNECTION_COLUMNS, BUFFER_COLUMNS } };
const struct view pgbouncer_active_sockets_view = { fill_active_sockets,
                                                    { CONNECTION_COLUMNS, BUFFER_COLUMNS } };

const struct view pgbouncer_fds_view = {
    fill_fds,
    { INT4("fd"),
      TEXT("task"),
      TEXT("user"),
      TEXT("database"),
      TEXT("addr"),
      INT4("port"),
      INTEGER("cancel"),
      INT4("link"),
      TEXT("client_encoding"),
      TEXT("std_strings"),
      TEXT("datestyle"),
      TEXT("timezone"),
      TEXT("password"),
      { "scram_client_key", COLUMN_BYTEA },
      { "scram_server_key", COLUMN_BYTEA } },
};
