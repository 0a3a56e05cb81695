/*
 * prelogin_job.h - costly work for a client that has not been let in yet: a short connection of its
 * own to the server, or a key derivation. Each needs a token of the rate limit. Jobs queue for
 * that, and often find their answer meanwhile. Known clients, who have logged in as that user from
 * that address before, have a queue of their own, so that a crowd of strangers does not lock them
 * out.
 */
#pragma once

#include "backend/dial.h"
#include "relay/client.h"

struct prelogin_job;

/* Whoever has the answer calls prelogin_job_end(), and then carries the login on. */
struct prelogin_job_type {
    size_t size; /* of a struct that begins with the job; the rest starts as zero */
    /* Optional: false while another process is finding the same answer. */
    bool (*may_ask)(struct client *client);
    /* True if the answer was known. `since` is when the client began to want it. */
    bool (*recall)(struct client *client, int64_t since);
    void (*ask)(struct prelogin_job *job);
};

struct prelogin_job {
    struct stream stream;
    struct client *client;
    const struct prelogin_job_type *type;
    int64_t since;
    bool is_known, has_turn, was_asked;
    struct event *timer;
    struct dial *dial;
    struct offload *offload;
    struct list link;
};

/* The login may have gone on, or failed, by the time this returns. */
void prelogin_job_begin(struct client *client, const struct prelogin_job_type *type);

/* Opens the job's stream . `done` gets the job as its context, and must clear `dial`.
 */
void prelogin_job_dial(struct prelogin_job *job, const struct dial_request *request,
                       dial_handler *done);

/* The same as the client itself, with the password that it has given, if any. */
void prelogin_job_dial_as_client(struct prelogin_job *job, dial_handler *done);

/* Harmless if the client has none. Its memory lasts for the turn. */
void prelogin_job_end(struct client *client);

/* Whether that user has logged in from that address before. */
bool prelogin_job_knows(const struct client *client);

/* The client has been let in. */
void prelogin_job_note_success(struct client *client);
