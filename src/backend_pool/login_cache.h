/*
 * login_cache.h - what the server has said about logins, remembered for the whole daemon.
 *
 * A pooled backend proves only that a login was allowed once. So a client is let in on the strength
 * of a real login that is at most auth_cache_ttl old, and newer than any statement through droverd
 * that may have changed a role or a database. That one login answers for the password, its expiry,
 * LOGIN, CONNECT and the server's hba. It also has a fingerprint, of the method, the role's
 * identity, its default settings and the server's greeting; backends with another one are replaced.
 */
#pragma once

#include "backend/dial.h"
#include "cluster/pool_settings.h"

struct cached_login {
    enum server_auth method;
    uint32_t was_failed;  /* by a client, since the method was confirmed */
    int64_t confirmed_at; /* the method */
    /* Of the last login that succeeded. Times are those at which a login began. */
    int64_t checked_at;
    uint64_t target, fingerprint;
    uint64_t role_hash, defaults_hash; /* see struct inspection */
    int64_t defaults_since;            /* the first login that had that one */
    int64_t idle_session_timeout;
    bool has_login_trigger; /* as the last login has shown, with or without startup options */
    int64_t doubted_at;     /* a login has failed, or a backend was lost */
};

/* Whether what the server said at that time still counts. */
bool login_cache_may_rely_on(const struct process *process, int64_t asked_at);

struct cached_login login_cache_find(const struct shared *shared, const struct pool_key *name);

/* For a login with options, which would distort its own: the last check's, if that still holds. */
uint64_t login_cache_borrow_fingerprint(const struct shared *shared, const struct pool_key *key,
                                        const struct dial_result *result);

/* Whether it answers for a client that arrived at that time. */
bool login_cache_is_current(const struct process *process, const struct cached_login *cached,
                            uint64_t target, int64_t arrived_at);

/* Whether it is about to expire: one client then has it checked, and the others need not wait. */
bool login_cache_is_ageing(const struct process *process, const struct cached_login *cached);

/*
 * Lets one process at a time check a pool's login. *claim is 0 at first, and is the time of the
 * claim once that is held. A claim lapses by itself, since its holder may die or hang.
 */
bool login_cache_claim_check(struct shared *shared, uint64_t pool_hash, int64_t *claim);
void login_cache_release_check(struct shared *shared, uint64_t pool_hash, int64_t *claim);

void login_cache_note_method(struct shared *shared, const struct pool_key *name,
                             enum server_auth method);
void login_cache_note_failure(struct shared *shared, const struct pool_key *name);

/* The server says "trust" before it looks whether the user exists. */
static inline bool dial_reveals_method(const struct dial_result *result)
{
    return server_auth_needs_password(result->method) || result->outcome == DIAL_READY ||
           result->has_login_trigger;
}

/* From each attempt to log in to the server, with or without a secret. */
void login_cache_learn_method(struct shared *shared, const struct pool_key *key,
                              const struct dial_result *result);

/* From an attempt with the pool's credentials. */
void login_cache_note_attempt(const struct process *process, const struct pool_key *key,
                              const struct dial_result *result);

/*
 * From one that succeeded, was inspected and had no startup options. Evicts the pool's backends
 * that it outdates. `opened` is its own backend's record, or NULL.
 */
void login_cache_note_check(const struct process *process, const struct pool_key *key,
                            const struct dial_result *result, struct backend_record *opened);

/* Something has gone wrong: the next login is put to the server again. The method is kept. */
void login_cache_doubt(const struct process *process, const struct pool_key *name);

/* The server has taken these startup settings, and then reported `parameters`. Both are pairs. */
void login_cache_note_accepted(const struct process *process, const struct pool_key *name,
                               uint64_t fingerprint, const struct atom *settings,
                               const struct atom *parameters);
bool login_cache_find_accepted(const struct process *process, const struct pool_key *pool,
                               uint64_t fingerprint, const struct atom *settings,
                               struct atom **parameters);
