/*
 * pq_server.c - a line server with a database: preforked children that each serve one client at a
 * time, on a libpq connection that they keep from client to client.
 *
 *   cc pq_server.c $(pkg-config --cflags --libs drover-pq) -o pq_server
 *   ./pq_server 7000 'dbname=test' &
 *   echo 'SELECT pg_backend_pid()' | nc -N 127.0.0.1 7000
 *
 * Each line from a client is SQL. The answer is the rows, and then a line that starts with OK or
 * ERROR. Clients do not log in, so whoever is on this machine can use the database as CONNINFO
 * does.
 */
#include <drover/pq.h>
#include <drover/server.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CHILDREN = 8, CLIENTS_PER_CHILD = 100, LONGEST_LINE = 65536 };

static void send_error(FILE *out, const char *message)
{
    fprintf(out, "ERROR %.*s\n", (int)strcspn(message, "\n"), message);
}

/* Returns false if the session cannot go on. */
static bool answer(PGconn *conn, const char *sql, FILE *out)
{
    PGresult *result = PQexec(conn, sql);
    int columns = PQnfields(result);
    for (int row = 0; row < PQntuples(result); row++)
        for (int column = 0; column < columns; column++)
            fprintf(out, "%s%c", PQgetvalue(result, row, column),
                    column + 1 < columns ? '\t' : '\n');

    bool copying = PQtransactionStatus(conn) == PQTRANS_ACTIVE;
    if (copying)
        send_error(out, "COPY is not supported");
    else if (PQresultStatus(result) == PGRES_FATAL_ERROR)
        send_error(out, PQerrorMessage(conn));
    else
        fprintf(out, "OK %s\n", PQcmdStatus(result));
    PQclear(result);
    return fflush(out) == 0 && !copying && PQstatus(conn) == CONNECTION_OK;
}

/* Only a stop that does not wait for clients interrupts the read. */
static bool read_line(FILE *in, char *line, FILE *out)
{
    for (size_t length = 0; length < LONGEST_LINE; length++) {
        int c = getc(in);
        if (c == EOF || c == '\n') {
            line[length] = '\0';
            return c == '\n';
        }
        line[length] = (char)c;
    }
    send_error(out, "the line is too long");
    return false;
}

static void converse(drover_server *server, FILE *in, FILE *out)
{
    static char line[LONGEST_LINE];
    drover_pq_own *own = drover_server_data(server);
    /* Once for each client: a session must not move to a new connection halfway. */
    PGconn *conn = drover_pq_own_get(own);
    if (!conn)
        send_error(out, drover_pq_own_error(own));
    while (conn && read_line(in, line, out) && answer(conn, line, out))
        continue;
}

static FILE *open_stream(int fd, const char *mode)
{
    FILE *stream = fdopen(fd, mode);
    if (!stream && fd >= 0)
        close(fd);
    return stream;
}

static void serve(drover_server *server, drover_client *client)
{
    FILE *out = open_stream(dup(drover_client_fd(client)), "w");
    FILE *in = open_stream(drover_client_fd(client), "r");
    if (in && out)
        converse(server, in, out);
    if (out)
        fclose(out);
    if (in)
        fclose(in);
    /* After the hang-up, so that the client does not wait for it. */
    drover_pq_own_reset(drover_server_data(server));
}

static void close_backend(drover_server *server)
{
    drover_pq_own_close(drover_server_data(server));
}

static int run(drover_server *server, drover_config *config, int port)
{
    drover_config_listen(config, "127.0.0.1", port);
    drover_config_set(config, DROVER_NUM_INIT_CHILDREN, CHILDREN);
    drover_config_set(config, DROVER_CHILD_MAX_CONNECTIONS, CLIENTS_PER_CHILD);
    /* The child that became idle last goes next, so only as many connect as are needed at once. */
    drover_config_set(config, DROVER_SERIALIZE_ACCEPT, DROVER_SERIALIZE_ON);

    drover_server_on_log(server, drover_log_to_stderr);
    drover_server_on_connection(server, serve);
    drover_server_on_exit(server, DROVER_ROLE_CHILD, close_backend);
    if (drover_server_run(server, config) == 0)
        return 0;
    fprintf(stderr, "pq_server: %s\n", drover_server_error(server));
    return 1;
}

int main(int argc, char **argv)
{
    char *end = NULL;
    long port = argc == 2 || argc == 3 ? strtol(argv[1], &end, 10) : 0;
    if (port < 1 || port > 65535 || *end) {
        fprintf(stderr, "usage: pq_server PORT [CONNINFO]\n");
        return 2;
    }
    /* Made before the fork, but each child opens a connection of its own. */
    drover_pq_own *own = NULL;
    int error = drover_pq_own_new(&own, argc == 3 ? argv[2] : "");
    drover_server *server = drover_server_new(own);
    drover_config *config = drover_config_new();

    int status = 1;
    if (error || !server || !config)
        fprintf(stderr, "pq_server: out of memory\n");
    else
        status = run(server, config, (int)port);
    drover_config_free(config);
    drover_server_free(server);
    drover_pq_own_free(own);
    return status;
}
