/* startup.c - listeners, the pid file, detaching, systemd, and giving up root. */
#include <fcntl.h>
#include <netinet/in.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "harness.h"

static bool has_ipv6(void)
{
    struct sockaddr_in6 address = { .sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    int fd = socket(AF_INET6, SOCK_STREAM, 0);
    bool bound = bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
    close(fd);
    return bound;
}

START_TEST(a_name_or_a_star_listens_on_every_family_there_is)
{
    start(POSIX, "children=3 host=%s", _i ? "*" : "localhost");
    visit();
    if (_i && has_ipv6())
        ask(try_dial("::1", subject.port), ASK_WHO);
}
END_TEST

START_TEST(a_start_that_fails_says_why_and_leaves_nothing)
{
    static const char *const failures[][2] = {
        { "children=20000", "num_init_children is 20000, but must be 1 to 16384" },
        { "port=70000", "port is 70000, but must be 0 to 65535" },
        { "unix=missing/socket", "Unix socket \"missing/socket\": No such file or directory" },
        { "pid_file=missing/pid", "pid file \"missing/pid\": No such file or directory" },
        { "user=no-such-user", "there is no such user" },
        { "group=no-such-group", "there is no group \"no-such-group\"" },
        { "adopt=2", "descriptor 2 is not a listening stream socket" },
        { "unix=settings", "Unix socket \"settings\": Address already in use" },
        { "name=a:b", "must have 1 to 31 bytes, and no colon" },
        { "name=a unix=socket name=b", "cannot have two names, \"a\" and \"b\"" },
        { "jitter=101", "child_recycle_jitter is 101, but must be 0 to 100" },
    };
    configure(SYSV, "detach=%d %s", _i % 2, failures[_i][0]);
    assert_start_fails(failures[_i][1]);
    ck_assert_int_eq(count_in_log("fatal"), 1);
    ck_assert_int_eq(access("settings", F_OK), 0);
}
END_TEST

START_TEST(a_second_server_takes_nothing_from_the_first)
{
    start(POSIX, "children=2");
    assert_start_fails("a server is already running");
    amend("pid_file=second");
    assert_start_fails("Unix socket \"socket\": Address already in use");

    FILE *file = fopen("settings", "we");
    fprintf(file, "port=%d", subject.port);
    fclose(file);
    char message[128];
    snprintf(message, sizeof message,
             "could not listen on 127.0.0.1 port %d: Address already in use", subject.port);
    assert_start_fails(message);
    ck_assert_int_eq(pid_in_file(), subject.pid);
    ask(dial_unix(SOCKET_FILE), ASK_WHO);
}
END_TEST

START_TEST(a_stale_pid_file_commands_nobody)
{
    FILE *file = fopen(PID_FILE, "we");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_FAST), -ESRCH);
    start(POSIX, "children=1");
    ck_assert_int_eq(pid_in_file(), subject.pid);
}
END_TEST

START_TEST(a_server_needs_no_pid_file)
{
    FILE *file = fopen("settings", "we");
    fputs("children=1", file);
    fclose(file);
    subject.pid = launch();
    await_start();
    visit();
    kill(subject.pid, SIGINT);
    ck_assert_int_eq(exit_status_of(subject.pid), 0);
}
END_TEST

START_TEST(a_unix_socket_gets_its_mode_and_group)
{
    gid_t group = geteuid() == 0 ? 1 : getegid();
    start(POSIX, "children=1 mode=0660 group=%d", group);
    struct stat status;
    ck_assert_int_eq(stat(SOCKET_FILE, &status), 0);
    ck_assert_int_eq(status.st_mode & 0777, 0660);
    ck_assert_int_eq(status.st_gid, group);
}
END_TEST

START_TEST(detaching_returns_once_the_server_listens)
{
    configure(POSIX, "children=2 detach=1");
    pid_t launcher = launch();
    ck_assert_int_eq(exit_status_of(launcher), 0);
    ck_assert_int_eq(ask(dial_unix(SOCKET_FILE), ASK_WHO).generation, 1);
    ck_assert_int_eq(getsid(pid_in_file()), pid_in_file());
    ck_assert_int_eq(command(DROVER_COMMAND_UPGRADE), 0);
}
END_TEST

START_TEST(a_passed_socket_is_used_kept_over_an_upgrade_and_left_listening)
{
    int port;
    subject.passed_fd = listen_anywhere(&port);
    subject.activated = _i;
    start(EPOLL, "children=2 %s", _i ? "" : "adopt=3");
    ck_assert_int_eq(subject.port, port);
    ck_assert_int_eq(access(SOCKET_FILE, F_OK), _i ? -1 : 0);
    ck_assert(visit().nodelay);
    ck_assert_msg(command(DROVER_COMMAND_UPGRADE) == 0, "%s", answer);
    WAIT_UNTIL(visit().generation == 2);
    reload("unix=added");
    ck_assert_int_eq(access("added", F_OK), _i ? -1 : 0);
    assert_contains(answer,
                    _i ? "needs a restart: the addresses to listen on" : "settings reloaded");
    struct reply reply = visit();
    ck_assert_str_eq(reply.listener, _i ? "activated" : "adopted");
    ck_assert_int_eq(command(DROVER_COMMAND_STOP_SMART), 0);
    dial();
}
END_TEST

__attribute__((format(printf, 2, 3))) static void expect_notice(int fd, const char *format, ...)
{
    char wanted[64], notice[256] = "";
    va_list values;
    va_start(values, format);
    vsnprintf(wanted, sizeof wanted, format, values);
    va_end(values);
    WAIT_UNTIL(recv(fd, notice, sizeof notice - 1, MSG_DONTWAIT) > 0);
    assert_contains(notice, wanted);
}

START_TEST(systemd_hears_of_every_change)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    int length = snprintf(address.sun_path, sizeof address.sun_path, "@drover-test-%d", getpid());
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length);
    ck_assert_int_eq(bind(fd, (struct sockaddr *)&address, size), 0);

    start(POSIX, "children=1");
    expect_notice(fd, "MAINPID=%d\nREADY=1", subject.pid);
    reload("marker=1");
    expect_notice(fd, "RELOADING=1\nMONOTONIC_USEC=");
    expect_notice(fd, "READY=1");
    ck_assert_int_eq(command(DROVER_COMMAND_UPGRADE), 0);
    expect_notice(fd, "MAINPID=%d\n", subject.pid);
    kill(subject.pid, SIGTERM);
    expect_notice(fd, "STOPPING=1");
    await_end_of_all();
}
END_TEST

START_TEST(root_becomes_the_configured_user_and_nobody_else_can)
{
    if (geteuid() != 0) {
        configure(SYSV, "user=root");
        assert_start_fails("cannot run as user \"root\": that takes root");
        return;
    }
    start(SYSV, "children=2 user=nobody");
    const struct passwd *nobody = getpwnam("nobody");
    for (size_t i = 0; i < board.count; i++) {
        ck_assert_int_eq(status_field((pid_t)board.rows[i][DROVER_FIELD_PID], "Uid"),
                         nobody->pw_uid);
        ck_assert_int_eq(status_field((pid_t)board.rows[i][DROVER_FIELD_PID], "Gid"),
                         nobody->pw_gid);
    }
    visit();

    /* A third user may give no commands. */
    ck_assert_int_eq(seteuid(1), 0);
    int error = command(DROVER_COMMAND_STOP_FAST);
    ck_assert_int_eq(seteuid(0), 0);
    ck_assert_int_eq(error, -EPERM);
}
END_TEST

Suite *startup_suite(void)
{
    Suite *suite = suite_create("startup");
    TCase *tests = add_case(suite, "startup");
    tcase_add_loop_test(tests, a_name_or_a_star_listens_on_every_family_there_is, 0, 2);
    tcase_add_loop_test(tests, a_start_that_fails_says_why_and_leaves_nothing, 0, 11);
    tcase_add_test(tests, a_second_server_takes_nothing_from_the_first);
    tcase_add_test(tests, a_stale_pid_file_commands_nobody);
    tcase_add_test(tests, a_server_needs_no_pid_file);
    tcase_add_test(tests, a_unix_socket_gets_its_mode_and_group);
    tcase_add_test(tests, detaching_returns_once_the_server_listens);
    tcase_add_loop_test(tests, a_passed_socket_is_used_kept_over_an_upgrade_and_left_listening, 0,
                        2);
    tcase_add_test(tests, systemd_hears_of_every_change);
    tcase_add_test(tests, root_becomes_the_configured_user_and_nobody_else_can);
    return suite;
}
