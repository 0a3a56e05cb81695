/* network.h - an IP network as settings write it: 10.0.0.0/8, fd00::/8, or one host's address. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

bool network_is_valid(const char *text);

/* The address of a Unix socket is in no network. */
bool network_contains(const char *text, const struct sockaddr *address);
