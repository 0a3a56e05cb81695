/*
 * pending.h - where a backend stands in the protocol: above all the queue of pending replies, with
 * one entry for each message sent that has an answer. Following it tells whose each reply is, and
 * when the backend is at rest. Counting Syncs would not: errors and COPY make the server skip some.
 *
 * A group is the extended-protocol messages up to a Sync. The server answers them only at a Flush
 * or that Sync, and after an error it ignores the rest of the group.
 */
#pragma once

#include "backend/statement.h"

enum pending_kind {
    PENDING_PARSE,
    PENDING_BIND,
    PENDING_DESCRIBE,
    PENDING_EXECUTE,
    PENDING_CLOSE,
    /* These end with ReadyForQuery. */
    PENDING_SYNC,
    PENDING_QUERY,
    PENDING_INTERNAL, /* see internal_query.h */
};

/* What the reply changes in what we know of prepared statements; see statement_replies.h. */
enum effect {
    EFFECT_NONE,
    EFFECT_UNNAMED_REPLACED, /* by `statement`, or by nothing */
    EFFECT_UNNAMED_DESCRIBED,
    EFFECT_UNNAMED_RESTORED,
    EFFECT_PREPARED,  /* `statement` is on the backend under `key`, and the client's under `name` */
    EFFECT_DESCRIBED, /* the result of `key`, and of `name` */
    EFFECT_EVICTED,   /* `key` */
    EFFECT_CLOSED,    /* `name` */
};

/* An error of ours that takes the place of one that the server was made to raise. */
struct refusal {
    const char *sqlstate, *text;
    const char *routine; /* by which some drivers know an error; may be NULL */
};

#define SQLSTATE_BACKEND_LOST "08006"

/* Gets the DataRow messages, or else the fields of the error. */
typedef void internal_query_handler(void *context, struct span rows, struct span error);

struct pending_reply {
    uint8_t kind, effect;
    bool hidden;            /* to a message of ours: the client sees nothing of it but an error */
    bool ends_at_error;     /* an internal query that no Sync follows */
    bool is_job;            /* see internal_query_send_job() */
    bool changes_role;      /* an internal query that does so until it ends */
    bool is_spliced;        /* a Query that holds statements of ours too; `hidden` then varies */
    uint16_t commands_left; /* of a prologue: see internal_query.h */
    void *session;          /* of the client that asked; NULL once it has left, or if we asked */
    struct statement *statement; /* counted */
    char *name;                  /* owned */
    union {
        struct {
            uint64_t key;
            const struct refusal *refusal;
        };
        struct {
            internal_query_handler *done;
            void *context;
        };
    };
};

struct pending {
    struct buffer queue;
    uint32_t named_changes, unnamed_changes; /* entries with such effects */
    uint8_t status;                          /* of the last ReadyForQuery: I, T or E */
    bool group_open;                         /* no Sync has been sent after the last group */
    bool unflushed;                          /* the last replies will not come without a Flush */
    bool in_copy;                            /* the server is reading COPY data */
    bool request_is_cut;                     /* the server has been sent only a part of a message */
    uint32_t reply_left;                     /* of a reply that is too large to be handled whole */
    void *reply_session;                     /* who gets that rest, if anybody */
};

/* A longer pipeline is read on as its answers come. They are then enough for the server to send. */
enum { PENDING_LIMIT = 8192 };

static inline size_t pending_count(const struct pending *pending)
{
    return buffer_size(&pending->queue) / sizeof(struct pending_reply);
}

static inline struct pending_reply *pending_at(const struct pending *pending, size_t position)
{
    assert(position < pending_count(pending));
    return (struct pending_reply *)(void *)(pending->queue.data + pending->queue.start) + position;
}

/* The oldest, or NULL. Valid until the queue changes. */
static inline struct pending_reply *pending_head(const struct pending *pending)
{
    return pending_count(pending) ? pending_at(pending, 0) : NULL;
}

/* Whether all that is pending is a prologue, which nothing that follows has to wait for. */
static inline bool pending_is_only_prologue(const struct pending *pending)
{
    return pending_count(pending) == 1 && pending_head(pending)->commands_left;
}

/* Every reply has arrived, to its last byte. */
static inline bool pending_is_empty(const struct pending *pending)
{
    return pending_count(pending) == 0 && !pending->reply_left;
}

/* No transaction is open, not even the implicit one of a group. */
static inline bool pending_is_between_transactions(const struct pending *pending)
{
    return pending->status == 'I' && !pending->group_open;
}

/* Takes over the entry's name, and counts its statement. False if memory ran out. */
bool pending_push(struct pending *pending, struct pending_reply entry);
void pending_pop(struct pending *pending);
void pending_clear(struct pending *pending);

/* Tells them that the backend is lost. No reply may be taken afterwards. */
void pending_end_jobs(struct pending *pending);

/* Whether a message of that type is the last of the entry's reply, errors aside. */
bool pending_ends_with(const struct pending_reply *entry, uint8_t type);

/* The head has failed: drops what the server will skip. False if its Sync is yet to be sent. */
bool pending_skip_to_sync(struct pending *pending);

/* The client has sent CopyDone or CopyFail. */
void pending_end_copy(struct pending *pending);

/* Nothing that a client has asked is pending. */
bool pending_is_all_internal(const struct pending *pending);

/* Whether a statement of a client's has yet to be answered. */
bool pending_may_bring_rows(const struct pending *pending);

/* How many entries are a client's Query or Sync. */
size_t pending_count_requests(const struct pending *pending);

/* If a prologue that is still pending has failed, the server will have got past it. */
bool pending_may_outrun_prologue(const struct pending *pending);

/* The last entry is a client's Query or Sync, and no other is. */
bool pending_ends_with_sole_request(const struct pending *pending);

bool pending_has_session(const struct pending *pending, const void *session);

/* The client has left, so its replies go nowhere. */
void pending_forget_session(struct pending *pending, const void *session);
