/*
 * systemd.c - the protocols of sd_notify(3) and sd_listen_fds(3). Both are declared stable, and are
 * too small to be worth making every user of the library link libsystemd.
 */
#include "prefork/systemd.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#define FIRST_PASSED_FD 3

void drover__systemd_notify(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    size_t length = path ? strlen(path) : 0;
    if (length == 0 || length >= sizeof address.sun_path || (path[0] != '/' && path[0] != '@'))
        return;
    memcpy(address.sun_path, path, length + 1);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    /* A manager whose queue is full gets a moment, but never stalls the supervisor for good. */
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ .tv_sec = 1 },
               sizeof(struct timeval));
    sendto(fd, state, strlen(state), MSG_NOSIGNAL, (const struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
    close(fd);
}

void drover__systemd_notify_reloading(void)
{
    char state[64];
    (void)snprintf(state, sizeof state, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_now_us());
    drover__systemd_notify(state);
}

void drover__systemd_notify_main(pid_t pid)
{
    char state[64];
    (void)snprintf(state, sizeof state, "MAINPID=%d\nREADY=1", pid);
    drover__systemd_notify(state);
}

static long number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

int drover__systemd_take_sockets(drover_server *server)
{
    long count = number_in("LISTEN_PID") == getpid() ? number_in("LISTEN_FDS") : 0;
    if (count <= 0)
        return 0;
    int error = 0;
    if (count > DROVER_MAX_LISTENERS)
        error = drover__fail(server, -EINVAL, "systemd passed more than %d sockets",
                             DROVER_MAX_LISTENERS);
    const char *names = getenv("LISTEN_FDNAMES");
    for (int fd = FIRST_PASSED_FD; !error && fd < FIRST_PASSED_FD + count; fd++) {
        if (drover__is_listening_stream(fd))
            drover__listeners_inherit(server, fd, ORIGIN_ACTIVATED, &names);
        else
            error = drover__fail(server, -EINVAL,
                                 "descriptor %d from systemd is not a listening stream socket", fd);
    }
    unsetenv("LISTEN_PID");
    unsetenv("LISTEN_FDS");
    unsetenv("LISTEN_FDNAMES");
    return error;
}
