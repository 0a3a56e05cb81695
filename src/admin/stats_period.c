#include "admin/stats_period.h"

#include "base/clock.h"

#include <inttypes.h>
#include <sys/param.h>

static uint64_t count_of(const struct histogram *histogram)
{
    uint64_t count = 0;
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        count += shared_get(histogram->counts[i]);
    return count;
}

static uint64_t total_of(const struct pool_record *record, enum traffic kind)
{
    switch (kind) {
    case TRAFFIC_ASSIGNMENTS:
        return count_of(&record->waits);
    case TRAFFIC_WAIT_US:
        return shared_get(record->waits.total_us);
    case TRAFFIC_TRANSACTIONS:
        return count_of(&record->transactions);
    case TRAFFIC_TRANSACTION_US:
        return shared_get(record->transactions.total_us);
    default:
        return shared_get(record->traffic[kind]);
    }
}

void traffic_counts_add_record(struct traffic_counts *sum, const struct pool_record *record)
{
    for (int kind = 0; kind < TRAFFIC_KINDS; kind++) {
        sum->older[kind] += (int64_t)shared_get(record->older_traffic[kind]);
        sum->total[kind] += (int64_t)total_of(record, kind);
    }
}

void traffic_counts_add(struct traffic_counts *sum, const struct traffic_counts *part)
{
    for (int kind = 0; kind < TRAFFIC_KINDS; kind++) {
        sum->total[kind] += part->total[kind];
        sum->older[kind] += part->older[kind];
    }
}

int64_t stats_period_span_us(const struct shared *shared)
{
    int64_t since = shared->older_traffic_at;
    return since ? MAX(clock_now_us() - since, US_PER_S) : US_PER_S;
}

/* A record may be given to another pool, and start again, while the monitor takes its note. */
static int64_t growth_of(const struct traffic_counts *counts, enum traffic kind)
{
    return MAX(counts->total[kind] - counts->older[kind], 0);
}

static int64_t mean_of(const struct traffic_counts *counts, enum traffic time, enum traffic count)
{
    int64_t events = growth_of(counts, count);
    return events ? growth_of(counts, time) / events : 0;
}

int64_t traffic_average(const struct traffic_counts *counts, enum traffic kind, int64_t span_us)
{
    switch (kind) {
    case TRAFFIC_TRANSACTION_US:
        return mean_of(counts, kind, TRAFFIC_TRANSACTIONS);
    case TRAFFIC_QUERY_US:
        return mean_of(counts, kind, TRAFFIC_QUERIES);
    case TRAFFIC_WAIT_US:
        return mean_of(counts, kind, TRAFFIC_ASSIGNMENTS);
    default:
        return (int64_t)((double)growth_of(counts, kind) * US_PER_S / (double)span_us);
    }
}

/* PgBouncer's line, since log parsers look for it. */
static void log_averages(const struct traffic_counts *counts, int64_t span_us)
{
    int64_t mean[TRAFFIC_KINDS];
    for (int kind = 0; kind < TRAFFIC_KINDS; kind++)
        mean[kind] = traffic_average(counts, kind, span_us);
    log_message(LEVEL_LOG,
                "stats: %" PRId64 " xacts/s, %" PRId64 " queries/s, %" PRId64
                " client parses/s, %" PRId64 " server parses/s, %" PRId64 " binds/s, in %" PRId64
                " B/s, out %" PRId64 " B/s, xact %" PRId64 " us, query %" PRId64
                " us, wait %" PRId64 " us",
                mean[TRAFFIC_TRANSACTIONS], mean[TRAFFIC_QUERIES], mean[TRAFFIC_CLIENT_PARSES],
                mean[TRAFFIC_SERVER_PARSES], mean[TRAFFIC_BINDS], mean[TRAFFIC_BYTES_RECEIVED],
                mean[TRAFFIC_BYTES_SENT], mean[TRAFFIC_TRANSACTION_US], mean[TRAFFIC_QUERY_US],
                mean[TRAFFIC_WAIT_US]);
}

void stats_period_tick(const struct process *monitor)
{
    struct shared *shared = monitor->shared;
    int64_t now = clock_now_us();
    /* The first tick comes a second after the start. */
    if (!shared->newer_traffic_at)
        shared->older_traffic_at = shared->newer_traffic_at = now - US_PER_S;
    /* A tick may be a little early, and the next one is a whole second late. */
    if (now - shared->newer_traffic_at < monitor->settings->stats_period - US_PER_S / 2)
        return;
    struct traffic_counts all = { 0 };
    for (int32_t i = 0, used = table_used(shared->pools); i < used; i++) {
        struct pool_record *record = &shared->pools.records[i];
        for (int kind = 0; kind < TRAFFIC_KINDS; kind++) {
            shared_set(record->older_traffic[kind], shared_get(record->newer_traffic[kind]));
            shared_set(record->newer_traffic[kind], total_of(record, kind));
        }
        traffic_counts_add_record(&all, record);
    }
    shared->older_traffic_at = atomic_exchange(&shared->newer_traffic_at, now);
    if (monitor->settings->log_stats)
        log_averages(&all, stats_period_span_us(shared));
}
