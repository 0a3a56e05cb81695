/*
 * local_state.h - the statements, portals and unread answers that a client makes droverd keep for
 * commands that it answers itself. local.c speaks the protocol over them.
 */
#pragma once

#include "console/local.h"

enum portal_stage { PORTAL_BOUND, PORTAL_RUNNING, PORTAL_ANSWERED };

/* A statement; or a portal, which uses the rest too. */
struct local_object {
    struct list link;
    char name[NAME_SIZE];
    struct local_command command;
    char *text; /* a statement's, for a move to another release; NULL if it is too long */

    enum portal_stage stage;
    uint32_t binary; /* a bit for each column */
    struct answer answer;
    size_t charged; /* for the answer, against the limits */
};

struct local_list {
    struct list objects;
    size_t count;
};

/* Made at a client's first such statement, and kept until it leaves. */
struct local {
    struct client *client;
    struct chore chore;
    struct local_list statements, portals;
    size_t charged;

    struct local_object *current; /* the portal of the Query or Execute that is under way */
    uint32_t rows_sent;           /* by that message */
    enum client_activity activity_before;
    struct event *timer;
    bool resting;    /* until the timer fires: other clients have their turn */
    bool describes;  /* that message is a Query */
    bool cancelled;  /* `current` is to fail */
    bool group_open; /* an extended-protocol message was answered here since the last Sync */
    bool in_transaction;

    struct refusal refusal; /* must last until the backend has answered */
    char refusal_text[sizeof((struct answer){ 0 }).message];
};

static inline struct local *local_of(const struct client *client)
{
    return client->intercepted;
}

static inline struct local_commands *commands_of(const struct client *client)
{
    return container_of(client->relay->interceptor, struct local_commands, interceptor);
}

static inline bool is_console(const struct client *client)
{
    return client_is(client, CLIENT_STATE_CONSOLE);
}

/* For client->intercepted. NULL if memory ran out. */
struct local *local_new(struct client *client);
void local_forget(struct client *client);

/* The client has had its turn, and goes behind the others. */
void local_queue_again(struct client *client);

struct local_object *local_find(const struct local_list *list, const char *name);
void local_remove(struct client *client, struct local_list *list, const char *name);

/* Both replace an object of that name, and fail only if memory ran out. */
struct local_object *local_add(struct client *client, struct local_list *list, const char *name,
                               const struct local_command *command);
bool local_add_statement(struct client *client, const char *name, const char *text,
                         const struct local_command *command);

/* All but the one that is running. */
void local_drop_portals(struct client *client);

/* Counts a portal's answer against the limits. One that would pass them becomes an error. */
void local_charge(struct client *client, struct local_object *portal);

/* Frees the answer, and abandons the command if it is still running. */
void local_discharge(struct client *client, struct local_object *portal);

/* See struct interceptor. */
bool local_save(const struct client *client, struct buffer *out);
bool local_restore(struct client *client, struct span saved);
