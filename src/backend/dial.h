/*
 * dial.h - connects to a node and logs in: its name, each address, TLS, the password, the greeting.
 * Backends, probes, auth_query and cancel requests all connect through it.
 */
#pragma once

#include "backend/inspection.h"
#include "backend/server_login.h"
#include "base/atom.h"
#include "io/endpoint.h"
#include "io/stream.h"
#include "wire/startup.h"

struct dial;

/* All of it is copied. */
struct dial_request {
    const struct node *node; /* of the process's present settings */
    const char *user, *database;
    struct span parameters; /* pairs */
    struct credentials credentials;
    bool inspects;  /* after the login, the server is asked what it is */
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

/* Valid during the call. */
struct dial_result {
    enum dial_outcome outcome;
    enum server_auth method;
    bool accepted;     /* the server took the password, whatever came after */
    struct span error; /* its fields, fit for a client */
    /* If it is ready: */
    const struct endpoint *endpoint;
    uint64_t cancel_key;
    struct atom *parameters;
    const struct inspection *inspection;
};

/* The dial is gone. If READY, give the stream a handler; otherwise it is closed. */
typedef void dial_handler(void *context, const struct dial_result *result);

/* Borrows `stream`, which is closed. `done` is called from the loop. NULL if memory ran out. */
struct dial *dial_start(struct process *process, struct stream *stream,
                        const struct dial_request *request, dial_handler *done, void *context);

/* `done` will not be called. Harmless if *dial is NULL, which it is afterwards. */
void dial_abandon(struct dial **dial);

/* Closes a connection that has logged in, as the server likes it: with Terminate. */
void dial_hang_up(struct stream *stream);

/* Whether the server is at one of its limits on connections. */
static inline bool dial_found_server_full(const struct dial_result *result)
{
    return strcmp(error_field(result->error, 'C'), "53300") == 0;
}
