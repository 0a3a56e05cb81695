/*
 * balancer.h - decides, for each request of a client whose pool balances reads, whether it goes on
 * a detour to a standby (detour.h). When in doubt, it leaves the request to the relay.
 */
#pragma once

#include "balance/reader.h"

/* One for each process. */
struct read_balancer {
    struct balancer balancer; /* for the relay */
    struct standby_waits waits;
};

void read_balancer_init(struct read_balancer *balancer);

/* For IPC_STANDBY_NEWS. */
void read_balancer_review(struct read_balancer *balancer);
