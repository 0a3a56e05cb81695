/* backend.h - one connection to PostgreSQL: opening it, what is known of its state, closing it. */
#pragma once

#include "pool/fair_queue.h"
#include "pooler/atom.h"
#include "pooler/dial.h"
#include "pooler/expect.h"
#include "pooler/resident.h"
#include "sql/sql_scan.h"

/* What is known of a backend and holds no pointers: it travels to another worker as it is. */
struct backend_facts {
    struct endpoint endpoint;
    uint64_t cancel_key;
    uint64_t target; /* see engine_target() */
    uint64_t last_client, last_lease;
    uint64_t soiled_by; /* the client that ran code which may have set something out of sight */
    int64_t free_since;
    uint8_t demand;           /* what the server asked for at its login */
    bool unnamed_is_lessees;  /* its unnamed statement is the one that its client has */
    bool sequences_are_stale; /* lastval() might give what its client did not make */
    bool has_used_temp;
};

/* One client's use of a backend: a transaction, or a whole session. All zero between leases. */
struct lease {
    struct client *client; /* NULL for a batch, whose clients are in the queue of what is owed */

    bool fresh : 1;         /* the client has sent nothing yet */
    bool deferred : 1;      /* its first request waits for what we sent ahead of it */
    bool group_open : 1;    /* extended-protocol messages have been sent, and no Sync after them */
    bool unflushed : 1;     /* the server will not send what it owes without a Flush */
    bool hold_input : 1;    /* the client's next message waits until nothing is owed */
    bool ready_held : 1;    /* the client is owed a ReadyForQuery, once our own work is done */
    bool in_copy : 1;       /* the server is reading COPY data */
    bool raw : 1;           /* bytes pass unread: replication */
    bool has_run : 1;       /* a statement has been sent or bound */
    bool wrote : 1;         /* a sequence may have been used */
    bool reprepared : 1;    /* for the message that is next in the client's input */
    bool group_is_ours : 1; /* and the open group holds nothing else */
    bool resets_have_run : 1;  /* within the open group */
    bool reads_otherwise : 1;  /* a setting that affects parsing may have changed */
    bool lexes_otherwise : 1;  /* so may one that the scanner needs, and the server has not said */
    bool startup_is_reset : 1; /* or may be, in part, since the last probe */
    bool probe_guarded : 1;
    bool special_portal_open : 1, every_portal_is_special : 1;
    uint8_t retries;

    uint32_t suspect; /* SQL_* flags since the last probe */
    uint32_t pins;
    uint64_t special_portal;           /* hash of a portal whose Execute must finish before more */
    uint64_t described_types;          /* hash of the ParameterDescription that came last */
    struct atom *parameters_before;    /* kept once the transaction has changed one */
    struct statement *group_unnamed;   /* parsed since the last Sync */
    struct buffer candidates;          /* pairs: settings that pg_settings would not show */
    struct buffer procedures;          /* pairs: those called, whose source may name more */
    struct buffer resets;              /* pairs: startup settings to put back */
    struct buffer deallocations;       /* names, in the order in which their tags will come */
    struct buffer bound_deallocations; /* those that portals hold */
    struct buffer first_error; /* of ours, which the client's next would only be a result of */
    struct buffer borrowed;    /* names: see sql_names.h */

    int64_t busy_since;
    uint64_t shape;     /* of its only statement if that could be batched, or a batch's oldest */
    size_t reply_bytes; /* of that statement */
};

struct backend {
    struct stream stream;
    struct engine *engine;
    struct pool *pool;
    struct backend_record *record;
    int32_t index;
    enum backend_activity activity;
    uint8_t status;  /* of the last ReadyForQuery */
    bool spoiled;    /* close it instead of using it again */
    bool may_finish; /* its client left properly, and would expect its last statement to run */
    bool held;       /* it keeps the process from ending, or from taking its next client */
    bool cut;        /* it has been sent only a part of a message */
    uint8_t cancels_sent;

    struct expectations owed;
    uint32_t body_left;         /* of a reply that is too large to be handled whole */
    struct client *body_client; /* who gets the rest, if anybody */
    bool body_is_errands;
    struct lease lease;

    struct atom *settings, *settings_before, *parameters; /* pairs */
    struct sql_scan_options scan_options;
    struct residents residents;
    struct buffer errand_rows, errand_error;
    struct backend_facts facts;

    struct dial *dial;
    struct client *opened_for; /* with that client's own startup packet */
    struct cancel *cancel;
    struct event *timer;
    struct fair_resource resource;
    struct list pool_link;
};

static inline struct backend *backend_of(struct stream *stream)
{
    return container_of(stream, struct backend, stream);
}

/* An unconnected backend of the pool, with the record `index`. NULL frees that record. */
struct backend *backend_new(struct pool *pool, int32_t index);

/* Opens a backend under a permit. The outcome goes to the pool, or to the login of `client`. */
void backend_open(struct pool *pool, int32_t permit, struct client *client);

/* Connects a backend anew, for this client alone, under the permit that it has. */
void backend_reopen(struct backend *backend, struct client *client);

/* Starts to follow a connection that is logged in and at rest. */
void backend_start(struct backend *backend);

/* Gives it back from the loop: a line of logins must not become a chain of calls. */
void backend_release_soon(struct backend *backend);

/*
 * Closes a backend that has no client. Its permit is kept until the server has closed its end,
 * and a statement that is still running is cancelled after a moment.
 */
void backend_close(struct backend *backend);

/* The connection is of no more use: fails its clients, and frees it. */
void backend_fail(struct backend *backend, const char *reason);

/* Frees a backend that has no client, at once. Its record is freed too, unless index is -1. */
void backend_free(struct backend *backend);

/* For where failing at once would pull the ground from under the caller: fails at the flush. */
void backend_out_of_memory(struct backend *backend);

void backend_set_activity(struct backend *backend, enum backend_activity activity, int64_t now);
void backend_set_held(struct backend *backend, bool held);
void backend_set_parameters(struct backend *backend, struct atom *parameters);

/* Whether it must be closed, now that it is free. */
bool backend_is_obsolete(struct backend *backend);

/* For scanning SQL that is to run there. Valid until a reload. */
const struct sql_scan_options *backend_scan_options(struct backend *backend);

static inline struct buffer *backend_output(struct backend *backend)
{
    return stream_output(&backend->stream);
}

/* True if nothing is owed. Otherwise makes sure that the server sends it. */
bool backend_await(struct backend *backend);
