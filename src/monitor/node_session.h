/*
 * node_session.h - a connection of the monitor's that stays open, to ask one node the same question
 * again and again. The question is prepared once, and only one is under way at a time.
 */
#pragma once

#include "backend/dial.h"

struct node_session;

struct node_session_ops {
    const char *question; /* it gives one row, in binary */
    /* The row's values follow one another in `row`. */
    void (*answered)(struct node_session *session, struct reader row);
    /* It has opened, or with a reason has closed or failed to open. */
    void (*changed)(struct node_session *session, const char *reason);
};

struct node_session {
    struct stream stream;
    const struct node_session_ops *ops;
    struct process *process;
    struct dial *dial;
    struct server_facts server;
    int64_t dialed_at;
    bool is_open, is_asking;
    int64_t asked_at; /* just before the last question was sent */
    struct buffer row;
};

/* Its memory must last until the end of the turn in which it is closed. */
void node_session_init(struct node_session *session, struct process *process,
                       const struct node_session_ops *ops);

/* Logs in as a probe would. Does nothing if it is open, or is being opened. */
void node_session_open(struct node_session *session, const struct node *node);

/* It is open, and is not asking. */
void node_session_ask(struct node_session *session);

/* Closes it without a call. Harmless if it is closed. */
void node_session_close(struct node_session *session);

/* The next value of a row, which is a bigint. NULL is 0. */
static inline int64_t node_session_read(struct reader *row)
{
    struct reader value = reader_over(read_value(row));
    return (int64_t)read_u64(&value);
}
