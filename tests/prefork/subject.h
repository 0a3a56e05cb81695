/* subject.h - what the two halves of the server under test share. */
#pragma once

#include "protocol.h"

/* Settings that are the subject's own. They travel in the payload. */
struct options {
    int marker, padding, area_version, adopt;
    int inspect, watch_phase, start_failure, exit_delay, tick_delay, no_descriptors, no_processes;
    int hanging_start; /* the number of a child start that hangs; those before it fail */
    int change_group, no_timers, status_port, needs_restart, hanging_exit;
};

enum start_failure { START_WELL, START_REFUSING, START_CRASHING, START_KILLING_SUPERVISOR };

extern struct options options;

static inline struct tally *tally_of(const drover_server *server)
{
    return drover_server_area(server);
}

void serve_blocking(drover_server *server, drover_client *client);
void serve_evented(drover_server *server, drover_client *client);
void inspect_arrival(drover_server *server, drover_client *client);
void refuse(drover_server *server, drover_client *client, enum drover_refusal reason);
void count_dequeued(drover_server *server, drover_client *client, bool passed_on);
int start_status_helper(drover_server *server);
void stop_status_helper(drover_server *server);
