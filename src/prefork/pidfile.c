/*
 * pidfile.c - the pid file. Its lock says whether a server runs; its text only says which.
 * The lock belongs to the open file, so it passes to an upgraded binary with the descriptor,
 * without a gap and without root. Forked processes close theirs, so it ends with the supervisor.
 */
#include "prefork/pidfile.h"

#include <fcntl.h>
#include <sys/stat.h>

static bool leads_to(const char *path, int fd)
{
    struct stat named, opened;
    return path && stat(path, &named) == 0 && fstat(fd, &opened) == 0 &&
           named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

static pid_t written_pid(int fd)
{
    char text[16] = "";
    long pid = pread(fd, text, sizeof text - 1, 0) > 0 ? strtol(text, NULL, 10) : 0;
    return pid > 0 && pid <= INT32_MAX ? (pid_t)pid : -EAGAIN;
}

/* Returns the descriptor; -EAGAIN if another holds the file; or another error. */
static int try_lock(const char *path)
{
    /* Apart, since O_CREAT may not open another user's file in a sticky directory. */
    int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW;
    int fd = open(path, flags);
    if (fd < 0 && errno == ENOENT)
        fd = open(path, flags | O_CREAT, 0644);
    if (fd < 0)
        return -errno;
    struct flock lock = { .l_type = F_WRLCK };
    int error = fcntl(fd, F_OFD_SETLK, &lock) < 0 ? -errno : 0;
    if (!error && !leads_to(path, fd))
        error = -EAGAIN; /* its last holder removed it meanwhile */
    if (error)
        close(fd);
    return error ? error : fd;
}

static int report_holder(drover_server *server, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    pid_t holder = fd < 0 ? -ESRCH : drover__pidfile_read(fd);
    close_fd(&fd);
    if (holder < 0)
        return drover__fail(server, -EEXIST, "pid file \"%s\" is locked by another process", path);
    return drover__fail(server, -EEXIST,
                        "a server is already running: pid file \"%s\" is locked by pid %d", path,
                        holder);
}

int drover__pidfile_lock(drover_server *server)
{
    const char *path = server->first_config->text[DROVER_PID_FILE];
    if (server->pid_fd >= 0 && leads_to(path, server->pid_fd))
        return 0;
    close_fd(&server->pid_fd);
    if (!path)
        return 0;
    int fd = try_lock(path);
    for (int attempt = 0; fd == -EAGAIN && pause_before_retry(attempt); attempt++)
        fd = try_lock(path);
    if (fd == -EAGAIN)
        return report_holder(server, path);
    if (fd < 0) {
        errno = -fd;
        return drover__fail_errno(server, "could not open pid file \"%s\"", path);
    }
    server->pid_fd = fd;
    server->made_pid_file = true;
    outcome_report_file(server, path);
    if (ftruncate(fd, 0) < 0 || fchown(fd, server->uid, server->gid) < 0)
        return drover__fail_errno(server, "could not take over pid file \"%s\"", path);
    return 0;
}

int drover__pidfile_write(drover_server *server)
{
    char text[16];
    int size = snprintf(text, sizeof text, "%d\n", server->supervisor);
    errno = ENOSPC; /* what a short write means */
    if (server->pid_fd >= 0 && (pwrite(server->pid_fd, text, (size_t)size, 0) != size ||
                                ftruncate(server->pid_fd, size) < 0))
        return drover__fail_errno(server, "could not write pid file \"%s\"",
                                  server->first_config->text[DROVER_PID_FILE]);
    return 0;
}

void drover__pidfile_remove(drover_server *server)
{
    const char *path = server->first_config->text[DROVER_PID_FILE];
    /* Without root the directory may be closed to us; then at least no pid stays behind. */
    if (server->pid_fd >= 0 && leads_to(path, server->pid_fd) && unlink(path) < 0 &&
        ftruncate(server->pid_fd, 0) < 0)
        drover__log(server, DROVER_LOG_WARNING, "could not remove pid file \"%s\"", path);
    close_fd(&server->pid_fd);
}

void drover__pidfile_hand_over(drover_server *server)
{
    if (written_pid(server->pid_fd) == server->supervisor)
        drover__pidfile_remove(server);
    close_fd(&server->pid_fd);
}

pid_t drover__pidfile_read(int fd)
{
    struct flock lock = { .l_type = F_WRLCK };
    if (fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type == F_UNLCK)
        return -ESRCH;
    return written_pid(fd);
}
