/*
 * stats_period.h - averages of the pools' traffic, as PgBouncer reckons them. Once in each
 * stats_period the monitor notes every counter. An average runs from the note before the last until
 * now, so it covers between one and two periods.
 */
#pragma once

#include "ipc/process.h"

struct traffic_counts {
    int64_t total[TRAFFIC_KINDS];
    int64_t older[TRAFFIC_KINDS]; /* at the start of the span */
};

void traffic_counts_add_record(struct traffic_counts *sum, const struct pool_record *record);
void traffic_counts_add(struct traffic_counts *sum, const struct traffic_counts *part);

/* The time that averages cover now. */
int64_t stats_period_span_us(const struct shared *shared);

/* A count for each second; or a time for each transaction, query or wait. */
int64_t traffic_average(const struct traffic_counts *counts, enum traffic kind, int64_t span_us);

/* In the monitor, once a second. */
void stats_period_tick(const struct process *monitor);
