/*
 * dial.h - connects to a node and logs in: its name, each address, TLS, the password, the greeting.
 * Backends, probes, auth_query and cancel requests all connect through it.
 */
#pragma once

#include "backend/inspection.h"
#include "backend/server_full.h"
#include "backend/server_login.h"
#include "base/atom.h"
#include "cluster/route.h"
#include "io/endpoint.h"
#include "io/stream.h"
#include "wire/startup.h"

struct dial;

/* All of it is copied. */
struct dial_request {
    /* To a route's node: the dial waits until a primary is known, and follows it if it moves. */
    const struct route *route;
    const struct node *node; /* or else to this one */
    const char *user;
    const char *database;   /* NULL for the route's, which then gives its startup values too */
    struct span parameters; /* pairs */
    struct credentials credentials;
    enum eviction eviction; /* should the server be full */
    bool is_replacement;    /* for a backend just hung up on, which the server may still count */
    bool inspects;          /* after the login, the server is asked what it is */
    bool is_for_backend;    /* then the route's connect_query is run */
    bool is_compared;       /* and for the defaults that a standby must share with its primary */
    bool is_for_sharing;    /* and what a login trigger has set up is then discarded */
    bool only_asks; /* to learn the server's method: a lacking secret is not worth a log line */
    bool is_quiet;  /* the caller logs any failure */
    /* For a cancel request: only connect, to this address and with or without TLS. */
    const struct endpoint *endpoint;
    bool with_tls;
};

enum dial_outcome {
    DIAL_READY,
    DIAL_UNAVAILABLE, /* the server is down, starting, or full: it may pass */
    DIAL_REFUSED,     /* by the server, for this login */
    DIAL_NO_SECRET,
};

enum dial_contact {
    DIAL_CONTACTED, /* or the failure was on our side */
    DIAL_CUT_OFF,   /* the connection was refused or broken */
    DIAL_UNANSWERED,
    DIAL_KNOWN_DOWN, /* it was not tried, since the only node does not answer its health checks */
};

/* Valid during the call. */
struct dial_result {
    enum dial_outcome outcome;
    enum dial_contact contact;
    enum server_auth method;
    bool accepted;          /* the server took the password, whatever came after */
    bool has_login_trigger; /* the inspection has found one, or one has refused the login */
    struct span error;      /* its fields, fit for a client */
    struct destination destination;
    uint64_t target; /* of the route */
    /* If it is ready: */
    int node;
    const struct endpoint *endpoint;
    uint64_t cancel_key;
    struct atom *parameters;
    struct span notices; /* whole messages: the notices and notifications of the login */
    const struct inspection *inspection;
};

/* The dial is gone. If READY, give the stream a handler; otherwise it is closed. */
typedef void dial_handler(void *context, const struct dial_result *result);

/* Borrows `stream`, which is closed. `done` is called from the loop. NULL if memory ran out. */
struct dial *dial_start(struct process *process, struct stream *stream,
                        const struct dial_request *request, dial_handler *done, void *context);

/* `done` will not be called. Harmless if *dial is NULL, which it is afterwards. */
void dial_abandon(struct dial **dial);

/* The nodes have changed: no dial of this process goes on waiting for one that has been left. */
void dial_review_all(struct process *process);

/* Closes a connection that has logged in, as the server likes it: with Terminate. */
void dial_hang_up(struct stream *stream);

/* Whether the server is at one of its limits on connections. */
static inline bool dial_found_server_full(const struct dial_result *result)
{
    return strcmp(error_field(result->error, 'C'), "53300") == 0;
}

/* Whether it failed in a way that a failover may mend. */
static inline bool dial_met_outage(const struct dial_result *result)
{
    return result->outcome == DIAL_UNAVAILABLE && !dial_found_server_full(result);
}
