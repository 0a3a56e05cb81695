/*
 * progress.h - matches the replies that a client gets with its requests, as its driver does, and
 * tells the hooks when a statement or a transaction has ended.
 */
#pragma once

#include "hooks/statement.h"
#include "hooks/texts.h"

/* All zero but for the session, at first. */
struct progress {
    drover_session *session;
    int64_t now; /* the caller sets it */

    struct buffer requests; /* unanswered, the oldest first; the relay's back-pressure bounds it */
    size_t awaited_readies; /* how many of them end with ReadyForQuery */
    uint8_t last_type;      /* of the last that was queued */
    bool group_has_run;     /* a Bind or an Execute has come, and no Sync after it */
    bool is_skipping;       /* up to a Sync that has yet to come */
    bool in_copy;
    struct texts texts;

    unsigned commands_done;       /* of the Query at the head */
    char sqlstate[SQLSTATE_SIZE]; /* of its error */
    int64_t statement_ended_at;

    struct transaction {
        enum { TRANSACTION_NONE, TRANSACTION_OPEN, TRANSACTION_ENDED } state;
        enum drover_outcome outcome; /* or what it would be if it ended now */
        int64_t began_at, ended_at;
    } transaction;
};

/* For a Query or a Parse, and for any other message. */
void progress_note_statement(struct progress *progress, const drover_statement *statement,
                             const struct sql_scan_options *options);
void progress_note_request(struct progress *progress, const struct message *message);

/* Rows may be left out. */
void progress_note_reply(struct progress *progress, const struct message *reply);

/* Every reply that is due will come without another word from the client. */
bool progress_is_between_groups(struct progress *progress);

/* No request awaits its answer, but perhaps one that copies data, as replication does for ever. */
bool progress_is_at_rest(struct progress *progress);

/* The session has ended: reports what was under way. */
void progress_cut_off(struct progress *progress);
void progress_free(struct progress *progress);
