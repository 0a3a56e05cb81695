#include "backend_pool/pool.h"

#include "backend_pool/login_cache.h"
#include "backend_pool/maintenance.h"
#include "backend_pool/transfer.h"
#include "config/passwd.h"
#include "wire/pairs.h"

enum { IDLE_TO_CONSIDER = 8, WAITERS_TO_CONSIDER = 64, GRANTS_FOR_A_CONFLICT = 100 };

static void open_for(struct pool *pool, int32_t slot, struct waiter *alone, bool is_replacement);

static struct backend *backend_at(struct fair_resource *idle_link)
{
    return idle_link ? container_of(idle_link, struct backend, idle_link) : NULL;
}

struct backend *pool_newest_idle(const struct pool *pool)
{
    return backend_at(drover__fair_next_idle(&pool->queue, NULL));
}

/* Waiting */

/* Tells the other workers. Transfers rely on this coming before any look at their numbers. */
static void publish_queue(struct pool *pool, int64_t now)
{
    struct pool_record *record = pool->owner.record;
    const struct fair_waiter *oldest = drover__fair_oldest(&pool->queue);
    shared_set(record->oldest_wait, oldest ? oldest->since : 0);
    shared_set(record->waiting, (uint32_t)pool->queue.waiter_count);
    shared_set(record->idle, (uint32_t)pool->queue.idle_count);
    growth_note_queue(&pool->growth, oldest != NULL, now);
}

bool pool_give_up(struct pool *pool, struct waiter *waiter)
{
    if (waiter->own_backend) {
        backend_free(waiter->own_backend);
        waiter->own_backend = NULL;
        return true;
    }
    if (!drover__fair_leave(&pool->queue, &waiter->place))
        return false;
    publish_queue(pool, clock_now_us());
    return true;
}

void pool_end_wait(struct pool *pool, struct waiter *waiter, int64_t now)
{
    drover__fair_leave(&pool->queue, &waiter->place);
    histogram_add(&pool->owner.record->waits, now - waiter->place.since);
    publish_queue(pool, now);
}

static void withdraw(struct backend *backend)
{
    struct pool *pool = pool_of(backend);
    if (drover__fair_take(&pool->queue, &backend->idle_link))
        shared_set(pool->owner.record->idle, (uint32_t)pool->queue.idle_count);
}

int64_t pool_end_of_life(const struct backend *backend)
{
    /* The cancel key is random: backends that were opened together are not replaced together. */
    int64_t life_time = pool_of(backend)->settings.backend_life_time;
    int64_t jitter = life_time / 10 / 256 * (int64_t)(backend->login.cancel_key % 256);
    return life_time ? backend->record->connected_at + life_time - jitter : INT64_MAX;
}

const char *pool_reason_to_close(struct backend *backend)
{
    if (backend_fence(backend) >= (backend->process->draining ? FENCE_OUTDATED : FENCE_LEAVE))
        return backend->fence_reason;
    if (backend->close_reason)
        return backend->close_reason;
    if (backend->free_since >= pool_end_of_life(backend))
        return "it has been open for backend_life_time";
    if (shared_get(backend->record->evicted_at))
        return "it was evicted";
    if (pool_is_paused(pool_of(backend)))
        return "droverd is paused";
    if (pool_of(backend)->settings.is_superseded && !pool_is_served(pool_of(backend)))
        return "its route has been removed, or has another user";
    if (backend->login.target != pool_target(pool_of(backend)))
        return "the server has changed, or RECONNECT was given";
    return NULL;
}

static bool close_if_obsolete(struct backend *backend)
{
    const char *reason = pool_reason_to_close(backend);
    if (reason)
        backend_close(backend, reason);
    return reason != NULL;
}

static bool suits(const struct backend *backend, const struct waiter *waiter)
{
    return backend->defaults == waiter->defaults ||
           (backend->defaults == waiter->least_defaults &&
            pool_waives_precaution(pool_of(backend), waiter));
}

static struct atom *defaults_to_open(const struct waiter *waiter)
{
    return waiter->was_refused_defaults ? waiter->least_defaults : waiter->defaults;
}

/*
 * The newest with the waiter's defaults, unless one of the next few would spare it a change of
 * settings. If none has them, the one that is missed least.
 */
static struct backend *choose_idle(const struct pool *pool, const struct waiter *waiter)
{
    struct backend *newest = NULL;
    struct fair_resource *at = NULL;
    for (int i = 0; i < IDLE_TO_CONSIDER && (at = drover__fair_next_idle(&pool->queue, at));) {
        struct backend *backend = backend_at(at);
        if (!suits(backend, waiter))
            continue;
        if (backend->state.settings == waiter->settings)
            return backend;
        newest = i++ ? newest : backend;
    }
    return newest ? newest : backend_at(drover__fair_longest_idle(&pool->queue));
}

/* -1 unless there is room for one more backend as things are. */
static int32_t take_spare_slot(struct pool *pool)
{
    if (pool_is_shared(pool))
        return slot_take(&pool->claim, pool->settings.size, false);
    int room = pool->owner.process->settings->max_pool;
    for (const struct pool *each = pool->pools->by_key; each; each = each->hh.next)
        list_for_each (link, &each->owner.backends)
            room -= each->owner.key.standby == pool->owner.key.standby;
    return room > 0 ? slot_take_exempt(&pool->claim) : -1;
}

uint32_t pool_count_conflicts(const struct pool *pool)
{
    return (pool->conflict_score + GRANTS_FOR_A_CONFLICT - 1) / GRANTS_FOR_A_CONFLICT;
}

static void note_conflict(struct pool *pool, const struct backend *backend)
{
    if (backend->defaults && pool->conflict_score < INT32_MAX)
        pool->conflict_score += GRANTS_FOR_A_CONFLICT;
}

/* A waiter that needs other defaults gets a new backend: beside this one, or else in its place. */
static void grant(struct pool *pool, struct waiter *waiter, struct backend *backend)
{
    if (suits(backend, waiter) || waiter->own_parameters) {
        pool->conflict_score -= pool->conflict_score > 0;
        waiter->ops->granted(waiter, backend);
        return;
    }
    int32_t slot = take_spare_slot(pool);
    if (slot < 0) {
        note_conflict(pool, backend);
        pool_open_own(pool, waiter, backend);
        return;
    }
    backend_release_soon(backend);
    open_for(pool, slot, waiter, false);
}

static struct backend *take_idle(struct pool *pool, const struct waiter *waiter)
{
    struct backend *backend;
    while ((backend = choose_idle(pool, waiter)) && close_if_obsolete(backend))
        continue;
    if (backend)
        withdraw(backend);
    return backend;
}

static bool grant_idle(struct pool *pool, struct waiter *waiter)
{
    struct backend *backend = take_idle(pool, waiter);
    if (!backend)
        return false;
    histogram_add(&pool->owner.record->waits, 0);
    grant(pool, waiter, backend);
    return true;
}

static void announce_waiters(struct pool *pool, size_t newcomers, int64_t now)
{
    shared_set(pool->owner.record->target, pool_target(pool));
    publish_queue(pool, now);
    transfer_ask_for_idle(pool);
    maintenance_note_waiters(pool, newcomers, now);
}

static void deal_out_idle(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pool *pool = context;
    int64_t now = clock_now_us();
    for (struct backend *backend;
         pool->queue.waiter_count && (backend = take_idle(pool, pool_next_waiter(pool, NULL)));)
        pool_grant_or_idle(backend, now);
    if (pool->queue.waiter_count)
        announce_waiters(pool, pool->queue.waiter_count, now);
}

/*
 * For batch_reads: idle backends are dealt out only when all of this turn's requests have been
 * read, since those may outnumber them. That delays nobody, for nothing is written before then.
 */
static bool defer_to_turn_end(struct pool *pool)
{
    if (pool->settings.batch_reads && !pool->dealing)
        pool->dealing = event_new(pool->owner.process->loop.base, -1, 0, deal_out_idle, pool);
    if (!pool->settings.batch_reads || !pool->dealing)
        return false;
    event_active(pool->dealing, 0, 0);
    return true;
}

void pool_acquire(struct pool *pool, struct waiter *waiter)
{
    assert(!waiter_is_queued(waiter));
    int64_t now = clock_now_us();
    bool is_deferred = pool->queue.idle_count && defer_to_turn_end(pool);
    if (pool->queue.idle_count && !is_deferred) {
        /* Should the backend turn out to be dead, the waiter queues as one who came now. */
        waiter->place.since = now;
        waiter->place.ticket = pool->queue.next_ticket++;
        if (grant_idle(pool, waiter))
            return;
    }
    drover__fair_enqueue(&pool->queue, &waiter->place, now);
    if (!is_deferred)
        announce_waiters(pool, 1, now);
}

void pool_requeue(struct pool *pool, struct waiter *waiter)
{
    if (grant_idle(pool, waiter))
        return;
    drover__fair_requeue(&pool->queue, &waiter->place);
    announce_waiters(pool, 0, clock_now_us());
}

void pool_replace(struct pool *pool, struct waiter *waiter, struct backend *backend)
{
    waiter->place.since = clock_now_us();
    waiter->place.ticket = 0;
    pool_open_own(pool, waiter, backend);
}

/* Releasing */

/*
 * Were the oldest always served first, a busy pool with two sets of defaults would only log in.
 * But a set whose waiters stay at the head of the queue has too few backends, and gets this one.
 */
static struct waiter *choose_waiter(struct pool *pool, const struct backend *backend, int64_t now)
{
    struct waiter *oldest = pool_next_waiter(pool, NULL), *at = oldest;
    struct passing_over *passing = &pool->passing_over;
    if (!oldest || oldest->defaults != passing->defaults)
        passing->since = 0;
    if (!oldest || suits(backend, oldest))
        return oldest;
    if (passing->ticket != oldest->place.ticket)
        note_conflict(pool, backend);
    *passing = (struct passing_over){ oldest->defaults, oldest->place.ticket,
                                      passing->since ? passing->since : now };
    for (int i = 0; i < WAITERS_TO_CONSIDER && now - passing->since < PASSING_OVER_US &&
                    (at = pool_next_waiter(pool, at));
         i++)
        if (suits(backend, at))
            return at;
    passing->since = 0;
    return oldest;
}

void pool_grant_or_idle(struct backend *backend, int64_t now)
{
    struct pool *pool = pool_of(backend);
    assert(!backend->borrower_ops && pending_is_empty(&backend->pending));
    struct waiter *waiter = choose_waiter(pool, backend, now);
    if (waiter) {
        pool_end_wait(pool, waiter, clock_now_us());
        grant(pool, waiter, backend);
        return;
    }
    drover__fair_release(&pool->queue, &backend->idle_link, now);
    backend_set_activity(backend, BACKEND_IDLE, now);
    shared_set(pool->owner.record->idle, (uint32_t)pool->queue.idle_count);
    maintenance_note_idle(pool, backend);
    transfer_offer_idle(pool);
}

void pool_release(struct backend *backend, int64_t now)
{
    backend->free_since = now;
    shared_set(backend->owner->record->last_release, now);
    if (!close_if_obsolete(backend) && !transfer_if_needed_elsewhere(backend, now))
        pool_grant_or_idle(backend, now);
}

/* Opening */

static const struct secret *secret_of(struct pool *pool)
{
    const struct config *config = pool->owner.process->config;
    if (pool->owner.key.is_forced)
        return pool_is_served(pool) ? config_forced_secret(config, pool->owner.route.entry) : NULL;
    const struct secret *stored = passwd_find(config->passwords, pool->owner.key.user);
    return !stored && pool->looked_up.text ? &pool->looked_up : stored;
}

struct dial_request pool_dial_request(struct pool *pool)
{
    const struct pool_key *key = &pool->owner.key;
    return (struct dial_request){ .route = route_now(&pool->owner.route),
                                  .user = key->user,
                                  .credentials = { .secret = secret_of(pool),
                                                   .password = pool->password },
                                  .is_compared = key->standby || pool->settings.balances_reads,
                                  .inspects = !key->replication };
}

void pool_learn_credentials(struct pool *pool, const struct secret *looked_up, const char *password)
{
    if (pool->owner.key.is_forced)
        return;
    if (looked_up &&
        (!pool->looked_up.text || strcmp(pool->looked_up.text, looked_up->text) != 0)) {
        credentials_copy_secret(&pool->looked_up, looked_up);
        credentials_keep_password(&pool->password, NULL);
    }
    if (password)
        credentials_keep_password(&pool->password, password);
    /* A refusal may have been for want of just this. */
    if (pool->was_refused)
        pool->backoff.until_us = 0;
}

void pool_note_login(struct pool *pool)
{
    shared_add(pool->owner.record->logins, 1);
    if (pool->keeps_warm || pool->owner.key.replication)
        return;
    pool->keeps_warm = true;
    maintenance_soon(pool);
}

/*
 * Who logs in hears of a failure at once, as from the server itself. Who is logged in already
 * waits out whatever may pass, and nobody is refused while a backend may yet come free.
 */
static void refuse_waiters(struct pool *pool, const struct dial_result *result)
{
    bool others_serve = peers_totals(&pool->peers).open > 0;
    bool may_pass = result->outcome == DIAL_UNAVAILABLE && result->contact != DIAL_KNOWN_DOWN;
    list_for_each (link, &pool->queue.waiters) {
        struct waiter *waiter = container_of(link, struct waiter, place.link);
        /* A login trigger may well let in one who brings its own startup options. */
        if (waiter->own_parameters && result->has_login_trigger)
            continue;
        if (waiter->fails_fast ? others_serve && may_pass : others_serve || may_pass)
            continue;
        pool_give_up(pool, waiter);
        waiter->ops->refused(waiter, result->error, result);
    }
}

static void note_outcome(struct pool *pool, bool is_open, const struct dial_result *result)
{
    int64_t now = clock_now_us();
    growth_note_opened(&pool->growth, now);
    maintenance_soon(pool);
    free(pool->last_failure);
    pool->last_failure = is_open ? NULL : strdup(error_field(result->error, 'M'));
    if (is_open) {
        backoff_reset(&pool->backoff);
        return;
    }
    pool->was_refused = result->outcome != DIAL_UNAVAILABLE;
    pool->found_server_full = dial_found_server_full(result);
    pool->keeps_warm &= !pool->was_refused;
    /* A child tries once for each client, as that client would itself. */
    if (pool_is_shared(pool))
        backoff_fail(&pool->backoff, now);
    refuse_waiters(pool, result);
}

static void take_with_defaults(struct pool *pool, struct waiter *waiter, struct backend *backend,
                               const struct dial_result *result)
{
    /* Others may have it next. */
    backend->opened_for = NULL;
    buffer_free(&backend->login_notices);
    backend->record->fingerprint =
        login_cache_borrow_fingerprint(pool->owner.process->shared, &pool->owner.key, result);
    note_outcome(pool, true, result);
    waiter->ops->granted(waiter, backend);
}

/* A refusal may be because of the waiter's defaults, so it says nothing about the pool. */
static void fail_with_defaults(struct pool *pool, struct waiter *waiter,
                               const struct dial_result *result)
{
    bool is_unavailable = result->outcome == DIAL_UNAVAILABLE;
    bool can_do_with_less = defaults_to_open(waiter) != waiter->least_defaults;
    if (waiter->fails_fast || !pool_is_shared(pool) || !(is_unavailable || can_do_with_less)) {
        waiter->ops->refused(waiter, result->error, result);
        return;
    }
    waiter->was_refused_defaults |= !is_unavailable;
    if (is_unavailable)
        note_outcome(pool, false, result);
    /* It would be given that backend again and again, and dial each time. */
    struct backend *idle = choose_idle(pool, waiter);
    if (is_unavailable && idle && !suits(idle, waiter))
        waiter->ops->refused(waiter, result->error, result);
    else
        pool_requeue(pool, waiter);
}

static void on_opened(struct backend_owner *owner, struct backend *backend, void *opened_for,
                      const struct dial_result *result)
{
    struct pool *pool = container_of(owner, struct pool, owner);
    struct waiter *waiter = opened_for;
    if (backend)
        backend_set_held(backend, false);
    login_cache_note_attempt(owner->process, &owner->key, result);
    if (!waiter && backend)
        login_cache_note_check(owner->process, &owner->key, result, backend->record);
    if (!waiter) {
        int64_t now = clock_now_us();
        note_outcome(pool, backend != NULL, result);
        if (backend && !close_if_obsolete(backend) && !transfer_if_needed_elsewhere(backend, now))
            pool_grant_or_idle(backend, now);
        return;
    }
    waiter->own_backend = NULL;
    if (!waiter->own_parameters && backend)
        take_with_defaults(pool, waiter, backend, result);
    else if (!waiter->own_parameters)
        fail_with_defaults(pool, waiter, result);
    else if (backend)
        waiter->ops->granted(waiter, backend);
    else
        waiter->ops->refused(waiter, result->error, result);
}

/* On a full server, a precaution is not worth a backend that could serve the waiter. */
static enum eviction eviction_for(struct pool *pool, const struct waiter *alone)
{
    if (alone && (alone->own_parameters || defaults_to_open(alone) == alone->least_defaults))
        return EVICT_IDLE;
    backend_for_each (backend, &pool->owner)
        if (alone && !backend->dial && backend->defaults == alone->least_defaults)
            return EVICT_NOTHING;
    return peers_totals(&pool->peers).open ? EVICT_UNNEEDED : EVICT_IDLE;
}

static void open_for(struct pool *pool, int32_t slot, struct waiter *alone, bool is_replacement)
{
    static const char fields[] = "C53200\0Mout of memory";
    const struct waiter *first = alone ? alone : pool_next_waiter(pool, NULL);
    struct dial_request request = pool_dial_request(pool);
    struct buffer options = { 0 };
    request.is_replacement = is_replacement;
    request.is_for_backend = !pool->owner.key.replication;
    request.is_for_sharing = !alone || !alone->own_parameters;
    if (alone && request.is_for_sharing)
        startup_add_defaults(&options, atom_span(defaults_to_open(alone)), span_of(NULL, 0));
    request.parameters = buffer_span(request.is_for_sharing ? &options : alone->own_parameters);
    /* Logical replication takes SQL, so it can write to an old primary, and can find that out. */
    const char *replication = pairs_find(request.parameters, "replication");
    request.inspects |= replication && strcmp(replication, "database") == 0;
    request.only_asks = first && first->is_unproven;
    /* Replication has a limit of its own on the server, and a warm pool is not worth anybody's
     * backend. */
    if (first && !pool->owner.key.replication)
        request.eviction = eviction_for(pool, alone);
    struct backend *backend = slot >= 0 ? backend_new(&pool->owner, slot) : NULL;
    if (backend && options.failed)
        backend_free(backend);
    if (!backend || options.failed || !backend_open(backend, &request, alone)) {
        on_opened(&pool->owner, NULL, alone,
                  &(struct dial_result){ .outcome = DIAL_UNAVAILABLE,
                                         .error = span_of(fields, sizeof fields) });
    } else if (alone) {
        alone->own_backend = backend;
        if (request.is_for_sharing)
            atom_assign(&backend->defaults, defaults_to_open(alone));
        else
            backend_close_on_release(backend, "it was opened for one client alone");
    }
    buffer_free(&options);
}

void pool_open(struct pool *pool, int32_t slot)
{
    struct waiter *first = pool_next_waiter(pool, NULL);
    struct waiter *alone =
        first && (first->own_parameters || defaults_to_open(first)) ? first : NULL;
    if (alone)
        pool_end_wait(pool, alone, clock_now_us());
    open_for(pool, slot, alone, false);
}

void pool_open_own(struct pool *pool, struct waiter *waiter, struct backend *instead_of)
{
    int32_t slot = instead_of ? instead_of->slot : slot_take_exempt(&pool->claim);
    if (instead_of) {
        instead_of->slot = -1;
        backend_free(instead_of);
    }
    open_for(pool, slot, waiter, instead_of != NULL);
}

/* The rest of what a backend tells its owner */

/* A child finds the replies to a reset only when it wakes, long after the backend came free. */
void pool_clean_idle(struct backend *backend)
{
    withdraw(backend);
    backend->stays_idle = true;
    backend_set_activity(backend, BACKEND_CLEANING, backend->free_since);
    /* A child goes back to sleep, and finds the answers when its next client comes. */
    if (!pool_is_shared(pool_of(backend)))
        shared_set(backend->record->activity, BACKEND_IDLE);
}

static void on_ready(struct backend *backend)
{
    bool is_used = pool_is_shared(pool_of(backend)) && !backend->stays_idle;
    backend->stays_idle = false;
    pool_release(backend, is_used ? clock_now_us() : backend->free_since);
}

static void on_failed(struct backend *backend)
{
    login_cache_doubt(backend->process, &backend->owner->key);
}

static void on_closed(struct backend *backend)
{
    struct pool *pool = pool_of(backend);
    withdraw(backend);
    maintenance_soon(pool);
    /* A child's pools share max_pool. Workers that wait for a slot look for one by themselves. */
    for (struct pool *other = pool->pools->by_key; other && !pool_is_shared(pool);
         other = other->hh.next)
        if (other->queue.waiter_count)
            maintenance_soon(other);
}

static bool is_wanted(struct backend *backend)
{
    const struct process *process = backend->process;
    struct pool *pool = pool_of(backend);
    if (process->expiring || pool_is_paused(pool))
        return true;
    return pool_is_shared(pool) ? peers_totals(&pool->peers).waiting > 0
                                : process_is_crowded(process);
}

const struct backend_owner_ops pool_owner_ops = { on_opened, on_ready, on_failed, on_closed,
                                                  is_wanted };
