/* subject_clients.c - the server under test: how its children, lobby and helper treat clients. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <event2/event.h>

#include "subject.h"

static char longest_note[DROVER_MAX_NOTE + 1];

static const char *the_note(void)
{
    for (size_t i = 0; i < sizeof longest_note; i++)
        longest_note[i] = (char)(i % 251);
    return longest_note;
}

static struct reply describe(drover_server *server, const drover_client *client)
{
    int fd = drover_client_fd(client), nodelay = 0;
    getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &nodelay, &(socklen_t){ sizeof nodelay });
    size_t size;
    const void *note = drover_client_note(client, &size);
    const struct sockaddr_in *peer = (const void *)drover_client_address(client, NULL);
    struct reply reply = {
        .outcome = SERVED,
        .pid = getpid(),
        .role = drover_server_role(server),
        .generation = (int)drover_server_generation(server),
        .order = ++tally_of(server)->connections,
        .note_size = (int)size,
        .note_intact = size && memcmp(note, the_note(), size) == 0,
        .waited = (int)drover_client_waited(client),
        .peer_port = peer->sin_family == AF_UNIX ? 0 : ntohs(peer->sin_port),
        .nodelay = nodelay,
        .nonblocking = fcntl(fd, F_GETFL) & O_NONBLOCK,
    };
    snprintf(reply.listener, sizeof reply.listener, "%s", drover_client_listener(client));
    return reply;
}

static void answer(int fd, struct reply reply, int outcome)
{
    reply.outcome = outcome;
    reply.marker = options.marker;
    send(fd, &reply, sizeof reply, 0);
}

static void fork_and_terminate(void)
{
    pid_t worker = fork();
    if (worker == 0)
        _exit((int)sleep(5));
    int status = 0;
    if (worker < 0 || kill(worker, SIGTERM) < 0 || waitpid(worker, &status, 0) != worker ||
        !WIFSIGNALED(status))
        abort();
}

/* And the first variable of the environment, whose place a long title takes. */
static void log_masks_of_program(void)
{
    char *arguments[] = { "grep", "-aE", "^Sig(Blk|Ign)", "/proc/self/status", NULL };
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    pid_t pid;
    if (posix_spawnp(&pid, arguments[0], NULL, &attributes, arguments, environ) != 0)
        abort();
    waitpid(pid, NULL, 0);
    posix_spawnattr_destroy(&attributes);
    fprintf(stderr, "first variable: %s\n", environ[0]);
}

static void *volatile leaked;

static void misbehave(drover_server *server, char request)
{
    if (request == ASK_HANG) {
        for (;;)
            pause();
    }
    for (int ms = 0; request == ASK_WORK && ms < WORK_MS; ms += 10) {
        drover_server_heartbeat(server);
        usleep(10000);
    }
    if (request == ASK_GROW &&
        mmap(NULL, GROWTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1,
             0) == MAP_FAILED)
        abort();
    /* Several, since a stale register or stack slot may still point to one. */
    for (int i = 0; request == ASK_LEAK && i < 10; i++)
        leaked = malloc(LEAK);
    if (request == ASK_EXIT)
        _exit(7);
}

/* Returns false once the client is gone. */
static bool take_request(drover_server *server, int fd, const struct reply *reply)
{
    char request;
    if (read(fd, &request, 1) != 1)
        return false;
    misbehave(server, request);
    if (request == ASK_SPAWN)
        log_masks_of_program();
    if (request == ASK_TITLE)
        drover_server_set_title(server, "app\ndb %0500d", 0);
    if (request == ASK_RETIRE)
        drover_server_retire(server);
    if (request == ASK_FORK)
        fork_and_terminate();
    if (request == ASK_DISCOUNT)
        drover_server_discount_client(server);
    if (request == ASK_LOG || request == ASK_LOG_AND_DIE) {
        char line[LONG_LINE + 1] = "";
        memset(line, '#', LONG_LINE);
        drover_log_to_stderr(server, DROVER_LOG_INFO, line);
    }
    if (request == ASK_LOG_AND_DIE)
        raise(SIGKILL);
    answer(fd, *reply, SERVED);
    return true;
}

static bool await_request(drover_server *server, int fd, const struct reply *reply)
{
    struct pollfd fds[] = { { fd, POLLIN, 0 }, { drover_server_phase_fd(server), POLLIN, 0 } };
    while (!fds[0].revents) {
        if (poll(fds, 2, -1) > 0 && fds[1].revents &&
            drover_server_phase(server) >= DROVER_PHASE_EXPIRED) {
            answer(fd, *reply, CLOSED_AT_DEADLINE);
            return false;
        }
    }
    return true;
}

void serve_blocking(drover_server *server, drover_client *client)
{
    struct tally *tally = tally_of(server);
    int busy = ++tally->busy, most = tally->most_busy;
    while (most < busy && !atomic_compare_exchange_weak(&tally->most_busy, &most, busy))
        continue;
    int fd = drover_client_fd(client);
    struct reply reply = describe(server, client);
    while ((!options.watch_phase || await_request(server, fd, &reply)) &&
           take_request(server, fd, &reply))
        continue;
    close(fd);
    tally->busy--;
}

struct connection {
    drover_server *server;
    struct reply reply;
    struct event *event;
};

static void on_request(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct connection *connection = context;
    if (take_request(connection->server, fd, &connection->reply))
        return;
    event_free(connection->event);
    close(fd);
    drover_server_connection_ended(connection->server);
    free(connection);
}

void serve_evented(drover_server *server, drover_client *client)
{
    struct connection *connection = malloc(sizeof *connection);
    *connection = (struct connection){ server, describe(server, client), NULL };
    connection->event = event_new(drover_server_base(server), drover_client_fd(client),
                                  EV_READ | EV_PERSIST, on_request, connection);
    event_add(connection->event, NULL);
}

void refuse(drover_server *server, drover_client *client, enum drover_refusal reason)
{
    int fd = drover_client_fd(client);
    answer(fd, describe(server, client), (int)reason);
    close(fd);
}

void count_dequeued(drover_server *server, drover_client *client, bool passed_on)
{
    (void)client;
    ++*(passed_on ? &tally_of(server)->passed_on : &tally_of(server)->not_passed_on);
}

struct relay {
    drover_server *server;
    int fds[2];
    struct event *events[2];
};

static void on_relay(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct relay *relay = context;
    char bytes[256];
    ssize_t size = read(fd, bytes, sizeof bytes);
    if (size > 0 && write(relay->fds[fd == relay->fds[0]], bytes, (size_t)size) == size)
        return;
    for (int i = 0; i < 2; i++) {
        event_free(relay->events[i]);
        close(relay->fds[i]);
    }
    drover_server_release(relay->server);
    free(relay);
}

static void start_relay(drover_server *server, drover_client *client)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
        abort();
    struct relay *relay = malloc(sizeof *relay);
    *relay = (struct relay){ .server = server, .fds = { drover_client_fd(client), pair[0] } };
    for (int i = 0; i < 2; i++) {
        relay->events[i] = event_new(drover_server_base(server), relay->fds[i],
                                     EV_READ | EV_PERSIST, on_relay, relay);
        event_add(relay->events[i], NULL);
    }
    drover_server_hold(server);
    if (drover_client_queue(client, pair[1], the_note(), 10) != 0)
        abort();
}

static drover_server *lobby;

static int find_timer(const struct event_base *base, const struct event *event, void *found)
{
    (void)base;
    if (event_get_fd(event) >= 0)
        return 0;
    *(const struct event **)found = event;
    return 1;
}

/* The library's own too: for the lobby, time stands still. */
static void stop_timers(void)
{
    struct event *timer;
    while (event_base_foreach_event(drover_server_base(lobby), find_timer, &timer))
        event_del(timer);
}

static void on_first_byte(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    drover_client *client = context;
    char request = 0;
    recv(fd, &request, 1, MSG_PEEK);
    if (request == ASK_HANG) {
        misbehave(lobby, request);
    } else if (request == ASK_RELAY) {
        start_relay(lobby, client);
    } else if (request == ASK_CANCEL || request == 0) {
        if (recv(fd, &request, 1, 0) == 1)
            answer(fd, describe(lobby, client), SERVED);
        drover_client_take(client);
        close(fd);
    } else if (drover_client_queue(client, fd, the_note(), DROVER_MAX_NOTE + 1) != -EMSGSIZE ||
               drover_client_queue(client, fd, the_note(),
                                   request == ASK_NOTE ? DROVER_MAX_NOTE : 0) != 0) {
        abort();
    }
    if (options.no_timers)
        stop_timers();
}

void inspect_arrival(drover_server *server, drover_client *client)
{
    lobby = server;
    event_base_once(drover_server_base(server), drover_client_fd(client), EV_READ, on_first_byte,
                    client, NULL);
}

static void fill_board(const drover_server *server, struct board *board)
{
    drover_snapshot *snapshot = drover_snapshot_new(server);
    memcpy(&board->tally, tally_of(server), sizeof board->tally);
    board->helper_marker = options.marker;
    board->count = drover_snapshot_count(snapshot);
    for (enum drover_total total = 0; total < TOTALS; total++)
        board->totals[total] = drover_snapshot_total(snapshot, total);
    for (size_t i = 0; i < board->count; i++) {
        for (enum drover_field field = 0; field < FIELDS; field++)
            board->rows[i][field] = drover_snapshot_field(snapshot, i, field);
    }
    drover_snapshot_free(snapshot);
}

static void on_status_request(evutil_socket_t listener, short events, void *server)
{
    (void)events;
    static struct board board;
    int fd = accept(listener, NULL, NULL);
    if (fd < 0)
        return;
    fill_board(server, &board);
    send(fd, &board, offsetof(struct board, rows) + board.count * sizeof board.rows[0], 0);
    close(fd);
}

static struct event *status_event;

int start_status_helper(drover_server *server)
{
    int listener = drover_server_socket(server, drover_server_helper_name(server), 0);
    if (listener < 0 || drover_server_socket(server, "status", 1) != -ENOENT)
        return drover_server_fail(server, "the helper has not exactly one socket");
    status_event = event_new(drover_server_base(server), listener, EV_READ | EV_PERSIST,
                             on_status_request, server);
    return event_add(status_event, NULL);
}

void stop_status_helper(drover_server *server)
{
    (void)server;
    event_del(status_event);
}
