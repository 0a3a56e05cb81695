/* The log's readers: slow, stopped and gone, behind each kind of descriptor. */
#include "settings_scratch.h"

#include "base/buffer.h"
#include "base/log.h"
#include "base/log_output.h"

#include <errno.h>
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

enum { WRITERS = 4, PADDING = 1500 };

static const struct sockaddr_un own_syslog = { AF_UNIX, "syslog" };
static int real_stderr, reader = -1, signal_in_write;
static bool reads_packets;
static void *shared;
static struct buffer heard;

int __real_connect(int fd, const struct sockaddr *address, socklen_t size);
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size);
ssize_t __real_write(int fd, const void *data, size_t size);
ssize_t __wrap_write(int fd, const void *data, size_t size);

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t size)
{
    if (address->sa_family != AF_UNIX)
        return __real_connect(fd, address, size);
    assert_string_equal(((const struct sockaddr_un *)address)->sun_path, "/dev/log");
    return __real_connect(fd, (const struct sockaddr *)&own_syslog, sizeof own_syslog);
}

ssize_t __wrap_write(int fd, const void *data, size_t size)
{
    if (signal_in_write)
        raise(signal_in_write);
    return __real_write(fd, data, size);
}

static void log_to(unsigned destination)
{
    log_configure(&(struct log_options){ .destinations = destination,
                                         .min_level = LEVEL_ERROR,
                                         .line_prefix = "",
                                         .syslog_facility = LOG_LOCAL3,
                                         .syslog_ident = "t" });
}

static void use_stderr(int read_end, int write_end)
{
    reader = read_end;
    assert_int_equal(dup2(write_end, STDERR_FILENO), STDERR_FILENO);
    close(write_end);
    log_to(LOG_TO_STDERR);
}

static void open_pipe(void)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    use_stderr(ends[0], ends[1]);
}

static void open_fifo(void)
{
    unlink("fifo");
    assert_int_equal(mkfifo("fifo", 0600), 0);
    int read_end = open("fifo", O_RDONLY | O_NONBLOCK);
    use_stderr(read_end, open("fifo", O_WRONLY));
}

static void open_socket(void)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    use_stderr(ends[0], ends[1]);
}

/* A terminal takes part of a line when it is nearly full. */
static void open_terminal(void)
{
    int master, slave;
    struct termios raw = { 0 };
    cfmakeraw(&raw);
    assert_int_equal(openpty(&master, &slave, NULL, &raw, NULL), 0);
    use_stderr(master, slave);
}

static int bind_syslog(int type)
{
    int fd = socket(AF_UNIX, type, 0);
    unlink(own_syslog.sun_path);
    assert_int_equal(bind(fd, (const struct sockaddr *)&own_syslog, sizeof own_syslog), 0);
    return fd;
}

static void open_syslog(void)
{
    reader = bind_syslog(SOCK_DGRAM);
    reads_packets = true;
    log_to(LOG_TO_SYSLOG);
}

static void open_stream_syslog(void)
{
    int listener = bind_syslog(SOCK_STREAM);
    assert_int_equal(listen(listener, 1), 0);
    log_to(LOG_TO_SYSLOG);
    reader = accept(listener, NULL, NULL);
    close(listener);
}

static int set_up(void **state)
{
    (void)state;
    alarm(120); /* a write that blocks ends the test */
    real_stderr = dup(STDERR_FILENO);
    shared = mmap(NULL, LOG_SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    log_share(shared);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    log_share(NULL);
    log_to(0);
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    close(reader);
    reads_packets = false;
    buffer_free(&heard);
    return munmap(shared, LOG_SHARED_SIZE);
}

static void write_lines(int writer, int count)
{
    for (int i = 0; i < count; i++)
        log_message(LEVEL_LOG, "%d %d %0*d", writer, i, PADDING, 0);
}

static void write_from_many_processes(int lines_each)
{
    for (int writer = 0; writer < WRITERS; writer++) {
        if (fork() == 0) {
            write_lines(writer, lines_each);
            _exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        assert_int_equal(status, 0);
}

static void read_what_is_there(void)
{
    char chunk[2 * LOG_MAX_OUTPUT];
    fcntl(reader, F_SETFL, O_NONBLOCK);
    for (ssize_t size; (size = read(reader, chunk, sizeof chunk)) > 0;) {
        for (ssize_t i = 0; i < size; i++)
            buffer_append_byte(&heard, chunk[i] ? (uint8_t)chunk[i] : '\n');
        if (reads_packets)
            buffer_append_byte(&heard, '\n');
    }
}

struct tally {
    uint64_t written, reported;
};

/* Each line must be whole, and follow the earlier ones of its writer. */
static struct tally tally_lines(void)
{
    struct tally tally = { 0 };
    long next[WRITERS] = { 0 };
    char *all = strdup(buffer_text(&heard));
    for (char *line = all, *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        char *rest = *line == '<' ? strstr(line, "]: ") + 3 : line;
        if (strncmp(rest, "WARNING:  ", 10) == 0) {
            tally.reported += strtoul(rest + 10, &rest, 10);
            assert_holds(rest, " log lines were dropped: ");
            continue;
        }
        assert_memory_equal(rest, "LOG:  ", 6);
        long writer = strtol(rest + 6, &rest, 10), number = strtol(rest, &rest, 10);
        assert_in_range(writer, 0, WRITERS - 1);
        assert_true(number >= next[writer]);
        next[writer] = number + 1;
        assert_int_equal(strspn(rest + 1, "0"), PADDING);
        assert_int_equal(strlen(rest + 1), PADDING);
        tally.written++;
    }
    free(all);
    return tally;
}

static struct tally read_until_accounted_for(uint64_t lines)
{
    struct tally tally = { 0 };
    while (tally.written + tally.reported < lines) {
        read_what_is_there();
        log_report_repeats();
        tally = tally_lines();
    }
    assert_int_equal(tally.written + tally.reported, lines);
    assert_int_equal(tally.reported, log_dropped_lines());
    return tally;
}

static void a_stopped_reader_costs_lines_and_learns_how_many(void **state)
{
    (*(void (**)(void)) * state)();
    const int lines_each = 400;
    write_from_many_processes(lines_each);
    assert_false(fcntl(STDERR_FILENO, F_GETFL) & O_NONBLOCK);
    struct tally tally = read_until_accounted_for((uint64_t)WRITERS * lines_each);
    assert_true(tally.reported > 0);
    assert_true(tally.written > LOG_BACKLOG_SIZE / (PADDING + 100));
}

static void a_slow_reader_loses_nothing(void **state)
{
    (void)state;
    open_pipe();
    write_lines(0, 150);
    assert_int_equal(read_until_accounted_for(150).written, 150);
}

static void a_suspended_terminal_gets_its_lines_later(void **state)
{
    (void)state;
    open_terminal();
    assert_int_equal(tcflow(STDERR_FILENO, TCOOFF), 0);
    write_lines(0, 20);
    assert_int_equal(tcflow(STDERR_FILENO, TCOON), 0);
    assert_int_equal(read_until_accounted_for(20).written, 20);
}

static void a_reader_that_comes_back_learns_what_it_missed(void **state)
{
    (void)state;
    open_fifo();
    close(reader);
    write_lines(0, 7);
    log_report_repeats();
    reader = open("fifo", O_RDONLY | O_NONBLOCK);
    assert_int_equal(read_until_accounted_for(7).reported, 7);
}

static void the_backlog_outlives_a_daemon_as_a_count(void **state)
{
    (void)state;
    open_pipe();
    write_lines(0, 150);
    log_share(NULL);
    log_share(shared);
    assert_true(read_until_accounted_for(150).reported > 0);
}

static void a_writer_that_stops_or_dies_holds_nobody_up(void **state)
{
    (void)state;
    open_pipe();
    pid_t pid = fork();
    if (pid == 0) {
        signal_in_write = SIGSTOP;
        write_lines(1, 1);
        _exit(0);
    }
    assert_int_equal(waitpid(pid, NULL, WUNTRACED), pid);
    write_lines(0, 1000);
    kill(pid, SIGKILL);
    assert_int_equal(waitpid(pid, NULL, 0), pid);
    write_lines(2, 5);
    assert_int_equal(read_until_accounted_for(1005).written, 5);
}

static void syslog_gets_the_level_and_the_facility_after_a_restart_too(void **state)
{
    (void)state;
    open_syslog();
    close(reader);
    reader = bind_syslog(SOCK_DGRAM);
    errno = EDOM;
    log_message(LEVEL_ERROR, "%s", "100%n");
    log_message(LEVEL_WARNING, "below the level");
    assert_int_equal(errno, EDOM);
    read_what_is_there();
    char rest[64];
    snprintf(rest, sizeof rest, " t[%d]: ERROR:  100%%n\n", (int)getpid());
    assert_memory_equal(buffer_text(&heard), "<155>", 5); /* LOG_LOCAL3 | LOG_ERR */
    assert_string_equal(buffer_text(&heard) + strlen("<155>Jan  2 03:04:05"), rest);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
#define STOPPED(kind)                                                                            \
    {                                                                                            \
        "a_stopped_" #kind, a_stopped_reader_costs_lines_and_learns_how_many, set_up, tear_down, \
            &(void (*)(void))                                                                    \
        {                                                                                        \
            open_##kind                                                                          \
        }                                                                                        \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        STOPPED(pipe),
        STOPPED(fifo),
        STOPPED(socket),
        STOPPED(terminal),
        STOPPED(syslog),
        STOPPED(stream_syslog),
        TEST(a_slow_reader_loses_nothing),
        TEST(a_suspended_terminal_gets_its_lines_later),
        TEST(a_reader_that_comes_back_learns_what_it_missed),
        TEST(the_backlog_outlives_a_daemon_as_a_count),
        TEST(a_writer_that_stops_or_dies_holds_nobody_up),
        TEST(syslog_gets_the_level_and_the_facility_after_a_restart_too),
    };
    /* A group's state would take the place of each test's own. */
    void *directory = NULL;
    return scratch_enter(&directory) ||
           (cmocka_run_group_tests(tests, NULL, NULL) | scratch_leave(&directory));
}
