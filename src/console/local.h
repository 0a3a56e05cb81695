/*
 * local.h - the protocol for statements that droverd answers itself: the console's commands, and
 * SHOW POOL_* on any connection. What they mean is up to a responder.
 *
 * A message about such a statement stays in the client's input until its backend, if it has one,
 * has no reply pending, and until its own answer is out. That keeps replies in order, and gives
 * back-pressure. No backend is ever asked for.
 */
#pragma once

#include "console/answer.h"
#include "console/command.h"
#include "io/share.h"
#include "relay/request.h"

/* A statement as the responder understood it. */
struct local_command {
    uint32_t code;
    char argument[NAME_SIZE], value[COMMAND_VALUE_SIZE];
    const struct column *columns; /* NULL if it gives no rows */
};

struct responder {
    /* False if the statement is for PostgreSQL. At the console it never is. */
    bool (*recognize)(void *context, const struct client *client, struct span text,
                      struct local_command *command);
    /* True when the answer is complete. Until then it is called every few milliseconds. */
    bool (*run)(void *context, struct client *client, const struct local_command *command,
                struct answer *answer);
    /* A command that has begun to run was cancelled, or its client has left. */
    void (*abandon)(void *context, struct client *client, const struct local_command *command,
                    struct answer *answer);
};

/* One for each process, as the interceptor of its relay. */
struct local_commands {
    struct interceptor interceptor;
    const struct responder *responder;
    void *context;
    size_t unread_bytes; /* of answers */
    struct share share;  /* in which the commands of all clients take turns */
};

void local_commands_init(struct local_commands *commands, struct loop *loop,
                         const struct responder *responder, void *context);
void local_commands_destroy(struct local_commands *commands);

/* For DEALLOCATE. With NULL, all named statements are dropped. */
bool local_has_statement(const struct client *client, const char *name);
void local_drop_statement(struct client *client, const char *name);

/* The console has nothing to commit, but drivers that say BEGIN expect the status to follow. */
void local_set_in_transaction(struct client *client, bool in_transaction);
