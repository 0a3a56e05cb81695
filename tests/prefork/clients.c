/* clients.c - the subject's clients: single ones, and a load. All stay on loopback. */
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#include "harness.h"

#define MAX_THREADS 16

static int connect_to(const void *address, socklen_t size)
{
    struct timeval timeout = timeval_from_us(WAIT_LIMIT_US);
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (connect(fd, address, size) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

int try_dial(const char *host, int port)
{
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM }, *found;
    if (getaddrinfo(host, service, &hints, &found) != 0)
        return -EADDRNOTAVAIL;
    int fd = connect_to(found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return fd;
}

int dial(void)
{
    int fd = try_dial("127.0.0.1", subject.port);
    ck_assert_int_ge(fd, 0);
    return fd;
}

int dial_unix(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = connect_to(&address, sizeof address);
    ck_assert_int_ge(fd, 0);
    return fd;
}

/* With a reset, so that thousands of connections leave no port in TIME_WAIT. */
void hang_up(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    close(fd);
}

void say(int fd, enum request request)
{
    ck_assert_int_eq(write(fd, &(char){ (char)request }, 1), 1);
}

bool try_hear(int fd, struct reply *reply)
{
    ssize_t size;
    do
        size = recv(fd, reply, sizeof *reply, MSG_WAITALL);
    while (size < 0 && errno == EINTR);
    return size == sizeof *reply;
}

struct reply hear(int fd)
{
    struct reply reply;
    ck_assert_msg(try_hear(fd, &reply), "no reply; the log:\n%.2500s", log_text());
    return reply;
}

struct reply ask(int fd, enum request request)
{
    say(fd, request);
    struct reply reply = hear(fd);
    ck_assert_int_eq(reply.outcome, SERVED);
    return reply;
}

struct reply visit(void)
{
    int fd = dial();
    struct reply reply = ask(fd, ASK_WHO);
    hang_up(fd);
    return reply;
}

int occupy(pid_t *child)
{
    int fd = dial();
    pid_t pid = ask(fd, ASK_WHO).pid;
    if (child)
        *child = pid;
    return fd;
}

void assert_closed(int fd)
{
    char byte;
    ssize_t size = recv(fd, &byte, 1, 0);
    ck_assert_msg(size == 0 || (size < 0 && errno == ECONNRESET), "the connection is still open");
    close(fd);
}

/* The second is counted in naps, so that a stall of the whole machine counts as one. */
void assert_served_within_a_second(void)
{
    enum { NAP_MS = 10, NAPS = 1000 / NAP_MS };
    struct pollfd client = { .fd = dial(), .events = POLLIN };
    say(client.fd, ASK_WHO);
    for (int naps = 1; poll(&client, 1, NAP_MS) == 0; naps++)
        ck_assert_msg(naps < NAPS, "not served within a second; the log:\n%.2500s", log_text());
    ck_assert_int_eq(hear(client.fd).outcome, SERVED);
    hang_up(client.fd);
}

int listen_anywhere(int *port)
{
    struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    ck_assert_int_eq(listen(fd, 128), 0);
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address });
    *port = ntohs(address.sin_port);
    return fd;
}

static struct {
    pthread_t threads[MAX_THREADS];
    int count;
    char request;
    _Atomic bool stop;
    _Atomic int served, refused, dropped;
} load;

static void *keep_visiting(void *unused)
{
    while (!load.stop) {
        struct reply reply;
        int fd = try_dial("127.0.0.1", subject.port);
        if (fd == -ECONNREFUSED)
            load.refused++;
        else if (fd >= 0 && write(fd, &load.request, 1) == 1 && try_hear(fd, &reply) &&
                 reply.outcome == SERVED)
            load.served++;
        else
            load.dropped++;
        if (fd >= 0)
            hang_up(fd);
        usleep(300); /* other tests share the machine */
    }
    return unused;
}

void load_start(int threads, enum request request)
{
    ck_assert_int_le(threads, MAX_THREADS);
    load.request = (char)request;
    load.stop = false;
    load.served = load.refused = load.dropped = 0;
    for (load.count = 0; load.count < threads; load.count++)
        ck_assert_int_eq(pthread_create(&load.threads[load.count], NULL, keep_visiting, NULL), 0);
}

void load_await(int more_visits)
{
    int goal = load.served + more_visits;
    WAIT_UNTIL(load.served >= goal);
}

struct load_result load_stop(void)
{
    load.stop = true;
    while (load.count)
        pthread_join(load.threads[--load.count], NULL);
    return (struct load_result){ load.served, load.refused, load.dropped };
}

void load_stop_unharmed(void)
{
    struct load_result result = load_stop();
    ck_assert_int_gt(result.served, 0);
    ck_assert_int_eq(result.refused, 0);
    ck_assert_int_eq(result.dropped, 0);
}
