/*
 * harness.c - the subject's life within one test.
 * The test process adopts every orphan, so "no process is left" is simply that wait() finds none.
 * Every test ends with that check, and with those for files left behind and for sanitizer reports.
 */
#include "harness.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "scratch.h"

struct subject subject;
char answer[1024];

const char *log_text(void)
{
    static char *text;
    static size_t capacity;
    FILE *file = fopen("log", "re");
    bool any = file && getdelim(&text, &capacity, '\0', file) > 0;
    if (file)
        fclose(file);
    return any ? text : "";
}

int count_in_log(const char *text)
{
    int count = 0;
    const char *at = log_text(), *end = at + strlen(at);
    while ((at = memmem(at, (size_t)(end - at), text, strlen(text))) != NULL) {
        at += strlen(text);
        count++;
    }
    return count;
}

void assert_contains(const char *text, const char *part)
{
    ck_assert_msg(strstr(text, part), "\"%s\" is not in: %.2000s", part, text);
}

void give_up(const char *file, int line, const char *condition)
{
    ck_abort_msg("%s:%d: waited in vain for %s; the log:\n%.2500s", file, line, condition,
                 log_text());
}

/* The file is replaced in one step, since the subject may be reading it. */
static char settings[4096];

__attribute__((format(printf, 1, 0))) static void add_settings(const char *format, va_list values)
{
    size_t length = strlen(settings);
    settings[length++] = ' ';
    vsnprintf(settings + length, sizeof settings - length, format, values);
    FILE *file = fopen("settings.new", "we");
    ck_assert_ptr_nonnull(file);
    fputs(settings, file);
    fclose(file);
    ck_assert_int_eq(rename("settings.new", "settings"), 0);
}

void configure(enum kind kind, const char *format, ...)
{
    static const char *const kinds[] = {
        [POSIX] = "serialize=1 lock=0", [SYSV] = "serialize=1 lock=1",
        [EPOLL] = "serialize=1 lock=2", [UNGATED] = "serialize=2",
        [EVENTED] = "evented=1",
    };
    snprintf(settings, sizeof settings, "pid_file=" PID_FILE " unix=" SOCKET_FILE " %s",
             kinds[kind]);
    va_list values;
    va_start(values, format);
    add_settings(format, values);
    va_end(values);
}

void amend(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    add_settings(format, values);
    va_end(values);
}

static void pass_socket(void)
{
    char pid[16];
    dup2(subject.passed_fd, 3);
    fcntl(3, F_SETFD, 0);
    snprintf(pid, sizeof pid, "%d", getpid());
    if (subject.activated) {
        setenv("LISTEN_PID", pid, 1);
        setenv("LISTEN_FDS", "1", 1);
        setenv("LISTEN_FDNAMES", "activated", 1);
    }
}

pid_t launch(void)
{
    unlink("log");
    int log = open("log", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    pid_t pid = fork();
    ck_assert_int_ge(pid, 0);
    if (pid == 0) {
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        if (subject.own_group)
            setpgid(0, 0);
        if (subject.passed_fd)
            pass_socket();
        execl("./" PROGRAM_LINK, "subject", "settings", (char *)NULL);
        _exit(127);
    }
    close(log);
    return pid;
}

/* The number that stands just before the text. */
static int number_before(const char *text)
{
    const char *at = strstr(log_text(), text);
    ck_assert_ptr_nonnull(at);
    while (at[-1] != ' ')
        at--;
    return (int)strtol(at, NULL, 10);
}

void await_start(void)
{
    WAIT_UNTIL(count_in_log(" for status\n") > 0);
    subject.status_port = number_before(" for status\n");
    subject.port = (int)strtol(strstr(log_text(), "has port ") + strlen("has port "), NULL, 10);
    /* Commands are heard only after the first forks; there is no command of this number. */
    if (access(PID_FILE, F_OK) == 0)
        ck_assert_int_eq(command((enum drover_command)99), -EINVAL);
    WAIT_UNTIL(children(DROVER_STATE_STARTING) == 0 && all_asleep());
}

void assert_start_fails(const char *message)
{
    ck_assert_int_eq(exit_status_of(launch()), 1);
    assert_contains(log_text(), message);
}

int exit_status_of(pid_t pid)
{
    int status = 0;
    WAIT_UNTIL(waitpid(pid, &status, WNOHANG) == pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

bool has_ended(pid_t pid)
{
    waitpid(pid, NULL, WNOHANG);
    return kill(pid, 0) < 0;
}

static bool none_is_left(void)
{
    pid_t pid;
    do
        pid = waitpid(-1, NULL, WNOHANG);
    while (pid > 0);
    return pid < 0;
}

void await_end_of_all(void)
{
    WAIT_UNTIL(none_is_left());
}

pid_t pid_in_file(void)
{
    char text[32] = "";
    int fd = open(PID_FILE, O_RDONLY | O_CLOEXEC);
    ck_assert_int_gt(read(fd, text, sizeof text - 1), 0);
    close(fd);
    return (pid_t)strtol(text, NULL, 10);
}

int command(enum drover_command which)
{
    int error = drover_control(PID_FILE, which, answer, sizeof answer);
    if (!error && which == DROVER_COMMAND_UPGRADE)
        subject.pid = pid_in_file();
    return error;
}

void assert_reloads(void)
{
    ck_assert_msg(command(DROVER_COMMAND_RELOAD) == 0, "%s", answer);
}

static void set_up(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    ck_assert_int_eq(symlink(SUBJECT_PROGRAM, PROGRAM_LINK), 0);
    umask(022);
    signal(SIGPIPE, SIG_IGN);
}

static void tear_down(void)
{
    int error = command(DROVER_COMMAND_STOP_FAST);
    ck_assert_msg(error == 0 || error == -ESRCH, "%s", answer);
    await_end_of_all();
    ck_assert_msg(!count_in_log("Sanitizer") && !count_in_log("runtime error"), "%.3000s",
                  log_text());
    unlink("log");
    unlink("settings");
    unlink(PROGRAM_LINK);
    ck_assert_msg(count_entries(".") == 0, "the server has left a file behind");
}

TCase *add_case(Suite *suite, const char *name)
{
    TCase *tests = tcase_create(name);
    work_in_scratch(tests);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_set_timeout(tests, 100);
    suite_add_tcase(suite, tests);
    return tests;
}

int main(void)
{
    SRunner *runner = srunner_create(serving_suite());
    srunner_add_suite(runner, faults_suite());
    srunner_add_suite(runner, life_cycle_suite());
    srunner_add_suite(runner, upgrade_suite());
    srunner_add_suite(runner, lobby_suite());
    srunner_add_suite(runner, startup_suite());
    srunner_add_suite(runner, limits_suite());
    srunner_add_suite(runner, listeners_suite());
    srunner_add_suite(runner, signals_suite());
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
