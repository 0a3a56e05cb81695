/*
 * server_statement.h - the statements that we have prepared on one backend, by least recent use.
 * A statement's key is a hash of its text and of the settings that give the text its meaning, and
 * its name on the backend is made from the key, so any worker can find it there.
 */
#pragma once

#include "base/atom.h"
#include "base/list.h"
#include "wire/message.h"

/* Every statement that we prepare has a name that starts so. Clients cannot name them. */
#define OWN_NAME_PREFIX "drover_7f3a_"

enum { SERVER_STATEMENT_NAME_SIZE = 32 };

struct server_statement {
    UT_hash_handle hh;
    uint64_t key;
    uint64_t result_hash; /* of its parameters and result; 0 until that is known */
    struct list by_use;
};

struct server_statements {
    struct server_statement *by_key;
    struct list by_use; /* least recent first */
    size_t count;
};

/* `settings` and `parameters` are pairs. */
uint64_t server_statement_key(uint64_t statement_hash, const struct atom *settings,
                              const struct atom *parameters);

/* Returns `name`. */
const char *server_statement_name(uint64_t key, char name[SERVER_STATEMENT_NAME_SIZE]);

/* Writes a Bind or a Describe of a statement, with the name of `key` in place of the client's. */
void server_statement_write_renamed(struct buffer *out, const struct message *request,
                                    uint64_t key);

void server_statements_init(struct server_statements *statements);
struct server_statement *server_statements_find(const struct server_statements *statements,
                                                uint64_t key);
void server_statements_touch(struct server_statements *statements,
                             struct server_statement *statement);

/* As the most recently used. False if memory ran out. */
bool server_statements_add(struct server_statements *statements, uint64_t key,
                           uint64_t result_hash);
void server_statements_remove(struct server_statements *statements, uint64_t key);
void server_statements_clear(struct server_statements *statements);
