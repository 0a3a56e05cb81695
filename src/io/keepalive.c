#include "io/keepalive.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MS_PER_S = 1000, TIME_FOR_AN_ANSWER_MS = 500 };

static void set_option(int fd, int option, int value)
{
    if (value)
        setsockopt(fd, IPPROTO_TCP, option, &value, sizeof value);
}

static int64_t get_option(int fd, int option)
{
    int value = 0;
    socklen_t size = sizeof value;
    getsockopt(fd, IPPROTO_TCP, option, &value, &size);
    return value;
}

void keepalive_apply(int fd, const struct keepalive *keepalive)
{
    set_option(fd, TCP_KEEPIDLE, keepalive->idle_s);
    set_option(fd, TCP_KEEPINTVL, keepalive->interval_s);
    set_option(fd, TCP_KEEPCNT, keepalive->count);
    set_option(fd, TCP_USER_TIMEOUT, keepalive->user_timeout_ms);
}

void keepalive_apply_to_listener(int fd, const struct keepalive *keepalive)
{
    static const int options[] = { TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_USER_TIMEOUT };
    const int values[] = { keepalive->idle_s, keepalive->interval_s, keepalive->count,
                           keepalive->user_timeout_ms };
    int untouched = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        int value = values[i] ? values[i] : (int)get_option(untouched, options[i]);
        setsockopt(fd, IPPROTO_TCP, options[i], &value, sizeof value);
    }
    if (untouched >= 0)
        close(untouched);
}

bool keepalive_peer_is_dead(int fd)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return false;
    /* A live peer answers every retransmission and window probe, however far apart they are. */
    bool data_is_unanswered = info.tcpi_retransmits > 1 &&
                              info.tcpi_last_data_sent > TIME_FOR_AN_ANSWER_MS &&
                              info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
    if (!data_is_unanswered && info.tcpi_probes < 2)
        return false;
    int64_t limit_s =
        get_option(fd, TCP_KEEPIDLE) + get_option(fd, TCP_KEEPINTVL) * get_option(fd, TCP_KEEPCNT);
    return info.tcpi_last_ack_recv > limit_s * MS_PER_S;
}
