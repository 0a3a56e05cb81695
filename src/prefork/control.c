/*
 * control.c - both ends of the control socket: one byte asks, and an outcome answers.
 * The socket has an abstract name, made from the pid file's inode and the pid in it, so it leaves
 * nothing behind. Such a name has no permissions; each end checks the other's credentials instead.
 */
#include "prefork/control.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "prefork/pidfile.h"
#include "prefork/process.h"

#define NO_COMMAND (-1)
#define COMMAND_TIMEOUT_US (5 * US_PER_S)
#define ACCEPT_RETRY_US (100 * US_PER_MS)
/* After its last word the supervisor still has to return to the application, and exit. */
#define EXIT_TIMEOUT_US (5 * US_PER_S)

static socklen_t name_socket(int pid_fd, pid_t pid, struct sockaddr_un *address)
{
    struct stat file = { 0 };
    fstat(pid_fd, &file);
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "drover/%d/%" PRIuMAX, pid, (uintmax_t)file.st_ino);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static struct ucred peer_of(int fd)
{
    struct ucred peer = { .uid = (uid_t)-1 };
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer });
    return peer;
}

int drover__control_open(struct control *control)
{
    drover_server *server = control->server;
    if (server->pid_fd < 0)
        return 0;
    struct sockaddr_un address;
    socklen_t size = name_socket(server->pid_fd, server->supervisor, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    control->fd = fd;
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 ||
        listen(fd, MAX_CONTROL_CALLERS) < 0)
        return drover__fail_errno(server, "could not open the control socket");
    return 0;
}

static void dismiss(struct control *control, size_t index)
{
    assert(index < control->caller_count);
    close(control->callers[index].fd);
    control->callers[index] = control->callers[--control->caller_count];
}

void drover__control_close(struct control *control)
{
    close_fd(&control->fd);
    while (control->caller_count)
        dismiss(control, 0);
}

void drover__control_answer(struct control *control, enum drover_command command, int error,
                            const char *text)
{
    for (size_t i = control->caller_count; i-- > 0;) {
        if (control->callers[i].command == (int)command) {
            outcome_send(control->callers[i].fd, error, text);
            dismiss(control, i);
        }
    }
}

/* Closing with a command unread would reset the connection, and lose the answer. */
static void turn_away(int fd, int error, const char *text)
{
    char command;
    outcome_send(fd, error, text);
    shutdown(fd, SHUT_RD);
    recv(fd, &command, 1, 0);
    close(fd);
}

static void take_callers(struct control *control)
{
    for (int i = 0; i < MAX_CONTROL_CALLERS; i++) {
        int fd = accept4(control->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0) {
            control->resume_us = errno == EAGAIN ? 0 : clock_now_us() + ACCEPT_RETRY_US;
            return;
        }
        uid_t uid = peer_of(fd).uid;
        if (uid != 0 && uid != geteuid())
            turn_away(fd, -EPERM, "only root and the server's own user may give it commands");
        else if (control->caller_count == MAX_CONTROL_CALLERS)
            turn_away(fd, -EBUSY, "too many commands are waiting");
        else
            control->callers[control->caller_count++] =
                (struct control_caller){ fd, NO_COMMAND, clock_now_us() };
    }
}

static void obey(struct control *control, size_t index, int command)
{
    control->callers[index].command = command;
    int error = control->obey(control, command);
    if (error == ANSWER_LATER)
        return;
    outcome_send(control->callers[index].fd, error, control->server->error);
    dismiss(control, index);
}

void drover__control_serve(struct control *control)
{
    take_callers(control);
    /* Obeying one caller may dismiss others. Whoever is missed for that is heard the next time. */
    for (size_t i = control->caller_count; i-- > 0;) {
        if (i >= control->caller_count)
            continue;
        const struct control_caller *caller = &control->callers[i];
        unsigned char command;
        ssize_t size = recv(caller->fd, &command, 1, 0);
        bool silent = size < 0 && errno == EAGAIN;
        if (size == 1 && caller->command == NO_COMMAND)
            obey(control, i, command);
        else if (!silent || (caller->command == NO_COMMAND &&
                             clock_now_us() - caller->connected_us > COMMAND_TIMEOUT_US))
            dismiss(control, i);
    }
}

/* Returns a socket that is connected to the server of the open pid file, or an error. */
static int call(int pid_fd, pid_t *pid)
{
    *pid = drover__pidfile_read(pid_fd);
    if (*pid < 0)
        return *pid;
    struct sockaddr_un address;
    socklen_t size = name_socket(pid_fd, *pid, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    int error = connect(fd, (struct sockaddr *)&address, size) < 0 ? -errno : 0;
    if (!error && peer_of(fd).pid != *pid)
        error = -ECONNREFUSED;
    if (error)
        close(fd);
    return error ? error : fd;
}

static int call_with_retries(const char *pid_file, pid_t *pid)
{
    int pid_fd = open(pid_file, O_RDONLY | O_CLOEXEC);
    if (pid_fd < 0)
        return errno == ENOENT ? -ESRCH : -errno;
    int fd = call(pid_fd, pid);
    /* The file may be changing hands. */
    for (int i = 0; (fd == -EAGAIN || fd == -ECONNREFUSED) && pause_before_retry(i); i++)
        fd = call(pid_fd, pid);
    close(pid_fd);
    return fd;
}

static void wait_for_exit(pid_t pid)
{
    int64_t deadline_us = clock_now_us() + EXIT_TIMEOUT_US;
    struct timespec pause = timespec_from_us(2 * US_PER_MS);
    while (drover__process_exists(pid) && clock_now_us() < deadline_us)
        nanosleep(&pause, NULL);
}

int drover_control(const char *pid_file, enum drover_command command, char *message, size_t size)
{
    pid_t pid = 0;
    int fd = call_with_retries(pid_file, &pid);
    if (fd == -ESRCH)
        (void)snprintf(message, size, "no server is running (pid file \"%s\")", pid_file);
    else if (fd < 0)
        (void)snprintf(message, size, "could not reach the server of pid file \"%s\": %s", pid_file,
                       strerror(-fd));
    if (fd < 0)
        return fd;

    struct outcome outcome;
    send(fd, &(unsigned char){ (unsigned char)command }, 1, MSG_NOSIGNAL);
    bool answered = outcome_receive(fd, &outcome);
    close(fd);
    if (!answered) {
        (void)snprintf(message, size, "the server (pid %d) ended without an answer", pid);
        return -ECONNRESET;
    }
    if (!outcome.error && command_is_stop((int)command))
        wait_for_exit(pid);
    (void)snprintf(message, size, "%s", outcome.text);
    return outcome.error;
}
