/*
 * hba_index.h - finds the rules that fit a client's user and database, and may fit its address.
 * It is one sorted array. An entry says which of 64 rules hold a word, so a login costs a few
 * binary searches and one step for every 64 rules, however long their lists of names are.
 */
#pragma once

#include "base/buffer.h"

/* All zero is empty. The owner frees `entries`. */
struct hba_index {
    struct buffer entries;
    size_t entry_count;
    uint32_t rule_count;
    bool keeps_replication_apart; /* as PgBouncer does: it is no database, and not among `all` */
};

/* Adds the next rule, and borrows the spans. `network` is what a fitting address starts with. */
void hba_index_add(struct hba_index *index, struct span users, struct span databases,
                   struct span network);

/* After the last rule. False if memory ran out. */
bool hba_index_finish(struct hba_index *index);

/* The entries of one word, in the order of their rules. */
struct hba_run {
    const struct hba_entry *at, *end;
};

struct hba_search {
    struct hba_run users[2], databases[4], networks[17];
    size_t network_count;
    uint32_t next_block, block_count;
    uint64_t found; /* in the block before that, and not yet returned */
};

/* `database_name` is NULL for physical replication. */
struct hba_search hba_search_begin(const struct hba_index *index, const char *user_name,
                                   const char *database_name, struct span address);

/* The index of the next such rule. False at the end. */
bool hba_search_next(struct hba_search *search, size_t *rule);
