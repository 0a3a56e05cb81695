/*
 * login_cache.h - what the server has said about logins, remembered for the whole daemon: how it
 * wants a user to prove itself for a database, and which startup settings it has accepted there.
 */
#pragma once

#include "backend/dial.h"
#include "cluster/pool_settings.h"

struct cached_login {
    uint64_t stamp; /* accepted settings count only under the stamp that they were noted with */
    int64_t confirmed_at;
    enum server_auth method;
    uint32_t was_failed; /* by a client, since then */
};

struct cached_login login_cache_find(const struct shared *shared, const struct pool_key *key);
void login_cache_note_method(struct shared *shared, const struct pool_key *key,
                             enum server_auth method);
void login_cache_note_failure(struct shared *shared, const struct pool_key *key);

/* The server says "trust" before it looks whether the user exists. */
static inline bool dial_reveals_method(const struct dial_result *result)
{
    return result->method > SERVER_AUTH_NONE || result->outcome == DIAL_READY;
}

/* From each attempt to log in to the server. */
void login_cache_learn_method(struct shared *shared, const struct pool_key *key,
                              const struct dial_result *result);
void login_cache_note_attempt(const struct process *process, const struct pool_key *key,
                              const struct dial_result *result);

/* Something has gone wrong: the next login is put to the server again. The method is kept. */
void login_cache_doubt(const struct process *process, const struct pool_key *key);

/* `settings`, and `parameters`, which the server reported under them, are pairs. */
void login_cache_note_accepted(struct shared *shared, const struct pool_key *key, uint64_t target,
                               const struct atom *settings, const struct atom *parameters);
bool login_cache_find_accepted(const struct shared *shared, const struct pool_key *key,
                               uint64_t target, const struct atom *settings,
                               struct atom **parameters);
