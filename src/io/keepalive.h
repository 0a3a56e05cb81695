/*
 * keepalive.h - finds a TCP peer whose machine has gone, and never one that is merely not reading.
 *
 * The kernel's keepalives cover a connection on which nothing is under way. While data is, it goes
 * on sending for a quarter of an hour. TCP_USER_TIMEOUT would shorten that, but it also ends a live
 * peer whose window is closed. So for that case the caller looks now and then.
 */
#pragma once

#include <stdbool.h>

/* In the kernel's units. 0 leaves a value as it is. */
struct keepalive {
    int idle_s, interval_s, count, user_timeout_ms;
};

void keepalive_apply(int fd, const struct keepalive *keepalive);

/* For the connections that arrive from now on. Here 0 is the system's value, whatever was set. */
void keepalive_apply_to_listener(int fd, const struct keepalive *keepalive);

/* Whether the peer has acknowledged nothing for as long as its socket's keepalives would allow. */
bool keepalive_peer_is_dead(int fd);
