/*
 * client.h - one client, from its first byte to its last.
 *
 * What it does with input, with a backend and with time depends on its state, which is a table of
 * operations: it logs in, and then relays, replicates or uses the console. It is kept small, since
 * most clients are quiet most of the time: what it needs only while it has a backend is in its
 * lease. A closed client's memory lasts until the end of the loop's turn.
 */
#pragma once

#include "backend_pool/pool.h"
#include "relay/fingerprints.h"
#include "session/session.h"

struct client;

/* The virtual databases: see login/console_access.h. The second speaks as this release does. */
#define CONSOLE_DATABASE "drover"
#define PGBOUNCER_DATABASE "pgbouncer"
#define PGBOUNCER_VERSION "1.25.2"

static inline const char *console_database(enum console_kind console)
{
    return console == CONSOLE_PGBOUNCER ? PGBOUNCER_DATABASE : CONSOLE_DATABASE;
}

#define CLIENT_NO_DEADLINE INT64_MAX

enum client_state {
    CLIENT_STATE_LOGIN,
    CLIENT_STATE_QUEUED, /* in the lobby, for a child */
    CLIENT_STATE_CANCEL, /* it has sent a CancelRequest, and is no client at all */
    CLIENT_STATE_RELAY,
    CLIENT_STATE_CONSOLE,
    CLIENT_STATE_REPLICATION,
    CLIENT_STATE_CLOSED,
};

/* A state leaves out what cannot happen in it. */
struct client_ops {
    enum client_state state;
    struct stream_handler stream;
    struct waiter_ops waiter;
    /* Its lease has put its settings on the backend, or the server has refused them. */
    void (*settings_replayed)(struct client *client, struct span error);
    /* Ends the client if its time is up. Returns when to look again, or CLIENT_NO_DEADLINE. */
    int64_t (*check_timeouts)(struct client *client, int64_t now);
    /* It has been cancelled, and has no statement on a backend. */
    void (*cancel_unsent)(struct client *client);
    /* Frees what the state holds. The client counts as closed already. */
    void (*closing)(struct client *client);
};

/* What became of a message: sent on, answered or dropped; or to be offered again later. */
enum step { STEP_TAKEN, STEP_LATER };

/* Whoever answers some requests in PostgreSQL's place. At the console that is all of them. */
struct interceptor {
    /* False if the message is for the backend. Otherwise `step` says what became of it. */
    bool (*take)(struct client *client, const struct message *request, enum step *step);
    /* The rest are called only for a client whose `intercepted` it has set. */
    void (*cancel)(struct client *client);
    void (*transaction_ended)(struct client *client);
    void (*statements_dropped)(struct client *client);
    void (*closing)(struct client *client);
    /* For a move. The first is false in the midst of a command; the second if it cannot be read. */
    bool (*save)(const struct client *client, struct buffer *out);
    bool (*restore)(struct client *client, struct span saved);
};

/* Whoever takes the clients out of a process that is to end. */
struct usher {
    /* Before each request, with which `unread` begins. True if the client's stream is gone. */
    bool (*see_out)(struct client *client, struct span unread);
};

/* Whoever follows one client from outside: see hooks/hooks.h. */
struct client_watcher {
    /* It has been let in, and greeted. */
    void (*admitted)(struct client *client);
    void (*closing)(struct client *client);
};

/* Whoever sends reads to standbys. While a request is there, its client is on a detour. */
struct balancer {
    /* For each message of a client whose pool balances. True if it has seen to that request. */
    bool (*take)(struct client *client, struct span unread);
    /* The message has gone to the client's own backend. */
    void (*sent)(struct client *client, const struct message *request);
    /* On a detour. */
    void (*settings_refused)(struct client *client);
    /* For a client whose `reader` it has set. False if the cancel is to go on as usual. */
    bool (*cancel)(struct client *client);
    void (*closing)(struct client *client);
};

/* All the clients of a process, and what they share. */
struct relay {
    struct process *process;
    struct pools *pools;
    struct interceptor *interceptor;
    struct balancer *balancer;
    struct hooks *hooks;    /* the application's; NULL in the lobby */
    struct usher *usher;    /* NULL while they may stay */
    struct client *clients; /* by the index of their record */
    size_t pooled_count;    /* of those, how many are in a pool */
    struct statement_table statements;
    struct fingerprints fingerprints;
    struct peer_cancel *peer_cancels;
    struct lease *spare_leases; /* so that a transaction costs no allocation */
};

/* After an error, some of what the client has sent is dropped. */
enum skip { SKIP_NOTHING, SKIP_QUERY, SKIP_TO_SYNC };

struct client {
    struct stream stream;
    const struct client_ops *ops;
    void *context;                  /* the state's own, such as its login */
    void *intercepted;              /* the interceptor's own */
    struct client_watcher *watcher; /* or NULL */
    struct relay *relay;
    struct process *process;
    struct client_record *record;
    const char *database; /* for the log; NULL until it has sent its startup packet */
    struct session session;
    struct pool *pool; /* from its admission on, unless it is at the console */
    struct waiter waiter;
    struct backend *backend; /* by a lease, in a batch, or for replication */
    struct lease *lease;
    struct read_client *reader; /* the balancer's own */
    /* On a detour: where its answer is held back, if it is; and how much of its input may go. */
    struct buffer *held_output;
    uint32_t detour_left;

    uint8_t skip;
    uint8_t entitlement; /* enum server_auth: the most demanding login that it has earned */
    bool counted : 1;    /* against max_client_conn */
    bool is_on_detour : 1;
    bool has_asked : 1;     /* it has sent a request since its login */
    bool cannot_move : 1;   /* another process has declined it for good */
    bool has_moved : 1;     /* it is closed here, but its session goes on */
    bool reply_is_cut : 1;  /* it has been sent only a part of a message */
    bool cancel_is_due : 1; /* once its statement is the one that its backend is running */

    /* A request that is too large to be handled whole: see request.c and query.c. */
    bool body_is_sent : 1; /* its rest goes to the backend */
    uint32_t body_left;
    struct long_message *long_scan; /* if it holds SQL */
    size_t reserved_bytes;          /* if it is a Parse that must be kept */

    struct event *timer;
    int64_t progress_at; /* when it last sent or took something */
    int32_t index;       /* of its record */
    UT_hash_handle hh;
};

static inline struct client *client_of(struct stream *stream)
{
    return container_of(stream, struct client, stream);
}

static inline struct client *client_of_waiter(struct waiter *waiter)
{
    return container_of(waiter, struct client, waiter);
}

/* Of a pending reply's session. NULL stays NULL. */
static inline struct client *client_of_session(void *session)
{
    return session ? container_of(session, struct client, session) : NULL;
}

static inline bool client_is(const struct client *client, enum client_state state)
{
    return client->ops->state == state;
}

/* Takes over `fd`. NULL, with the socket closed and the host told, on failure. */
struct client *client_new(struct relay *relay, int fd, const struct address *address,
                          const struct client_ops *ops);
struct client *client_find(const struct relay *relay, int32_t index);

/* The old state has freed what it held. */
void client_set_state(struct client *client, const struct client_ops *ops, void *context);

/* False, and the client has been refused, if max_client_conn or the table of pools is full. */
bool client_join_pool(struct client *client, const struct pool_key *key);

/* The same without any limit. */
void client_enter_pool(struct client *client, struct pool *pool);

/* For one that has moved here: it counts against the limits, but none of them can refuse it. */
void client_rejoin_pool(struct client *client, struct pool *pool);

/* Asks its pool for a backend, unless it is waiting already. True if it has one now. */
bool client_acquire(struct client *client);

/* Closes a backend that it has given up, and has one opened in that one's place. */
void client_acquire_instead_of(struct client *client, struct backend *backend);

/* It was granted a backend in vain, and has its old place in the queue again. */
void client_requeue(struct client *client);

/* The server may have begun to demand more of a login than when it let this client in. */
static inline bool client_may_use(const struct client *client, const struct backend *backend)
{
    return backend->login.method <= client->entitlement;
}

/* Records that it is on a backend, or has left it. */
void client_attach(struct client *client, struct backend *backend);
void client_detach(struct client *client);

/* `reason` is for the log. Harmless on a closed client. */
void client_close(struct client *client, const char *reason);

/* Sends a FATAL error, logs it, and closes. */
__attribute__((format(printf, 3, 4))) void client_fail(struct client *client, const char *sqlstate,
                                                       const char *format, ...);

/* The same for want of room, with SQLSTATE 53300. Operators are shown the text: name the limit. */
__attribute__((format(printf, 2, 3))) void client_refuse(struct client *client, const char *format,
                                                         ...);

/* The same with the fields of a server's error. */
void client_fail_with(struct client *client, struct span fields);

/* Its backend is lost: with the server's last error if there was one, and otherwise with 08006. */
void client_fail_with_backend(struct client *client, const char *reason, struct span fatal);

/* For a stream's handler. */
void client_on_ended(struct stream *stream, const char *error);

/*
 * Runs the state's check_timeouts, now or from the loop. A client has one timer, which is not
 * touched while it works: the real deadline is worked out when it fires.
 */
void client_check_timeouts(struct client *client);
void client_check_timeouts_soon(struct client *client);

/* PostgreSQL's setting, for a client that idles without a backend to enforce it; or 0. */
int64_t client_idle_session_timeout(const struct client *client);

/* A limit of 0 is none. One that does not apply now cannot be passed before that long from now. */
static inline int64_t client_deadline(int64_t limit, bool applies, int64_t since, int64_t now)
{
    return limit ? (applies ? since : now) + limit : CLIENT_NO_DEADLINE;
}

static inline struct buffer *client_output(struct client *client)
{
    return client->held_output ? client->held_output : stream_output(&client->stream);
}

static inline void client_set_activity(struct client *client, enum client_activity activity,
                                       int64_t now)
{
    if (shared_get(client->record->activity) != activity) {
        shared_set(client->record->activity, activity);
        shared_set(client->record->since, now);
    }
}

/* It has had all its replies: its next request may be read. */
void client_note_rest(struct client *client, enum client_activity activity, int64_t now);

/* Sends a ParameterStatus for each of `parameters` that differs from what the client was told. */
void client_report_parameters(struct client *client, struct atom *parameters);

__attribute__((format(printf, 3, 4))) void
client_log(const struct client *client, enum log_level level, const char *format, ...);
