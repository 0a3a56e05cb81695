/*
 * user_lookup.h - runs auth_query for the whole daemon, on connections that the monitor keeps:
 * one for each place that is in use.
 *
 * Any process asks by message, and finds the answer in shared memory: a secret never goes to a
 * mailbox, whose name a stranger could take. Requests for one user that arrive while the connection
 * is busy share one query. A request may be lost, so whoever waits asks again now and then.
 */
#pragma once

#include "io/endpoint.h"
#include "ipc/process.h"
#include "monitor/lookup_place.h"

struct user_finding {
    int64_t asked_at;
    double valid_until;   /* seconds since 1970 */
    char name[NAME_SIZE]; /* as the query gives it; empty if there is no such user */
    char secret[512];     /* empty if there is none */
};

struct lookup_failure {
    int64_t failed_at;
    bool was_asked;   /* the query itself is at fault */
    char outage[256]; /* why the server is unavailable; empty if the cause is for the log alone */
};

/*
 * In any process, which is sent IPC_LOOKED_UP afterwards. False if the request could not be sent.
 * An urgent one goes to a second connection, which is opened only for that.
 */
bool user_lookup_request(const struct process *from, const char *route, const char *user,
                         bool is_urgent);

/* The latest of each kind, if it is still known. */
bool user_lookup_find(const struct shared *shared, const struct lookup_place *place,
                      const char *user, struct user_finding *finding);
bool user_lookup_find_failure(const struct shared *shared, const struct lookup_place *place,
                              const char *user, struct lookup_failure *failure);

struct user_lookup;

/* In the monitor. NULL if memory ran out. */
struct user_lookup *user_lookup_new(struct process *process);
void user_lookup_free(struct user_lookup *lookup); /* NULL is allowed */

/* For every message that the monitor gets. */
void user_lookup_take_message(struct user_lookup *lookup, const struct ipc_message *message,
                              struct span body);

/* Whether it has a connection to that node: see node_address(). */
bool user_lookup_uses(const struct user_lookup *lookup, uint64_t address);

/* That node's name has only those addresses now. Returns how many connections it has closed. */
int user_lookup_close_strays(struct user_lookup *lookup, uint64_t address,
                             const struct endpoints *endpoints);

/* The process has new settings. */
void user_lookup_reload(struct user_lookup *lookup);
