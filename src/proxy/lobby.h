/*
 * lobby.h - while every child is busy, an engine in the lobby greets the arrivals. Only after TLS
 * and the startup packet can it tell a cancel or an administrator, whom it serves at once, from a
 * client, who waits; and only then will psql show a refusal.
 */
#pragma once

#include "proxy/daemon_state.h"

void lobby_set_hooks(drover_server *server);
