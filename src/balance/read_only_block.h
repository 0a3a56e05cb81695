/*
 * read_only_block.h - follows a transaction block, to tell whether its reads may go to standbys.
 *
 * The block itself stays open on the primary, so any later statement finds there all that it could
 * need. Under READ COMMITTED each read has a snapshot of its own, so it is the same wherever it
 * runs, as long as the block has done nothing but read and make settings. Those settings, and the
 * block's modes, are asked of the primary.
 *
 * Under REPEATABLE READ the block takes its snapshot on the primary too. A standby that has caught
 * up then begins a twin of it, which is used only if its snapshot is the same: if nothing has been
 * committed in between. From then on either can answer.
 */
#pragma once

#include "balance/read_request.h"

/* All zero is no block. */
struct read_only_block {
    uint32_t access;         /* of all that it has sent to the primary */
    struct name_set names;   /* likewise */
    struct buffer variables; /* pairs: the settings that it may have made */
    bool is_confirmed;       /* by the primary, since the last of those */
    int64_t confirmed_at;
    struct atom *settings;  /* then: the session's, with those */
    struct buffer snapshot; /* and under REPEATABLE READ, its text */
    struct backend *twin;   /* between two reads; or NULL */
};

void read_only_block_clear(struct read_only_block *block);

/* A Query, Bind or FunctionCall has been sent to the primary. Returns whether it has a query. */
bool read_only_block_note(struct read_only_block *block, const struct client *client,
                          const struct message *message);

/* Whether it may be such a block, for all that its statements say. */
bool read_only_block_is_likely(const struct read_only_block *block, const struct session *session);

/* Adds the question to an internal query. It takes a snapshot, as the next read would. */
void read_only_block_ask(const struct read_only_block *block, struct backend *backend);

/* Takes the answer. False if the block's reads must stay on the primary. */
bool read_only_block_confirm(struct read_only_block *block, const struct session *session,
                             struct span rows);

static inline bool read_only_block_needs_twin(const struct read_only_block *block)
{
    return buffer_size(&block->snapshot) > 0;
}

/* Adds to an internal query what begins the twin. It gives a row if the snapshot is the same. */
void read_only_block_begin_twin(const struct read_only_block *block, struct backend *standby);

/* The block has that backend until its next read takes it, or it is lost. */
void read_only_block_keep_twin(struct read_only_block *block, struct backend *standby);
struct backend *read_only_block_take_twin(struct read_only_block *block);

/* Harmless if there is none. */
void read_only_block_end_twin(struct read_only_block *block);

/* Gives back a standby's backend that is at rest, and may be in a transaction. */
void standby_backend_release(struct backend *backend);

/* For a backend that is lent, and of which no reply is expected. */
bool idle_backend_takes_reply(struct backend *backend, const struct pending_reply *head,
                              const struct message *reply);
void idle_backend_ignores(struct backend *backend);

/*
 * While its client reads elsewhere, a backend is sent something this often, so that the server does
 * not think it idle. That will not do for a timeout that is hardly longer.
 */
#define KEEP_AWAKE_US (250 * US_PER_MS)

static inline bool can_be_kept_awake(int64_t idle_timeout)
{
    return !idle_timeout || idle_timeout >= 20 * KEEP_AWAKE_US;
}
