/* dial_state.h - what a dial's two halves share: dial.c connects, and dial_login.c logs in. */
#pragma once

#include "backend/connect_query.h"
#include "backend/dial.h"
#include "io/offload.h"

#include <openssl/evp.h>

enum dial_step {
    DIAL_STARTING,
    DIAL_RESOLVING,
    DIAL_MAKING_ROOM,
    DIAL_CONNECTING,
    DIAL_ASKING_TLS,
    DIAL_LOGGING_IN,
    DIAL_INSPECTING,
    DIAL_RUNNING_CONNECT_QUERY,
    DIAL_DISCARDING
};

struct dial {
    struct process *process;
    struct config *config;
    struct stream *stream;
    dial_handler *done;
    void *context;

    enum dial_step step;
    struct event *timer;
    struct list link;

    struct route route; /* its process is NULL if the dial is to one node */
    size_t hosts_tried;
    /* Both are in `config`. There is no node while the route has no primary. */
    const struct route_entry *entry;
    const struct node *node;
    struct destination destination;
    uint64_t target;
    int64_t deadline; /* of waiting for a primary, or for room */
    enum dial_contact contact;
    enum eviction eviction;
    struct evicted_backend evicted;
    int evictions;
    int64_t replacement_wait; /* the next one; 0 unless it is a replacement */
    struct offload *offload;  /* a name lookup, or a key derivation */
    struct endpoints endpoints;
    size_t position;
    bool with_tls;
    bool may_switch; /* to the other of TLS and plain, at this address */

    char user[NAME_SIZE], database[NAME_SIZE];
    bool takes_database_of_route;
    bool inspects, is_compared, is_for_backend, is_for_sharing, only_asks, is_quiet;
    bool is_bare, bare_with_tls; /* for a cancel request, which has no login */
    struct buffer startup;       /* pairs, as the caller gave them */
    struct buffer parameters, notices;
    struct secret secret;
    char *password;
    uint8_t binding[EVP_MAX_MD_SIZE];
    struct server_login login;
    uint64_t cancel_key;
    struct inspection inspection;
    struct connect_query connect_query;
};

static inline const struct endpoint *dial_endpoint(const struct dial *dial)
{
    return &dial->endpoints.found[dial->position - 1];
}

/* In dial.c */

/* Both end the dial, and call its handler. The second also logs the text. */
void dial_finish(struct dial *dial, struct dial_result *result);
__attribute__((format(printf, 3, 4))) void dial_fail(struct dial *dial, enum dial_outcome outcome,
                                                     const char *format, ...);

void dial_log_failure(const struct dial *dial, const char *text);

/* Goes on with the route's next host, and fails if there is none. */
void dial_fail_to_connect(struct dial *dial, const char *reason);

/* Drops the connection, and makes a new one to the same address. */
void dial_connect_here(struct dial *dial);

/* Each is a second chance after a refusal, and false if there is no such chance. */
bool dial_try_the_other_way(struct dial *dial);
bool dial_try_next_host(struct dial *dial, const char *last_error);
bool dial_make_room(struct dial *dial, struct span error);

/* In dial_login.c */

void dial_login_begin(struct dial *dial);

/* Takes one message of the server's, and returns its size; 0 if it is not whole yet. */
size_t dial_login_read(struct dial *dial, struct span input);
