/*
 * read_index.h - finds out, for all the readers of the daemon, when a standby has every commit that
 * was acknowledged before a read arrived. It is the read index of Raft.
 *
 * After a reader has asked, the primary is asked for its position in the WAL, and the standby how
 * far it has replayed. One question serves all the reads that arrived before it was sent. What is
 * found goes into the standby's record (ipc/read_record.h), and those who wait for it are woken.
 * Positions are compared only within one timeline of one system identifier.
 */
#pragma once

#include "ipc/process.h"

/* All zero is none. */
struct read_index {
    struct process *process;
    struct config *config; /* which has the nodes */
    struct watched_cluster *clusters;
    struct event *tick;
};

/* Also after a reload. False if memory ran out. */
bool read_index_configure(struct read_index *index, struct process *process);
void read_index_clear(struct read_index *index);

/* A reader waits for the standby at that address; or with 0, the nodes may have changed. */
void read_index_attend(struct read_index *index, uint64_t address);
