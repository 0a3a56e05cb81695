#include "backend_pool/login_cache.h"

#include "base/clock.h"

#include "wire/pairs.h"

/* The next login is usually like the last, and a digest is dear in a process that has slept. */
static struct cache_key key_of_method(const struct pool_key *name)
{
    static struct pool_key last_name;
    static struct cache_key last_key;
    if (!last_key.valid || memcmp(&last_name, name, sizeof *name) != 0) {
        last_name = *name;
        last_key = CACHE_KEY(span_of_text("method"), span_of(name, sizeof *name));
    }
    return last_key;
}

struct cached_login login_cache_find(const struct shared *shared, const struct pool_key *name)
{
    struct cache_key key = key_of_method(name);
    struct cached_login cached = { .method = SERVER_AUTH_UNKNOWN };
    cache_get_value(&shared->logins, &key, &cached, sizeof cached);
    return cached;
}

static void store(struct shared *shared, const struct pool_key *name, struct cached_login cached)
{
    struct cache_key key = key_of_method(name);
    if (cached.method != SERVER_AUTH_UNKNOWN)
        cache_put(&shared->logins, &key, span_of(&cached, sizeof cached));
}

void login_cache_note_method(struct shared *shared, const struct pool_key *name,
                             enum server_auth method)
{
    struct cached_login old = login_cache_find(shared, name);
    int64_t now = clock_now_us();
    /* While an entry is written it reads as missing, so it is not written for nothing. */
    if (old.method == method && now - old.confirmed_at < US_PER_S)
        return;
    uint64_t stamp = old.method == method ? old.stamp : (uint64_t)now;
    store(shared, name,
          (struct cached_login){ .stamp = stamp, .confirmed_at = now, .method = method });
}

void login_cache_note_failure(struct shared *shared, const struct pool_key *name)
{
    struct cached_login cached = login_cache_find(shared, name);
    if (!cached.was_failed++)
        store(shared, name, cached);
}

void login_cache_doubt(const struct process *process, const struct pool_key *name)
{
    struct cached_login cached = login_cache_find(process->shared, name);
    cached.stamp = (uint64_t)clock_now_us();
    store(process->shared, name, cached);
    nodes_request_check(process);
}

void login_cache_learn_method(struct shared *shared, const struct pool_key *key,
                              const struct dial_result *result)
{
    if (dial_reveals_method(result))
        login_cache_note_method(shared, key, result->method);
    if (result->method > SERVER_AUTH_NONE)
        shared->server_demands_passwords = true;
    else if (result->outcome == DIAL_REFUSED)
        shared->server_refused_at = clock_now_us();
}

void login_cache_note_attempt(const struct process *process, const struct pool_key *key,
                              const struct dial_result *result)
{
    /* A server that is merely full still takes the logins that it took before. */
    bool is_full = dial_found_server_full(result);
    login_cache_learn_method(process->shared, key, result);
    nodes_note_attempt(process->shared, result->outcome != DIAL_UNAVAILABLE || is_full);
    if (result->outcome != DIAL_READY && !is_full)
        login_cache_doubt(process, key);
}

/* The server takes any such name as it is, so a new one is no reason to ask it. Else NULL. */
static const char *plain_application_name(const struct atom *settings)
{
    const char *name = pairs_find(atom_span(settings), "application_name");
    for (const char *at = name; at && *at; at++)
        if (*at < ' ' || *at > '~' || at - name >= NAME_SIZE - 1)
            return NULL;
    return name;
}

/*
 * What an acceptance is good for. It heads the value: were it in the key, each change would leave
 * dead entries behind, and the cache's pages would all come to be in use.
 */
struct as_of {
    uint64_t stamp, target, login_epoch;
};

static struct as_of as_of_now(const struct shared *shared, const struct pool_key *name,
                              uint64_t target)
{
    return (struct as_of){ login_cache_find(shared, name).stamp, target, shared->login_epoch };
}

static struct cache_key key_of_acceptance(const struct pool_key *name, const struct atom *settings)
{
    struct buffer pairs = { 0 };
    buffer_append_span(&pairs, atom_span(settings));
    if (plain_application_name(settings))
        pairs_set(&pairs, "application_name", "");
    struct cache_key key =
        CACHE_KEY(span_of_text("accepted"), span_of(name, sizeof *name), buffer_span(&pairs));
    key.valid &= !pairs.failed;
    buffer_free(&pairs);
    return key;
}

void login_cache_note_accepted(struct shared *shared, const struct pool_key *name, uint64_t target,
                               const struct atom *settings, const struct atom *parameters)
{
    struct cache_key key = key_of_acceptance(name, settings);
    struct as_of as_of = as_of_now(shared, name, target);
    struct buffer value = { 0 };
    buffer_append(&value, &as_of, sizeof as_of);
    buffer_append_span(&value, atom_span(parameters));
    if (!value.failed)
        cache_put(&shared->logins, &key, buffer_span(&value));
    buffer_free(&value);
}

bool login_cache_find_accepted(const struct shared *shared, const struct pool_key *pool,
                               uint64_t target, const struct atom *settings,
                               struct atom **parameters)
{
    struct cache_key key = key_of_acceptance(pool, settings);
    struct as_of as_of = as_of_now(shared, pool, target);
    struct cache_entry entry;
    if (!as_of.stamp || !cache_get(&shared->logins, &key, &entry) || entry.size < sizeof as_of ||
        memcmp(entry.value, &as_of, sizeof as_of) != 0)
        return false;
    struct buffer pairs = { 0 };
    buffer_append(&pairs, entry.value + sizeof as_of, entry.size - sizeof as_of);
    const char *name = plain_application_name(settings);
    if (name)
        pairs_set(&pairs, "application_name", name);
    return atom_take(parameters, &pairs);
}
