#include "monitor/pacer.h"

#include "base/clock.h"

#include <sys/param.h>
#include <sys/timerfd.h>
#include <unistd.h>

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct pacer *pacer = context;
    uint64_t expirations;
    if (read(fd, &expirations, sizeof expirations) < 0)
        return;
    pacer->due_at = 0;
    pacer->fire(pacer);
}

bool pacer_open(struct pacer *pacer, struct loop *loop, void (*fire)(struct pacer *pacer))
{
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    pacer->fire = fire;
    pacer->event =
        fd >= 0 ? event_new(loop->base, fd, EV_READ | EV_PERSIST, on_readable, pacer) : NULL;
    if (fd >= 0 && !pacer->event)
        close(fd);
    return pacer->event && event_add(pacer->event, NULL) == 0;
}

void pacer_close(struct pacer *pacer)
{
    int fd = pacer->event ? event_get_fd(pacer->event) : -1;
    loop_drop_event(&pacer->event);
    if (fd >= 0)
        close(fd);
}

void pacer_fire_by(struct pacer *pacer, int64_t when)
{
    if (!pacer->event || (pacer->due_at && pacer->due_at <= when))
        return;
    int64_t delay = MAX(when - clock_now_us(), 1);
    struct itimerspec once = { .it_value = { delay / US_PER_S, delay % US_PER_S * 1000 } };
    if (timerfd_settime(event_get_fd(pacer->event), 0, &once, NULL) == 0)
        pacer->due_at = when;
}
