/*
 * descriptor_budget.h - shares out a process's file descriptors, so that clients cannot take those
 * that their own backends, cancel requests and the console need. Without that a full process would
 * neither serve the clients that it has, nor be able to tell the others why it takes no more.
 */
#pragma once

#include "backend_pool/pool.h"

/* All zero at first. */
struct descriptor_budget {
    int64_t limit, limit_read_at;
};

struct descriptor_shares {
    int64_t limit;
    int64_t clients;  /* that have logged in, or wait for a child */
    int64_t arrivals; /* beyond those: logins under way, cancel requests and the console */
};

struct descriptor_shares descriptor_budget_shares(struct descriptor_budget *budget,
                                                  const struct pools *pools);
