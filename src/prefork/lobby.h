/* lobby.h - the process that takes the arrivals while every blocking child is busy. */
#pragma once

#include <drover/server.h>

/* Returns 0 when the process is done, or why it could not start. */
int drover__lobby_main(drover_server *server);
