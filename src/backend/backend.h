/*
 * backend.h - one connection to PostgreSQL, from its opening to its close.
 *
 * It knows neither pools nor clients. Its owner, a pool, hears when it has opened, is ready for use
 * or has gone. While it is lent it also has a borrower, a lease or a batch, which gets the replies.
 * A freed backend's memory lasts until the end of the loop's turn.
 */
#pragma once

#include "backend/dial.h"
#include "backend/pending.h"
#include "backend/server_statement.h"
#include "cluster/pool_settings.h"
#include "pool/fair_queue.h"
#include "wire/pairs.h"

struct backend;
struct backend_owner;

struct backend_owner_ops {
    /* An attempt to open one has ended. `backend` is NULL if it failed. */
    void (*opened)(struct backend_owner *owner, struct backend *backend, void *opened_for,
                   const struct dial_result *result);
    /* It is clean and at rest, after backend_mark_cleaning() or backend_release_soon(). */
    void (*ready)(struct backend *backend);
    /* Its connection has broken. It is freed next. */
    void (*failed)(struct backend *backend);
    /* It has begun to close, or has been freed. Either way it must not be lent any more. */
    void (*closed)(struct backend *backend);
    /* Whether anybody waits for its slot. */
    bool (*is_wanted)(struct backend *backend);
};

struct backend_owner {
    const struct backend_owner_ops *ops;
    struct process *process;
    struct pool_key key;
    struct route route;
    struct pool_record *record; /* whose counts of open and opening backends are kept here */
    int32_t index;              /* of that record */
    struct list backends;
};

struct backend_borrower_ops {
    /*
     * Any reply but a FATAL error or an internal query's. `head` is the oldest pending entry, if
     * there is one. A ParameterStatus comes before it takes effect. False if it makes no sense
     * here.
     */
    bool (*reply)(struct backend *backend, const struct pending_reply *head,
                  const struct message *reply);
    /* Rows for that session, or the rest of a long reply. */
    void (*data)(struct backend *backend, void *session, struct span bytes);
    /* Replies have arrived or requests have been sent, and more replies are pending. */
    void (*progress)(struct backend *backend);
    /* Nothing is pending. It may be called again at any time. */
    void (*at_rest)(struct backend *backend);
    /* It must give the backend up. `fatal` has the fields of the server's last error, or is empty.
     */
    void (*lost)(struct backend *backend, const char *reason, struct span fatal);
};

/* What its login has shown. */
struct backend_login {
    struct destination destination;
    struct endpoint endpoint;
    uint64_t cancel_key;
    uint64_t target; /* see route_target() */
    enum server_auth method;
    bool has_login_trigger;
    bool has_strict_isolation, overrides_date_style, has_role; /* see inspection.h */
    int64_t idle_session_timeout;                              /* its default; or 0 */
    struct atom *parameters;                                   /* pairs */
};

/* What clients have left on it. The session layer keeps this up to date. */
struct backend_state {
    struct atom *settings, *settings_before; /* pairs: now, and before a sync that is under way */
    int64_t settings_checked_at;             /* when the server last took them for a login */
    uint64_t last_client, last_lease;
    uint64_t dirtied_by;      /* the client that ran code which may have set something unseen */
    uint64_t seeded_by;       /* the client that may have seeded random() unseen */
    bool unnamed_is_clients;  /* its unnamed statement is the one that its client has */
    bool sequences_are_stale; /* lastval() might give a number that its client did not draw */
    bool has_used_temp;
    bool may_defer; /* default_transaction_deferrable may be on */
};

struct backend {
    struct stream stream;
    struct process *process;
    struct backend_owner *owner;
    const struct backend_borrower_ops *borrower_ops; /* NULL unless it is lent */
    void *borrower;
    const struct stream *downstream; /* while that is congested, no replies are read; or NULL */
    struct backend_record *record;
    int32_t slot; /* the index of that record */
    enum backend_activity activity;
    const char *close_reason; /* why it must be closed once it is free; or NULL */
    enum fence_verdict fence; /* as of this node_epoch */
    uint32_t node_epoch;
    const char *fence_reason;
    struct pending pending;
    struct backend_state state;
    struct server_statements statements;
    struct atom *parameters; /* pairs: what the server has reported, or is assumed to */
    struct atom *reported;   /* in that case what it really has, until its next ReadyForQuery */
    struct sql_scan_options scan_options;
    struct backend_login login;
    struct atom *defaults; /* pairs: the options that it was opened with, if it may be shared */
    int64_t free_since;
    int64_t ready_at; /* when the server got to the job that is pending */

    struct buffer internal_rows, internal_error; /* of the internal query at the head */
    bool reply_is_internal;                      /* the one of pending.reply_left */

    bool stays_idle; /* it is being cleaned after a time in its pool, and that time goes on */
    bool may_finish; /* its client left properly, and would expect its last statement to run */
    bool held;       /* it keeps the process from ending, or from taking its next client */
    uint8_t cancels_sent;
    struct dial *dial;
    void *opened_for;             /* the one waiter that may have it; or NULL */
    struct buffer login_notices;  /* for that waiter */
    struct server_cancel *cancel; /* on its way to the server */
    struct event *timer;
    struct fair_resource idle_link;
    struct list owner_link;
};

static inline struct backend *backend_of(struct stream *stream)
{
    return container_of(stream, struct backend, stream);
}

static inline bool backend_has_default(const struct backend *backend, const char *name)
{
    return backend->defaults && pairs_find(atom_span(backend->defaults), name);
}

#define backend_for_each(backend, owner)                                                        \
    list_for_each (link, &(owner)->backends)                                                    \
        for (struct backend *backend = container_of(link, struct backend, owner_link); backend; \
             backend = NULL)

/* An unconnected backend in that slot. NULL, with the slot freed, if memory ran out. */
struct backend *backend_new(struct backend_owner *owner, int32_t slot);

/* Connects it and logs in. The owner hears the outcome, from the loop, unless this returns false.
 */
bool backend_open(struct backend *backend, const struct dial_request *request, void *opened_for);

/* Starts to follow a connection that is logged in and at rest. */
void backend_start(struct backend *backend);

void backend_lend(struct backend *backend, const struct backend_borrower_ops *ops, void *borrower,
                  int64_t now);

/* The borrower is done with it, and must now release, clean or close it. */
void backend_take_back(struct backend *backend);

/* It goes back to its owner once the internal queries that were sent have been answered. */
void backend_mark_cleaning(struct backend *backend);

/* Gives it back from the loop: a queue of logins must not become a chain of calls. */
void backend_release_soon(struct backend *backend);

/* If nothing is pending, tells the borrower, or gives a clean backend back to its owner. */
void backend_check_rest(struct backend *backend);
void backend_check_rest_after(struct backend *backend, int64_t delay_us);

/* The slow halves of the next two. */
void backend_judge_fence(struct backend *backend);
void backend_cut(struct backend *backend);

/* Whether its server may still be used. If not, fence_reason says why. Cheap enough for each read.
 */
static inline enum fence_verdict backend_fence(struct backend *backend)
{
    if (backend->node_epoch != backend->process->shared->node_epoch)
        backend_judge_fence(backend);
    return backend->fence;
}

/* Fails it if its server has been fenced, or has been left and nobody needs it; and says so. */
static inline bool backend_cut_if_fenced(struct backend *backend)
{
    if (backend_fence(backend) < (backend->borrower_ops ? FENCE_CUT : FENCE_LEAVE))
        return false;
    backend_cut(backend);
    return true;
}

/* `reason` is static text. The first one counts. */
void backend_close_on_release(struct backend *backend, const char *reason);

/*
 * Closes a backend that is not lent. Its slot is kept until the server has closed its end, and a
 * statement that is still running is cancelled after a moment.
 */
void backend_close(struct backend *backend, const char *reason);

/* The connection is of no more use: tells the borrower, and frees it. `fatal` may be empty. */
void backend_fail(struct backend *backend, const char *reason, struct span fatal);

/* Frees a backend that is not lent, at once, and its slot unless that is -1. */
void backend_free(struct backend *backend);

/* Frees a backend whose connection and slot have gone to another process. */
void backend_hand_over(struct backend *backend);

/* Sends the server a cancel request. `ack`, unless it is -1, is closed once the server has acted.
 */
void backend_cancel(struct backend *backend, int ack);

void backend_set_activity(struct backend *backend, enum backend_activity activity, int64_t now);
void backend_set_held(struct backend *backend, bool held);
void backend_set_parameters(struct backend *backend, struct atom *parameters);

/* How SQL is read in a session that has those parameters (pairs). */
struct sql_scan_options scan_options_of(const struct atom *parameters);

/* The idle_session_timeout of a session that has these settings (pairs) and that default; or 0. */
int64_t idle_session_timeout_of(const struct atom *settings, int64_t default_timeout);

static inline struct buffer *backend_output(struct backend *backend)
{
    return stream_output(&backend->stream);
}

/* For where failing at once would pull the ground from under the caller: fails at the flush. */
static inline void backend_out_of_memory(struct backend *backend)
{
    backend_output(backend)->failed = true;
}

/* Notes the reply to a message that has been written. */
static inline void backend_expect(struct backend *backend, struct pending_reply entry)
{
    if (!pending_push(&backend->pending, entry))
        backend_out_of_memory(backend);
}

/* Makes sure that the server sends the replies that are pending. */
void backend_flush(struct backend *backend);

/* True if no reply is pending that the next message could depend on. Otherwise flushes. */
bool backend_await(struct backend *backend);
