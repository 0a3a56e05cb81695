#include "admin/tally.h"

#include "admin/snapshot.h"

#include <sys/param.h>

void tally_add_client(struct tally *tally, const struct client_view *client)
{
    if (client->activity == CLIENT_WAITING) {
        tally->figures[FIGURE_CLIENTS_WAITING]++;
        tally->oldest_wait_us = MAX(tally->oldest_wait_us, client->activity_age);
    } else if (client->activity == CLIENT_IDLE) {
        tally->figures[FIGURE_CLIENTS_IDLE]++;
    } else if (client->activity != CLIENT_LOGGING_IN) {
        tally->figures[FIGURE_CLIENTS_ACTIVE]++;
    }
    tally->figures[FIGURE_CLIENTS_IDLE_IN_TRANSACTION] +=
        client->activity == CLIENT_IDLE_IN_TRANSACTION;
}

/* A session has its backend all the time, but does not use it all the time. */
enum figure figure_of(const struct backend_view *backend)
{
    const struct client_view *client = backend->client;
    if (backend->activity == BACKEND_OPENING)
        return FIGURE_BACKENDS_OPENING;
    if (client && client->pins)
        return FIGURE_BACKENDS_PINNED;
    if (backend->activity == BACKEND_IDLE ||
        (client && backend->is_kept && client->activity == CLIENT_IDLE))
        return FIGURE_BACKENDS_IDLE;
    return FIGURE_BACKENDS_ACTIVE;
}

void tally_add_backend(struct tally *tally, const struct backend_view *backend)
{
    if (backend->activity == BACKEND_CLOSING)
        return;
    tally->figures[figure_of(backend)]++;
    for (int bit = 0; backend->client && bit < PIN_REASONS; bit++)
        tally->pins[bit] += backend->client->pins >> bit & 1;
}

static void add_durations(struct durations *sum, const struct durations *part)
{
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        sum->buckets[i] += part->buckets[i];
    sum->count += part->count;
    sum->total_us += part->total_us;
}

void tally_add(struct tally *sum, const struct tally *part)
{
    for (int i = 0; i < FIGURE_COUNT; i++)
        sum->figures[i] += part->figures[i];
    for (int i = 0; i < PIN_REASONS; i++)
        sum->pins[i] += part->pins[i];
    sum->oldest_wait_us = MAX(sum->oldest_wait_us, part->oldest_wait_us);
    traffic_counts_add(&sum->traffic, &part->traffic);
    add_durations(&sum->waits, &part->waits);
    add_durations(&sum->transactions, &part->transactions);
}
