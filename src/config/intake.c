#include "config/intake.h"

#include "base/clock.h"
#include "config/files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* One that has become another user, as sudo does, cannot be killed. */
#define DYING_US US_PER_S
enum { OUTPUT_LOOK_MS = 100, EXIT_LOOK_MS = 1 };

/* -EAGAIN if there is no more for now. */
static int read_to_end(int fd, struct buffer *out)
{
    while (buffer_size(out) <= MAX_FILE_SIZE) {
        if (!buffer_reserve(out, 4096))
            return -ENOMEM;
        ssize_t got = read(fd, out->data + out->end, out->capacity - out->end);
        if (got == 0)
            return 0;
        if (got > 0)
            out->end += (uint32_t)got;
        else if (errno != EINTR)
            return -errno;
    }
    return -EFBIG;
}

int intake_file(const char *path, struct buffer *out)
{
    /* Without O_NONBLOCK, a FIFO would hang the supervisor. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return -errno;
    struct stat status;
    int error = -EINVAL;
    if (fstat(fd, &status) < 0)
        error = -errno;
    else if (S_ISDIR(status.st_mode))
        error = -EISDIR;
    else if (S_ISREG(status.st_mode) || strcmp(path, "/dev/null") == 0)
        error = read_to_end(fd, out);
    close(fd);
    return error;
}

static bool is_in_foreground(void)
{
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (terminal < 0)
        return false;
    bool ours = tcgetpgrp(terminal) == getpgrp();
    close(terminal);
    return ours;
}

/* Not popen(): the command must not inherit the signals that we block or ignore. */
static int start_shell(const char *command, int output_fd, bool own_group, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, ignored;
    sigemptyset(&none);
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGPIPE);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &ignored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              (own_group ? POSIX_SPAWN_SETPGROUP : 0));
    posix_spawn_file_actions_init(&actions);
    char *const argv[] = { "sh", "-c", (char *)command, NULL };
    int error = posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (!error)
        error = posix_spawn(pid, "/bin/sh", &actions, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -error;
}

static int read_output(int fd, struct buffer *out, int64_t deadline)
{
    int error = fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? -errno : -EAGAIN;
    while (error == -EAGAIN) {
        if (clock_now_us() >= deadline)
            return -ETIMEDOUT;
        poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, OUTPUT_LOOK_MS);
        error = read_to_end(fd, out);
    }
    return error;
}

static int await_exit(pid_t pid, int64_t deadline)
{
    int status = -1;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        if (clock_now_us() >= deadline)
            return -ETIMEDOUT;
        poll(NULL, 0, EXIT_LOOK_MS);
    }
    return status == 0 ? 0 : -ECHILD;
}

int intake_command(const char *command, struct buffer *out)
{
    int64_t deadline = clock_now_us() + MAX_COMMAND_SECONDS * US_PER_S;
    /* A group can be killed whole, but only the terminal's own may prompt there. */
    bool own_group = !is_in_foreground();
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    pid_t pid = 0;
    int error = start_shell(command, ends[1], own_group, &pid);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        return error;
    }
    error = read_output(ends[0], out, deadline);
    close(ends[0]);
    if (!error && (error = await_exit(pid, deadline)) != -ETIMEDOUT)
        return error;
    kill(own_group ? -pid : pid, SIGKILL);
    await_exit(pid, clock_now_us() + DYING_US);
    return error;
}
