#include "base/log_output.h"

#include "base/clock.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define LONGEST_WRITE_US (5 * US_PER_MS)
#define LONGEST_LOCK_WAIT_US (250 * US_PER_MS)
#define STOPPED_READER_US                                                                   \
    US_PER_S                  /* one that has taken nothing for this long is not waited for \
                               */
enum { LINES_PER_TURN = 32 }; /* so that no caller pays for a whole backlog */

struct queued_line {
    uint64_t size, reports; /* the text follows */
};

/*
 * Positions only grow, and are taken modulo the ring's size. Each change is one store, so the
 * backlog is sound wherever its lock's holder is killed. The lock is held during writes, to keep
 * other lines out of one that a terminal or a TCP socket has taken in part.
 */
struct log_backlog {
    pthread_mutex_t lock;
    atomic_bool holder_is_stuck;
    _Atomic uint64_t head, tail;
    _Atomic uint64_t sent;         /* if it is within the first line's text, the rest starts here */
    _Atomic int64_t waiting_since; /* when the reader last took something, or first fell behind */
    uint8_t ring[LOG_BACKLOG_SIZE];
};

static struct log_backlog unshared[OUTPUT_COUNT];
static struct log_backlog *backlogs = unshared;
static int syslog_fd = -1, syslog_type;

/* The C library's syslog() waits for room, and cannot tell whether a line was sent. */
static void connect_to_syslog(void)
{
    static const struct sockaddr_un address = { .sun_family = AF_UNIX, .sun_path = "/dev/log" };
    static const int types[] = { SOCK_DGRAM, SOCK_STREAM };
    for (size_t i = 0; i < ARRAY_LENGTH(types) && syslog_fd < 0; i++) {
        int fd = socket(AF_UNIX, types[i] | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd < 0)
            return;
        syslog_type = types[i];
        if (connect(fd, (const struct sockaddr *)&address, sizeof address) == 0)
            syslog_fd = fd;
        else
            close(fd);
    }
}

static void disconnect_from_syslog(void)
{
    if (syslog_fd >= 0)
        close(syslog_fd);
    syslog_fd = -1;
}

/* The second attempt is for a syslog that has been restarted. */
static ssize_t send_to_syslog(struct span line)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        connect_to_syslog();
        /* On a stream a zero byte ends a line. A Unix socket takes so few bytes whole. */
        struct iovec parts[] = { { (void *)line.data, line.size }, { "", 1 } };
        struct msghdr message = { .msg_iov = parts,
                                  .msg_iovlen = 1 + (syslog_type == SOCK_STREAM) };
        if (sendmsg(syslog_fd, &message, MSG_NOSIGNAL) >= 0)
            return (ssize_t)line.size;
        if (errno == EAGAIN)
            return 0;
        disconnect_from_syslog();
    }
    return -1;
}

static void interrupt_write(int number)
{
    (void)number;
}

/*
 * O_NONBLOCK would also change the descriptor of whoever started us, and opening the pipe or the
 * terminal anew needs rights that we may lack. So poll() says whether there is room, and a timer
 * ends the write if that room was too small or another program took it.
 */
static ssize_t write_briefly(struct span text)
{
    if (poll(&(struct pollfd){ .fd = STDERR_FILENO, .events = POLLOUT }, 1, 0) <= 0)
        return 0;
    timer_t timer;
    struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN };
    event._sigev_un._tid = gettid();
    bool has_timer = timer_create(CLOCK_MONOTONIC, &event, &timer) == 0;
    sigset_t usual, meanwhile;
    pthread_sigmask(SIG_SETMASK, NULL, &meanwhile);
    sigdelset(&meanwhile, SIGRTMIN);
    sigaddset(&meanwhile, SIGTTOU); /* else `stty tostop` would stop a daemon in the background */
    pthread_sigmask(SIG_SETMASK, &meanwhile, &usual);
    struct timespec period = timespec_from_us(LONGEST_WRITE_US);
    if (has_timer)
        timer_settime(timer, 0, &(struct itimerspec){ period, period }, NULL);
    ssize_t written = write(STDERR_FILENO, text.data, text.size);
    bool is_full = written < 0 && (errno == EINTR || errno == EAGAIN);
    if (has_timer)
        timer_delete(timer);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return is_full ? 0 : written;
}

/* How many bytes were taken, which is 0 if there is no room; -1 if there is no reader. */
static ssize_t offer(enum log_output output, struct span text)
{
    if (output == OUTPUT_SYSLOG)
        return send_to_syslog(text);
    ssize_t sent = send(STDERR_FILENO, text.data, text.size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == ENOTSOCK)
        return write_briefly(text);
    return sent < 0 && errno == EAGAIN ? 0 : sent;
}

static void set_up(void)
{
    static bool is_done;
    if (is_done)
        return;
    is_done = true;
    sigaction(SIGPIPE, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL);
    sigaction(SIGRTMIN, &(struct sigaction){ .sa_handler = interrupt_write }, NULL);
    void *memory =
        mmap(NULL, sizeof unshared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED)
        backlogs = memory;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    for (size_t i = 0; i < OUTPUT_COUNT; i++)
        pthread_mutex_init(&backlogs[i].lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

void log_output_open(bool with_syslog)
{
    set_up();
    if (with_syslog)
        connect_to_syslog(); /* now, while there is a descriptor to be had */
    else
        disconnect_from_syslog();
}

/* A holder that has been stopped, as by a debugger, costs one wait and not one for each line. */
static bool lock(struct log_backlog *backlog)
{
    struct timespec deadline = timespec_from_us(clock_now_us() + LONGEST_LOCK_WAIT_US);
    int error = backlog->holder_is_stuck
                    ? pthread_mutex_trylock(&backlog->lock)
                    : pthread_mutex_clocklock(&backlog->lock, CLOCK_MONOTONIC, &deadline);
    if (error == EOWNERDEAD)
        error = pthread_mutex_consistent(&backlog->lock);
    if (error != EBUSY)
        backlog->holder_is_stuck = error != 0;
    return error == 0;
}

static void count_drop(enum log_output output, uint64_t reports, struct log_drops *drops)
{
    drops->total += reports == 0;
    drops->unreported[output] += MAX(reports, 1);
}

static void copy_in(struct log_backlog *backlog, uint64_t position, const void *from, size_t size)
{
    size_t start = position % LOG_BACKLOG_SIZE, first = MIN(size, LOG_BACKLOG_SIZE - start);
    memcpy(backlog->ring + start, from, first);
    memcpy(backlog->ring, (const uint8_t *)from + first, size - first);
}

static void copy_out(const struct log_backlog *backlog, uint64_t position, void *to, size_t size)
{
    size_t start = position % LOG_BACKLOG_SIZE, first = MIN(size, LOG_BACKLOG_SIZE - start);
    memcpy(to, backlog->ring + start, first);
    memcpy((uint8_t *)to + first, backlog->ring, size - first);
}

static bool enqueue(struct log_backlog *backlog, struct span text, uint64_t reports)
{
    struct queued_line line = { text.size, reports };
    uint64_t end = backlog->tail + sizeof line + text.size;
    if (end - backlog->head > LOG_BACKLOG_SIZE)
        return false;
    if (backlog->head == backlog->tail)
        backlog->waiting_since = clock_now_us();
    copy_in(backlog, backlog->tail, &line, sizeof line);
    copy_in(backlog, backlog->tail + sizeof line, text.data, text.size);
    backlog->tail = end;
    return true;
}

/* Needs the lock. */
static void write_backlog(enum log_output output, struct log_drops *drops)
{
    struct log_backlog *backlog = &backlogs[output];
    for (int i = 0; i < LINES_PER_TURN && backlog->head != backlog->tail; i++) {
        struct queued_line line;
        uint8_t text[LOG_MAX_OUTPUT];
        copy_out(backlog, backlog->head, &line, sizeof line);
        uint64_t start = MAX(backlog->sent, backlog->head + sizeof line);
        uint64_t end = backlog->head + sizeof line + line.size;
        assert(start < end && end <= backlog->tail && line.size <= sizeof text);
        copy_out(backlog, start, text, end - start);
        ssize_t taken = offer(output, span_of(text, end - start));
        if (taken < 0)
            count_drop(output, line.reports, drops);
        else if (taken > 0)
            backlog->waiting_since = clock_now_us();
        if (taken >= 0 && start + (size_t)taken < end) {
            backlog->sent = start + (size_t)taken;
            return;
        }
        backlog->head = end;
    }
}

static bool write_or_enqueue(enum log_output output, struct span line, uint64_t reports,
                             struct log_drops *drops)
{
    struct log_backlog *backlog = &backlogs[output];
    if (!lock(backlog))
        return false;
    write_backlog(output, drops);
    ssize_t taken = backlog->head == backlog->tail ? offer(output, line) : 0;
    bool is_kept = taken >= 0 && ((size_t)taken == line.size ||
                                  enqueue(backlog, span_after(line, (size_t)taken), reports));
    pthread_mutex_unlock(&backlog->lock);
    return is_kept;
}

static bool write_to_file(struct span line)
{
    while (line.size > 0) {
        ssize_t written = write(STDERR_FILENO, line.data, line.size);
        if (written < 0 && errno != EINTR)
            return false;
        line = span_after(line, (size_t)MAX(written, 0));
    }
    return true;
}

void log_output_write(enum log_output output, struct span line, uint64_t reports,
                      struct log_drops *drops)
{
    assert(line.size > 0 && line.size <= LOG_MAX_OUTPUT);
    set_up();
    /* Asked each time, since detaching replaces the descriptor. */
    struct stat status;
    bool is_file =
        output == OUTPUT_STDERR && fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode);
    if (!(is_file ? write_to_file(line) : write_or_enqueue(output, line, reports, drops)))
        count_drop(output, reports, drops);
}

/* Waiting for half keeps a reader that stays behind from getting more reports than lines. */
uint64_t log_output_take_unreported(enum log_output output, struct log_drops *drops)
{
    if (drops->unreported[output] == 0)
        return 0;
    uint64_t head = backlogs[output].head;
    if (backlogs[output].tail - head > LOG_BACKLOG_SIZE / 2)
        return 0;
    return atomic_exchange(&drops->unreported[output], 0);
}

void log_output_drain(enum log_output output, int64_t limit_us, struct log_drops *drops)
{
    struct log_backlog *backlog = &backlogs[output];
    int64_t deadline = clock_now_us() + limit_us;
    while (backlog->head != backlog->tail && lock(backlog)) {
        write_backlog(output, drops);
        pthread_mutex_unlock(&backlog->lock);
        int64_t left = MIN(deadline, backlog->waiting_since + STOPPED_READER_US) - clock_now_us();
        if (left <= 0 || backlog->head == backlog->tail)
            return;
        struct pollfd room = { output == OUTPUT_STDERR ? STDERR_FILENO : syslog_fd, POLLOUT, 0 };
        poll(&room, 1, (int)(left / US_PER_MS) + 1);
    }
}

void log_output_discard(enum log_output output, struct log_drops *drops)
{
    struct log_backlog *backlog = &backlogs[output];
    if (backlog->head == backlog->tail || !lock(backlog))
        return;
    while (backlog->head != backlog->tail) {
        struct queued_line line;
        copy_out(backlog, backlog->head, &line, sizeof line);
        backlog->head += sizeof line + line.size;
        count_drop(output, line.reports, drops);
    }
    pthread_mutex_unlock(&backlog->lock);
}
