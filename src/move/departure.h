/*
 * departure.h - empties a process that is to end. Each client is dealt with as soon as it is
 * between transactions: before its next request is taken, or by a timer if it sends none.
 *
 * A client that moves leaves this process at once, and only its bytes and sockets stay until the
 * offer is answered (offer.h). If nobody takes it, it is restored here. TLS state cannot move, so
 * such a connection goes as the end of a tunnel.
 */
#pragma once

#include "login/login.h"

enum departure_plan {
    DEPARTURE_NONE, /* clients stay for as long as they like */
    DEPARTURE_MOVE, /* each goes to a process that is running */
    DEPARTURE_END,  /* each is closed */
};

/* One for each process. */
struct departures {
    struct usher usher;
    struct logins *logins;
    enum departure_plan plan;
    struct event *timer;
    struct list open; /* offers that have not been answered */
    int open_count;
    int64_t resume_at; /* no offer is made before then */
};

void departures_init(struct departures *departures, struct logins *logins);

/* Any plan but DEPARTURE_MOVE withdraws the open offers. */
void departures_set_plan(struct departures *departures, enum departure_plan plan);

/* Ends the move of the client with that cancel key: it is then here again, or has arrived. */
void departures_settle(struct departures *departures, uint64_t cancel_key);
