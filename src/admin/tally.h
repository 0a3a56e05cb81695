/* tally.h - the figures of one pool, or the sum of several, and what counts towards each. */
#pragma once

#include "admin/stats_period.h"

struct backend_view;
struct client_view;

enum figure {
    /* Clients now. One that is idle in a transaction is active too. */
    FIGURE_CLIENTS_ACTIVE,
    FIGURE_CLIENTS_WAITING,
    FIGURE_CLIENTS_IDLE,
    FIGURE_CLIENTS_IDLE_IN_TRANSACTION,
    /* Backends now. None counts twice, and those that are closing do not count. */
    FIGURE_BACKENDS_ACTIVE,
    FIGURE_BACKENDS_IDLE,
    FIGURE_BACKENDS_PINNED,
    FIGURE_BACKENDS_OPENING,
    /* Since the start. */
    FIGURE_LOGINS,
    FIGURE_OPENED,
    FIGURE_MOVED,
    FIGURE_BATCHED,
    FIGURE_WAIT_TIMEOUTS,
    FIGURE_COUNT,
};

struct durations {
    int64_t buckets[HISTOGRAM_BUCKETS];
    int64_t count, total_us;
};

struct tally {
    int64_t figures[FIGURE_COUNT];
    int64_t pins[PIN_REASONS]; /* backends, by the number of the bit */
    int64_t oldest_wait_us;
    struct durations waits, transactions;
    struct traffic_counts traffic;
};

void tally_add(struct tally *sum, const struct tally *part);
void tally_add_client(struct tally *tally, const struct client_view *client);
void tally_add_backend(struct tally *tally, const struct backend_view *backend);

/* One of FIGURE_BACKENDS_*. */
enum figure figure_of(const struct backend_view *backend);

static inline int64_t tally_clients(const struct tally *tally)
{
    return tally->figures[FIGURE_CLIENTS_ACTIVE] + tally->figures[FIGURE_CLIENTS_WAITING] +
           tally->figures[FIGURE_CLIENTS_IDLE];
}

/* Those that are open. */
static inline int64_t tally_backends(const struct tally *tally)
{
    return tally->figures[FIGURE_BACKENDS_ACTIVE] + tally->figures[FIGURE_BACKENDS_IDLE] +
           tally->figures[FIGURE_BACKENDS_PINNED];
}

/* The upper end of a bucket, in microseconds. The last has none. */
static inline int64_t bucket_limit_us(int bucket)
{
    return (int64_t)HISTOGRAM_UNIT_US << bucket;
}

static inline int64_t durations_mean_us(const struct durations *durations)
{
    return durations->count ? durations->total_us / durations->count : 0;
}
