/*
 * login.h - a client until it has been let in. It passes through three modules, in this order:
 * startup_packet (TLS, and what it asks for), auth (who it is), admission (what the server says).
 */
#pragma once

#include "backend/credentials.h"
#include "config/hba.h"
#include "config/tls_context.h"
#include "io/share.h"
#include "io/socket_owner.h"
#include "ipc/rate_limit.h"
#include "login/descriptor_budget.h"
#include "relay/client.h"
#include "wire/startup.h"

/* In the lobby: what becomes of an arrival. Each gets the context of the process's host. */
struct lobby_host {
    /* It is to wait for a child, as `fd`; true if that was taken over. */
    bool (*queue_arrival)(void *context, void *ticket, int fd, struct span note);
    /* It stays here, to be served or closed. */
    void (*keep_arrival)(void *context, void *ticket);
};

/* What the logins of a process share. */
struct logins {
    struct relay *relay;
    struct lobby_host lobby;
    struct share share; /* of the loop's time; it has them all, the oldest first */
    struct descriptor_budget descriptors;
    struct list jobs_of_known, jobs_of_strangers; /* see prelogin_job.h */
};

enum login_step {
    LOGIN_STARTUP,
    LOGIN_ASKED_PASSWORD,
    LOGIN_ASKED_MD5,
    LOGIN_ASKED_MECHANISM,
    LOGIN_ASKED_SCRAM_FIRST,
    LOGIN_ASKED_SCRAM_FINAL,
    LOGIN_PENDING, /* on something other than the client */
};

/* What a login needs of the TLS connection, which may be in another process. */
struct tls_facts {
    bool in_use, has_name;
    uint8_t binding_size, binding[SCRAM_MAX_BINDING_SIZE];
    struct address own_address; /* to which the client has connected */
    char name[TLS_NAME_SIZE];   /* of the client's verified certificate */
};

typedef void login_step_fn(struct client *client);

struct login {
    struct logins *logins;
    struct client *client;
    struct chore chore;
    int64_t put_off_at;    /* when it last had to wait for its share of the loop's time */
    struct config *config; /* a login ends under the rules that it began with */
    enum login_step step;
    login_step_fn *next;  /* where it goes on once a challenge or a lookup has ended */
    int64_t paused_until; /* when it last found itself held up by a pause */
    int64_t outage_until; /* or by the want of a primary */
    void *ticket;         /* in the lobby, until the arrival is queued or kept */

    bool awaits_proxy_header;
    bool asked_for_tls, asked_for_gss, direct_tls;
    bool awaits_catch_up; /* see pools_catch_up(): the startup packet is not taken before it */
    struct tls_facts tls;
    struct startup startup;
    bool is_console;
    char route[NAME_SIZE]; /* if it is not the database that the client has named; or "" */

    enum hba_method method;
    bool proven; /* by pool_hba.conf, or by a password */
    struct secret secret;
    bool has_secret, was_looked_up;
    char found_name[NAME_SIZE]; /* by auth_query; empty if it knows no such user */
    const char *failure;        /* why it is refused, whatever it answers; for the log alone */
    char *password;
    uint8_t md5_salt[MD5_SALT_SIZE];
    struct scram_server scram;
    char mechanism[sizeof SCRAM_MECHANISM_PLUS + 1]; /* a longer one stays wrong when it is cut */
    bool is_in_pool;
    bool has_met_trigger; /* a login trigger has refused droverd's own login */
    int64_t asked_at;     /* when the client had sent the last thing that it needed to */
    bool is_checked;      /* the server has accepted a login that was made for this one */
    int64_t check_claim;  /* see login_cache_claim_check() */
    int64_t lookup_since; /* or 0, unless it waits for auth_query */
    struct rate_token rate_token;

    /* What it may be waiting for. */
    struct offload *host_lookup;
    struct prelogin_job *job;
    struct event *delay;
    login_step_fn *after_delay;
};

static inline struct login *login_of(const struct client *client)
{
    assert(client_is(client, CLIENT_STATE_LOGIN) || client_is(client, CLIENT_STATE_CLOSED));
    return client->context;
}

void logins_init(struct logins *logins, struct relay *relay, const struct lobby_host *lobby);

void logins_destroy(struct logins *logins);

/* Takes over `fd`. NULL, with the socket closed, on failure. `ticket` may be NULL. */
struct client *login_new(struct logins *logins, int fd, const struct sockaddr *address,
                         void *ticket, const struct client_ops *ops);

/* The client must be given another state next, or be closed. */
void login_free(struct client *client);

/* The name of its route. The console's leads to the database postgres. */
const char *login_route_name(const struct client *client);

/* The pool whose logins the server judges as it would the client's own. */
struct pool_key login_pool_key(const struct client *client);

/* The pool that is to serve it. Under a forced user that is another. */
struct pool_key login_serving_key(const struct client *client);

/* Whether no backend of its own user will follow, to show the server's verdict on that user. */
static inline bool login_is_judged_apart(const struct client *client)
{
    return login_of(client)->is_console || login_serving_key(client).is_forced;
}

/* False, and the client has been refused, if its database is not listed, or is disabled. */
bool login_has_route(struct client *client);

/* Whether a PAUSE holds it up. */
bool login_is_paused(const struct client *client);

static inline bool login_awaits_client(const struct client *client)
{
    return login_of(client)->step != LOGIN_PENDING;
}

static inline bool login_asks_for_password(const struct login *login)
{
    return login->method == HBA_PASSWORD || login->method == HBA_MD5 || login->method == HBA_SCRAM;
}

/* The system user of a client on this machine, or UNKNOWN_USER. */
uid_t login_system_user(const struct client *client);

/* The client has answered its challenge. A login that has a failure already keeps it. */
void login_conclude_challenge(struct client *client, bool is_right);

/* Whether it may do something costly now. If not, its stream is made to go on when it may. */
bool login_may_go_on(struct client *client);

/* Goes on with `step` after that long. */
void login_delay(struct client *client, int64_t delay, login_step_fn *step);

/*
 * The server could not be reached, and `outage` says why. If another node can take its place, or
 * PgBouncer would let this client wait, the login tries `step` again soon, or is refused after
 * pool_wait_timeout. It tries again for that long too if the server may come back. Otherwise false.
 */
bool login_wait_for_primary(struct client *client, const char *outage, login_step_fn *step);

/* The same after a dial; false too if that has failed for another reason. */
bool login_retry_dial(struct client *client, const struct dial_result *result, login_step_fn *step);

/* False, and the client has been refused, if one more would take a descriptor that others need. */
bool login_has_descriptor(struct client *client);

/* In the lobby: the client is served here. Harmless elsewhere. */
void login_stay(struct client *client);

/* The state's check_timeouts. */
int64_t login_check_timeouts(struct client *client, int64_t now);
