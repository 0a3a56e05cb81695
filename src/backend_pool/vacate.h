/*
 * vacate.h - lets DROP DATABASE and its like succeed although we have backends in that database.
 *
 * PostgreSQL gives other sessions five seconds to leave. So for as long as such a statement runs,
 * the database's free backends are closed in every process, provided that no other client is
 * connected to it: with one, the statement fails as it would without a pooler.
 */
#pragma once

#include "backend_pool/pool.h"

struct vacating;

/* The client with the record `client` is about to run a statement that needs `database` unused. */
void vacating_add(struct vacating **vacating, struct process *process, int32_t client,
                  const char *database);

/* Harmless if *vacating is NULL, which it is afterwards. */
void vacating_end(struct vacating **vacating);

/* Takes an IPC_VACATE message. */
void vacate_pool(struct pool *pool);
