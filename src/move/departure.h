/*
 * departure.h - empties a process that is to end. Each client is dealt with as soon as it is
 * between transactions: before its next request is taken, or by a timer if it sends none.
 */
#pragma once

#include "relay/client.h"

enum departure_plan {
    DEPARTURE_NONE, /* clients stay for as long as they like */
    DEPARTURE_END,  /* each is closed */
};

/* One for each process. */
struct departures {
    struct usher usher;
    struct relay *relay;
    enum departure_plan plan;
    struct event *timer;
};

void departures_init(struct departures *departures, struct relay *relay);
void departures_set_plan(struct departures *departures, enum departure_plan plan);
