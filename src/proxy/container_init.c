#include "proxy/container_init.h"

#include "base/span.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS_OF_SIGNALS = 128 };

static pid_t supervisor_in_charge(const char *pid_file, pid_t last_known)
{
    char text[16] = "";
    int fd = open(pid_file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return last_known;
    pid_t pid = read(fd, text, sizeof text - 1) > 0 ? (pid_t)strtol(text, NULL, 10) : 0;
    close(fd);
    return pid > 1 && kill(pid, 0) == 0 ? pid : last_known;
}

static int wait_for_last_supervisor(const sigset_t *signals, const char *pid_file, pid_t supervisor)
{
    while (kill(supervisor, 0) == 0) {
        siginfo_t info;
        int number = sigwaitinfo(signals, &info), status;
        supervisor = supervisor_in_charge(pid_file, supervisor);
        /* What a terminal sends has reached the whole process group already. */
        if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL)
            kill(supervisor, number);
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            if (pid == supervisor)
                return WIFEXITED(status) ? WEXITSTATUS(status)
                                         : STATUS_OF_SIGNALS + WTERMSIG(status);
    }
    return EXIT_FAILURE;
}

/* A container's runtime may have passed listening sockets to process 1, as systemd does. */
static bool inherit_sockets(void)
{
    char pid[16];
    const char *meant_for = getenv("LISTEN_PID");
    (void)snprintf(pid, sizeof pid, "%d", getpid());
    return !meant_for || strcmp(meant_for, "1") != 0 || setenv("LISTEN_PID", pid, 1) == 0;
}

bool container_init_fork(const char *pid_file)
{
    static const int numbers[] = { SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2 };
    sigset_t signals, before;
    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
        sigaddset(&signals, numbers[i]);
    sigprocmask(SIG_BLOCK, &signals, &before);
    (void)signal(SIGCHLD, SIG_DFL);
    (void)fflush(NULL);
    pid_t supervisor = fork();
    if (supervisor > 0) {
        closefrom(STDERR_FILENO + 1);
        _exit(wait_for_last_supervisor(&signals, pid_file, supervisor));
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return supervisor == 0 && inherit_sockets();
}
