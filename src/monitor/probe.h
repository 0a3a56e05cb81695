/*
 * probe.h - asks one node for its role, over a connection of its own, made like any backend's.
 * A new connection each time also shows that the node takes new clients.
 */
#pragma once

#include "backend/dial.h"

struct probe;

enum probe_outcome {
    PROBE_PRIMARY,
    PROBE_STANDBY,
    PROBE_REFUSED, /* the server runs, but did not let the probe in or did not answer its query */
    PROBE_FAILED,
};

struct probe_result {
    enum probe_outcome outcome;
    enum dial_contact contact;
    bool is_starting; /* the server says that it does not take connections yet, or any more */
    struct inspection found; /* of a primary or a standby */
    char reason[400];        /* of a refusal or failure */
};

/* Called from the event loop, once for each start. It may start the probe again. */
typedef void probe_done(const struct probe_result *result, void *context);

/* `node` is of the process's present settings. NULL if memory ran out. */
struct probe *probe_new(struct process *process, const struct node *node, probe_done *done,
                        void *context);

/* If the server is full, no idle backend is to be closed to make room for it. */
void probe_spare_backends(struct probe *probe);

/* Runs the probe `delay` microseconds from now, unless it is running or due sooner already. */
void probe_schedule(struct probe *probe, int64_t delay);

/* Abandons it if it is running. NULL is allowed. */
void probe_free(struct probe *probe);

/* Fills in the user, database and secret of a login like a probe's. It may point to `plain`. */
void probe_choose_login(const struct config *config, const struct node *node,
                        struct dial_request *request, struct secret *plain);
