#include "backend_pool/login_cache.h"

#include "base/clock.h"

#include "sql/sql_result.h"
#include "wire/pairs.h"

#include <sys/param.h>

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

bool login_cache_may_rely_on(const struct process *process, int64_t asked_at)
{
    return asked_at > shared_get(process->shared->logins_changed_at) &&
           clock_now_us() - asked_at < process->settings->auth_cache_ttl;
}

bool login_cache_is_current(const struct process *process, const struct cached_login *cached,
                            uint64_t target, int64_t arrived_at)
{
    return cached->target == target && cached->checked_at > cached->doubted_at &&
           (cached->checked_at >= arrived_at ||
            login_cache_may_rely_on(process, cached->checked_at));
}

bool login_cache_is_ageing(const struct process *process, const struct cached_login *cached)
{
    int64_t ttl = process->settings->auth_cache_ttl, age = clock_now_us() - cached->checked_at;
    return age > ttl - ttl / 10 && age < ttl;
}

static _Atomic int64_t *claim_of(struct shared *shared, uint64_t pool_hash)
{
    return &shared->login_checks[(pool_hash >> 32) % POOL_EPOCHS];
}

bool login_cache_claim_check(struct shared *shared, uint64_t pool_hash, int64_t *claim)
{
    int64_t now = clock_now_us(), held = *claim_of(shared, pool_hash);
    if (!*claim && now - held > US_PER_S &&
        atomic_compare_exchange_strong(claim_of(shared, pool_hash), &held, now))
        *claim = now;
    return *claim != 0;
}

void login_cache_release_check(struct shared *shared, uint64_t pool_hash, int64_t *claim)
{
    if (*claim)
        atomic_compare_exchange_strong(claim_of(shared, pool_hash), claim, 0);
    *claim = 0;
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
    struct cached_login cached = login_cache_find(shared, name);
    cached.confirmed_at = clock_now_us();
    if (cached.method != method)
        cached.checked_at = 0;
    cached.method = method;
    cached.was_failed = 0;
    store(shared, name, cached);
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
    cached.doubted_at = clock_now_us();
    store(process->shared, name, cached);
    const struct route_entry *entry = settings_find_route(process->settings, name->database);
    if (entry)
        nodes_request_check(process, entry->cluster);
}

void login_cache_learn_method(struct shared *shared, const struct pool_key *key,
                              const struct dial_result *result)
{
    if (dial_reveals_method(result))
        login_cache_note_method(shared, key, result->method);
    if (server_auth_needs_password(result->method))
        shared->server_demands_passwords = true;
    else if (result->outcome == DIAL_REFUSED)
        shared->server_refused_at = clock_now_us();
}

static void note_login_trigger(struct shared *shared, const struct pool_key *key, bool has_one)
{
    struct cached_login cached = login_cache_find(shared, key);
    if (cached.has_login_trigger == has_one)
        return;
    cached.has_login_trigger = has_one;
    cached.checked_at = 0;
    store(shared, key, cached);
}

void login_cache_note_attempt(const struct process *process, const struct pool_key *key,
                              const struct dial_result *result)
{
    /* A server that is merely full still takes the logins that it took before. */
    bool is_full = dial_found_server_full(result);
    login_cache_learn_method(process->shared, key, result);
    if (result->outcome == DIAL_READY || result->has_login_trigger)
        note_login_trigger(process->shared, key, result->has_login_trigger);
    nodes_note_attempt(process->shared, result->destination.address,
                       result->outcome != DIAL_UNAVAILABLE || is_full);
    if (result->outcome != DIAL_READY && !is_full)
        login_cache_doubt(process, key);
}

/* Where the catalog cannot be read, any backend of an earlier period may be outdated. */
static uint64_t fingerprint_of(const struct process *process, const struct dial_result *result)
{
    uint64_t hash = result->inspection->login_hash;
    if (!hash)
        hash = (uint64_t)(result->destination.dialed_at /
                          MAX(process->settings->auth_cache_ttl, US_PER_S)) ^
               (uint64_t)process->shared->logins_changed_at;
    const uint32_t facts[] = { result->destination.server.role, result->method,
                               result->has_login_trigger };
    return hash_more(hash_more(hash, span_of(facts, sizeof facts)), atom_span(result->parameters)) |
           1;
}

uint64_t login_cache_borrow_fingerprint(const struct shared *shared, const struct pool_key *key,
                                        const struct dial_result *result)
{
    struct cached_login cached = login_cache_find(shared, key);
    uint64_t role_hash = result->inspection->role_hash;
    return (cached.role_hash == role_hash ? cached.fingerprint : role_hash) | 1;
}

/* Of two logins that differ, the one that began later is right. */
static void evict_outdated(const struct process *process, uint64_t pool_hash, uint64_t fingerprint,
                           int64_t dialed_at, struct backend_record *opened)
{
    struct shared *shared = process->shared;
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        struct backend_record *other = &shared->backends.records[i];
        uint64_t theirs = other->fingerprint;
        if (other->slot < SLOT_HELD || other->pool_hash != pool_hash || !theirs ||
            theirs == fingerprint)
            continue;
        struct backend_record *older = other->dialed_at < dialed_at ? other : opened;
        if (older)
            process_evict_backend(process, older, clock_now_us());
    }
}

void login_cache_note_check(const struct process *process, const struct pool_key *key,
                            const struct dial_result *result, struct backend_record *opened)
{
    uint64_t fingerprint = fingerprint_of(process, result);
    int64_t dialed_at = result->destination.dialed_at;
    if (opened)
        opened->fingerprint = fingerprint; /* first, so that of two at once one sees the other */
    evict_outdated(process, pool_key_hash(key), fingerprint, dialed_at, opened);

    struct cached_login cached = login_cache_find(process->shared, key);
    if (dialed_at < cached.checked_at) {
        if (opened && cached.fingerprint != fingerprint)
            process_evict_backend(process, opened, clock_now_us());
        return;
    }
    cached.checked_at = dialed_at;
    cached.target = result->target;
    cached.fingerprint = fingerprint;
    cached.role_hash = result->inspection->role_hash;
    if (cached.defaults_hash != result->inspection->defaults_hash)
        cached.defaults_since = dialed_at;
    cached.defaults_hash = result->inspection->defaults_hash;
    cached.has_login_trigger = result->has_login_trigger;
    cached.idle_session_timeout = result->inspection->idle_session_timeout;
    store(process->shared, key, cached);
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
 * A role may lose the right to a setting and keep its fingerprint. Drivers send only settings that
 * anybody may make, so their logins need no backend even while all are busy.
 */
static bool may_need_a_right(const struct atom *settings)
{

    struct span rest = atom_span(settings);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (!sql_setting_needs_no_right(pair.name))
            return true;
    return false;
}

/*
 * What an acceptance is good for. It heads the value: were it in the key, each change would leave
 * dead entries behind, and the cache's pages would all come to be in use.
 */
struct as_of {
    uint64_t fingerprint;
    int64_t accepted_at;
};

/* As with key_of_method(), the last digest is kept. */
static struct cache_key key_of_acceptance(const struct pool_key *name, const struct atom *settings)
{
    static struct buffer last_subject;
    static struct cache_key last_key;
    struct buffer subject = { 0 };
    const char *plain_name = plain_application_name(settings);
    struct span rest = atom_span(settings);
    buffer_append(&subject, name, sizeof *name);
    for (struct pair pair; pairs_next(&rest, &pair);) {
        write_text(&subject, pair.name);
        write_text(&subject, pair.value == plain_name ? "" : pair.value);
    }
    if (!last_key.valid || subject.failed ||
        !span_equal(buffer_span(&subject), buffer_span(&last_subject)))
        last_key = CACHE_KEY(span_of_text("accepted"), buffer_span(&subject));
    last_key.valid &= !subject.failed;
    buffer_free(&last_subject);
    last_subject = subject;
    return last_key;
}

void login_cache_note_accepted(const struct process *process, const struct pool_key *name,
                               uint64_t fingerprint, const struct atom *settings,
                               const struct atom *parameters)
{
    struct cache_key key = key_of_acceptance(name, settings);
    struct as_of as_of = { fingerprint, clock_now_us() };
    struct buffer value = { 0 };
    buffer_append(&value, &as_of, sizeof as_of);
    buffer_append_span(&value, atom_span(parameters));
    if (!value.failed)
        cache_put(&process->shared->logins, &key, buffer_span(&value));
    buffer_free(&value);
}

bool login_cache_find_accepted(const struct process *process, const struct pool_key *pool,
                               uint64_t fingerprint, const struct atom *settings,
                               struct atom **parameters)
{
    struct cache_key key = key_of_acceptance(pool, settings);
    struct cache_entry entry;
    struct as_of as_of;
    if (!cache_get(&process->shared->logins, &key, &entry) || entry.size < sizeof as_of)
        return false;
    memcpy(&as_of, entry.value, sizeof as_of);
    if (as_of.fingerprint != fingerprint ||
        (may_need_a_right(settings) && !login_cache_may_rely_on(process, as_of.accepted_at)))
        return false;
    struct buffer pairs = { 0 };
    buffer_append(&pairs, entry.value + sizeof as_of, entry.size - sizeof as_of);
    const char *name = plain_application_name(settings);
    if (name)
        pairs_set(&pairs, "application_name", name);
    return atom_take(parameters, &pairs);
}
