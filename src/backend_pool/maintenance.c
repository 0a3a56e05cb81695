#include "backend_pool/maintenance.h"

#include "backend_pool/login_cache.h"
#include "backend_pool/obstacle.h"
#include "backend_pool/stale_name.h"
#include "backend_pool/transfer.h"

#include <stdio.h>
#include <sys/param.h>

/* A pool with waiters is looked at this often: it may grow, and a message may have been lost. */
#define PERIOD_WHILE_GROWING_US (2 * US_PER_MS)
#define PERIOD_WHILE_FULL_US (20 * US_PER_MS)
#define PERIOD_BEYOND_SIZE_US (200 * US_PER_MS)
/* Other workers' backends come and go without a word. */
#define PERIOD_WHILE_WARM_US US_PER_S
/* Warming would take back the room that has just been made on a full server for somebody else. */
#define NO_WARMING_WHILE_FULL_US (5 * US_PER_S)
/* How long a slot that was freed for another worker's waiter is left to that worker. */
#define COURTESY_US (100 * US_PER_MS)

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct pool *pool = context;
    pool->maintain_at = 0;
    maintenance_run(pool);
}

static void run_by(struct pool *pool, int64_t when)
{
    if (pool->maintain_at && pool->maintain_at <= when)
        return;
    if (loop_set_timer(&pool->owner.process->loop, &pool->timer, when - clock_now_us(), on_timer,
                       pool))
        pool->maintain_at = when;
}

void maintenance_soon(struct pool *pool)
{
    run_by(pool, 1);
}

uint32_t maintenance_ceiling(const struct pool *pool, int64_t now)
{
    const struct pool_settings *settings = &pool->settings;
    uint32_t pins, pinned = settings->max_pinned ? slot_count_pinned(&pool->claim, &pins) : 0;
    return settings->size + MIN(pinned, settings->max_pinned) +
           (now < pool->reserve_until ? settings->reserve_size : 0);
}

/* Waiters */

static void turn_away(struct pool *pool, struct waiter *waiter, const char *text)
{
    struct buffer error = { 0 };
    write_error_fields(&error, "53300", text);
    pool_give_up(pool, waiter);
    waiter->ops->refused(waiter, buffer_span(&error), NULL);
    buffer_free(&error);
}

/* Those for whom a backend is idle, or may yet be opened, are not counted as waiting. */
static bool has_too_many_waiters(struct pool *pool)
{
    if (pool->settings.max_waiting < 0 || !pool_is_shared(pool) || pool_is_paused(pool))
        return false;
    struct pool_totals totals = peers_totals(&pool->peers);
    int64_t to_come = (int64_t)pool->settings.size - totals.open + totals.spare;
    return totals.waiting > pool->settings.max_waiting + MAX(to_come, 0);
}

/* Only those who have come since the last time: the older ones of other workers stay. */
static void turn_away_newcomers(struct pool *pool)
{
    for (; pool->newcomers && pool->queue.waiter_count && has_too_many_waiters(pool);
         pool->newcomers--) {
        static const char text[] = "sorry, too many clients already: every backend is busy, and "
                                   "the queue has reached max_waiting_clients";
        shared_note_refusal(pool->owner.process->shared, text);
        turn_away(pool, container_of(pool->queue.waiters.prev, struct waiter, place.link), text);
    }
    pool->newcomers = 0;
}

/*
 * The old daemon of an upgrade gets no more settings, so its clients must log in to the new one.
 * So must those whose route a reload has taken away.
 */
static void dismiss_stranded_waiters(struct pool *pool)
{
    static const char moved[] =
        "C57P01\0Mterminating connection because the settings name another server now";
    static const char removed[] = "C57P01\0Mterminating connection because " ROUTE_REMOVED_TEXT;
    struct dial_result result = { .outcome = DIAL_REFUSED, .error = span_of(moved, sizeof moved) };
    if (!pool_is_served(pool))
        result.error = span_of(removed, sizeof removed);
    else if (!pool->owner.process->draining || !route_is_outdated(&pool->owner.route))
        return;
    list_for_each (link, &pool->queue.waiters) {
        struct waiter *waiter = container_of(link, struct waiter, place.link);
        /* One that has logged in is about to move to a process that has the new settings. */
        if (pool->owner.process->moves_clients && !waiter->fails_fast && pool_is_served(pool))
            continue;
        pool_give_up(pool, waiter);
        waiter->ops->refused(waiter, result.error, &result);
    }
}

/* A pause is the operator's wish, and does not count. */
static int64_t deadline_of(const struct pool *pool, const struct waiter *waiter)
{
    return MAX(waiter->place.since, pool->paused_until) + pool->settings.wait_timeout;
}

static void publish_obstacle(struct pool *pool, int64_t now)
{
    const struct slot_claim *claim = &pool->claim;
    struct pool_totals totals = peers_totals(&pool->peers);
    struct obstacle obstacle = { .limit = pool->settings.size, .group = pool->hash };
    uint32_t size = totals.open + totals.opening;
    if (pool_is_paused(pool)) {
        obstacle.kind = OBSTACLE_PAUSE;
    } else if (!route_has_node(&pool->owner.route)) {
        obstacle.kind = OBSTACLE_NO_PRIMARY;
    } else if (pool_is_shared(pool) && totals.open && size >= pool->settings.size &&
               size >= maintenance_ceiling(pool, now) && !(pool->last_failure && totals.opening)) {
        obstacle.kind = OBSTACLE_POOL_SIZE;
    } else if (pool->lacks_slot && claim->full_cap < SLOT_CAPS) {
        obstacle.kind = OBSTACLE_USER_CAP + claim->full_cap;
        obstacle.limit = claim->caps[claim->full_cap];
        obstacle.group = claim->groups[claim->full_cap];
    } else if (pool->last_failure) {
        obstacle.kind = pool->found_server_full ? OBSTACLE_SERVER_FULL : OBSTACLE_LOGIN_FAILS;
        obstacle.group = pool->found_server_full ? pool->owner.record->cluster : pool->hash;
        (void)snprintf(obstacle.failure, sizeof obstacle.failure, "%s", pool->last_failure);
    }
    pool->owner.record->obstacle = obstacle;
}

static void explain_timeout(struct pool *pool, struct buffer *text, int64_t now)
{
    const struct obstacle *obstacle = &pool->owner.record->obstacle;
    publish_obstacle(pool, now);
    struct holders holders = obstacle_holders(pool->owner.process->shared, obstacle);
    buffer_printf(text, "no backend came free within %s: ",
                  settings_name(pool->owner.process->settings, "pool_wait_timeout"));
    if (obstacle->kind == OBSTACLE_LOGIN_FAILS)
        buffer_append_text(text, pool->last_failure);
    else
        obstacle_describe(obstacle, text);
    if (obstacle->kind == OBSTACLE_POOL_SIZE && holders.count[HOLDING_PINNED])
        buffer_printf(text, ", with max_pinned_backends %u", pool->settings.max_pinned);
    holders_explain(&holders, text);
}

static void time_out_waiters(struct pool *pool, int64_t now)
{
    if (pool_is_paused(pool))
        pool->paused_until = now;
    if (!pool->settings.wait_timeout)
        return;
    struct buffer text = { 0 };
    for (struct waiter *waiter;
         (waiter = pool_next_waiter(pool, NULL)) && now >= deadline_of(pool, waiter);) {
        if (!buffer_size(&text))
            explain_timeout(pool, &text, now);
        shared_add(pool->owner.record->wait_timeouts, 1);
        turn_away(pool, waiter, buffer_text(&text));
    }
    buffer_free(&text);
}

/* Shrinking */

/* How many backends stay open without being used. */
static uint32_t warm_size(const struct pool *pool)
{
    bool applies = pool_is_shared(pool) && pool->keeps_warm && !pool->owner.process->draining;
    if (!applies || !pool->settings.min_size || pool->settings.is_superseded)
        return 0;
    /* Under a login trigger no new client could use them. */
    struct cached_login cached = login_cache_find(pool->owner.process->shared, &pool->owner.key);
    return cached.has_login_trigger ? 0 : pool->settings.min_size;
}

/* Well before the server would end it: a request that crossed that error would end its client. */
static int64_t end_of_safe_idling(const struct backend *backend)
{
    int64_t timeout =
        idle_session_timeout_of(backend->state.settings, backend->login.idle_session_timeout);
    return timeout ? backend->free_since + timeout - MIN(timeout / 2, US_PER_S) : INT64_MAX;
}

/* When a backend that stays idle is to be closed; INT64_MAX for never. */
static int64_t expiry_of(const struct pool *pool, const struct backend *backend)
{
    int64_t timeout = pool->settings.idle_backend_timeout;
    int64_t unused_until = timeout ? backend->free_since + timeout : INT64_MAX;
    int64_t safe_until = end_of_safe_idling(backend), end_of_life = pool_end_of_life(backend);
    return MIN(unused_until, MIN(safe_until, end_of_life));
}

static void run_by_expiry(struct pool *pool, int64_t expiry)
{
    if (expiry != INT64_MAX)
        run_by(pool, expiry);
}

void maintenance_note_idle(struct pool *pool, const struct backend *backend)
{
    /* A child that has no client is woken by its host, so its loop is spared a timer at each wait.
     */
    if (pool->owner.process->draining)
        maintenance_soon(pool);
    else if (pool_is_shared(pool) || !pool->client_count)
        run_by_expiry(pool, expiry_of(pool, backend));
    if (pool_is_shared(pool))
        run_by_expiry(pool, stale_name_due_at(backend));
}

void maintenance_review_names(struct pool *pool)
{
    if (!list_empty(&pool->owner.backends))
        run_by(pool, clock_now_us() + STALE_NAME_AFTER_US);
}

static void reset_name_if_due(struct pool *pool, struct backend *backend, int64_t now)
{
    int64_t due_at = stale_name_due_at(backend);
    if (due_at > now) {
        run_by_expiry(pool, due_at);
    } else if (!pool_is_paused(pool) && stale_name_is_unused(backend)) {
        pool_clean_idle(backend);
        stale_name_reset(backend);
    }
}

int64_t maintenance_next_expiry(const struct pools *pools)
{
    int64_t next = INT64_MAX, now = clock_now_us();
    for (const struct pool *pool = pools->by_key; pool; pool = pool->hh.next) {
        backend_for_each (backend, &pool->owner) {
            int64_t name_due_at = stale_name_due_at(backend);
            next = MIN(next, name_due_at > now ? name_due_at : now + STALE_NAME_AFTER_US);
            next = MIN(next, expiry_of(pool, backend));
        }
    }
    return next == INT64_MAX ? 0 : next;
}

static void close_if_due(struct pool *pool, struct backend *backend, int64_t now)
{
    const char *reason = pool_reason_to_close(backend);
    int64_t expiry = expiry_of(pool, backend);
    if (reason)
        backend_close(backend, reason);
    else if (pool->owner.process->draining &&
             (!pool->client_count || pool->owner.process->shared->is_superseded))
        backend_close(backend, "its process is ending");
    else if (pool->settings.is_superseded && !pool->client_count)
        backend_close(backend, "its route has another pool_mode now");
    else if (expiry > now)
        run_by_expiry(pool, expiry);
    else if (pool_end_of_life(backend) <= now)
        backend_close(backend, "it has been open for backend_life_time");
    else if (end_of_safe_idling(backend) <= now)
        backend_close(backend, "it has idled for nearly idle_session_timeout");
    else if (peers_totals(&pool->peers).open > warm_size(pool))
        backend_close(backend, "it has idled for connection_life_time");
}

/* Growing */

/* On each node, a child has max_pool backends for all its pools; the least recently used makes
 * room. */
static void grow_private(struct pool *pool)
{
    struct backend *oldest = NULL;
    int count = 0, closing = 0;
    if (!pool->queue.waiter_count || pool->owner.record->open || pool->owner.record->opening)
        return;
    for (struct pool *each = pool->pools->by_key; each; each = each->hh.next) {
        if (each->owner.key.standby != pool->owner.key.standby)
            continue;
        backend_for_each (backend, &each->owner) {
            count++;
            if (backend->activity == BACKEND_CLOSING)
                closing++;
            else if (!oldest || backend->free_since < oldest->free_since)
                oldest = backend;
        }
    }
    if (count < pool->owner.process->settings->max_pool)
        pool_open(pool, slot_take_exempt(&pool->claim));
    else if (!closing && oldest)
        backend_close(oldest, "its child has max_pool backends, and needs another");
}

static void open_backends(struct pool *pool, uint32_t count, uint32_t ceiling)
{
    /* While the server turns us away, one attempt at a time is enough to see it recover. */
    if (pool->backoff.delay_us && count > 1)
        count = 1;
    for (int32_t slot;
         count > 0 && (slot = slot_take(&pool->claim, ceiling, pool->queue.waiter_count > 0)) >= 0;
         count--)
        pool_open(pool, slot);
    pool->lacks_slot = count > 0;
}

/*
 * A draining worker closes a TLS backend that another worker's older waiter needs, since it cannot
 * send it. Were it then to take the slot itself, that waiter would never be served.
 */
static bool leaves_slot_to_peer(const struct pool *pool, const struct pool_totals *totals,
                                int64_t now)
{
    const struct waiter *oldest = pool_next_waiter(pool, NULL);
    return pool->owner.process->draining && oldest && now - totals->last_release < COURTESY_US &&
           peers_find_neediest(&pool->peers, oldest->place.since);
}

/* Those at the head of the queue that gain nothing by waiting for a backend to come free. */
static uint32_t count_needing_their_own(const struct pool *pool, uint32_t at_most)
{
    uint32_t count = 0;
    for (const struct waiter *waiter = pool_next_waiter(pool, NULL);
         waiter && waiter->own_parameters && count < at_most;
         waiter = pool_next_waiter(pool, waiter))
        count++;
    return count;
}

/* A session does not end soon, so in such a pool there is no point in waiting before a login. */
static uint32_t count_wanted(struct pool *pool, const struct pool_totals *totals, uint32_t room,
                             int64_t now)
{
    uint32_t to_come = totals->opening + totals->spare, own = count_needing_their_own(pool, room);
    if (own)
        return own;
    if (pool->settings.policy.releases_after_transaction || !totals->open)
        return growth_decide(&pool->growth, totals, now);
    backend_for_each (backend, &pool->owner)
        to_come += backend->activity == BACKEND_CLEANING;
    return totals->waiting > to_come ? MIN(totals->waiting - to_come, pool->queue.waiter_count) : 0;
}

static bool server_was_full(struct pool *pool, int64_t now)
{
    const struct node *node = route_now(&pool->owner.route)->primary;
    int64_t full_at =
        node ? keyed_find(pool->owner.process->shared->addresses, node_address(node))->full_at : 0;
    return full_at && now - full_at <= NO_WARMING_WHILE_FULL_US;
}

/* The reserve stays for as long again as it took to unlock it, so that it is worth its logins. */
static void unlock_reserve(struct pool *pool, int64_t now)
{
    const struct waiter *oldest = pool_next_waiter(pool, NULL);
    int64_t timeout = pool->settings.reserve_timeout;
    if (oldest && (now < pool->reserve_until || now - oldest->place.since >= timeout))
        pool->reserve_until = now + MAX(timeout, US_PER_S);
}

static void grow_shared(struct pool *pool, int64_t now)
{
    struct pool_totals totals = peers_totals(&pool->peers);
    uint32_t size = totals.open + totals.opening, warm = warm_size(pool);
    unlock_reserve(pool, now);
    uint32_t ceiling =
        size < pool->settings.size ? pool->settings.size : maintenance_ceiling(pool, now);
    /* Whoever has taken it beyond its size keeps looking, until the pin or the queue has ended. */
    pool->is_beyond_size &= size > pool->settings.size;
    if (pool->is_beyond_size && size > ceiling)
        slot_enforce_limits(&pool->claim, ceiling);
    pool->is_beyond_size |= pool->queue.waiter_count && ceiling > pool->settings.size;
    if (size >= ceiling || now < pool->backoff.until_us ||
        leaves_slot_to_peer(pool, &totals, now)) {
        slot_claim_withdraw(&pool->claim);
        return;
    }
    uint32_t wanted = count_wanted(pool, &totals, ceiling - size, now);
    if (wanted)
        open_backends(pool, wanted, ceiling);
    else if (size < warm && !totals.opening && !server_was_full(pool, now))
        open_backends(pool, totals.open ? warm - size : 1, warm);
}

/* Planning */

/* How soon a pool whose first waiter has just come needs maintenance. */
static int64_t first_delay(struct pool *pool)
{
    struct pool_totals totals = peers_totals(&pool->peers);
    if (!pool_is_shared(pool) || totals.open + totals.opening == 0)
        return 0;
    return totals.open >= pool->settings.size ? PERIOD_WHILE_FULL_US : PERIOD_WHILE_GROWING_US;
}

void maintenance_note_waiters(struct pool *pool, size_t newcomers, int64_t now)
{
    if (pool->queue.waiter_count == MAX(newcomers, 1))
        run_by(pool, now + first_delay(pool));
    if (newcomers && has_too_many_waiters(pool)) {
        pool->newcomers += newcomers;
        maintenance_soon(pool);
    }
}

static int64_t delay_with_waiters(struct pool *pool, int64_t now)
{
    if (pool_is_paused(pool) || pool->backoff.until_us > now ||
        (pool->lacks_slot && pool->claim.reservation < 0) || pool->claim.is_far_back ||
        !pool_is_shared(pool))
        return PERIOD_WHILE_FULL_US;
    int64_t delay = first_delay(pool);
    return delay ? delay : PERIOD_WHILE_GROWING_US;
}

/* Then nothing but a timeout can come of maintenance, so thousands of such pools cost nothing. */
static bool only_awaits_its_turn(struct pool *pool)
{
    return slot_claim_is_queued(&pool->claim) && !pool_is_paused(pool) &&
           peers_totals(&pool->peers).open == 0;
}

static void plan_next_run(struct pool *pool, int64_t now)
{
    if (!pool->queue.waiter_count) {
        if (pool->is_beyond_size)
            run_by(pool, now + PERIOD_BEYOND_SIZE_US);
        else if (warm_size(pool))
            run_by(pool, now + PERIOD_WHILE_WARM_US);
    } else if (!only_awaits_its_turn(pool)) {
        run_by(pool, now + delay_with_waiters(pool, now));
    } else if (pool->settings.wait_timeout) {
        run_by(pool, deadline_of(pool, pool_next_waiter(pool, NULL)));
    }
}

void maintenance_run(struct pool *pool)
{
    int64_t now = clock_now_us();
    /* The new generation's backends cannot be counted here, so a session must get its own there. */
    if (pool->owner.process->shared->is_superseded && pool_is_shared(pool))
        pool->settings.policy.leases_at_login = false;
    dismiss_stranded_waiters(pool);
    time_out_waiters(pool, now);
    turn_away_newcomers(pool);
    transfer_catch_up(pool);
    backend_for_each (backend, &pool->owner) {
        if (backend->activity == BACKEND_IDLE)
            close_if_due(pool, backend, now);
        else if (backend->activity == BACKEND_LENT && backend->login.target != pool_target(pool))
            shared_set(backend->record->is_outdated, true);
        if (backend->activity == BACKEND_IDLE)
            reset_name_if_due(pool, backend, now);
    }
    if (!pool->queue.waiter_count)
        slot_claim_withdraw(&pool->claim);

    struct dial_request login = pool_dial_request(pool);
    int64_t next_check = pool->owner.key.standby
                             ? 0
                             : standby_check_run(&pool->standby_check, &pool->owner, &login, now);
    if (next_check)
        run_by(pool, next_check);

    bool may_grow =
        !pool_is_paused(pool) && pool_is_served(pool) && route_has_node(&pool->owner.route);
    pool->is_beyond_size &= may_grow;
    if (may_grow && pool_is_shared(pool))
        grow_shared(pool, now);
    else if (may_grow)
        grow_private(pool);
    if (pool->queue.waiter_count)
        publish_obstacle(pool, now);

    if (!pool->client_count && list_empty(&pool->owner.backends) && !warm_size(pool) &&
        !pool->is_beyond_size)
        pool_free(pool);
    else
        plan_next_run(pool, now);
}

void maintenance_run_all(struct pools *pools)
{
    struct pool *pool, *next;
    HASH_ITER (hh, pools->by_key, pool, next)
        maintenance_run(pool);
}

static void prewarm(struct pools *pools, const char *user, const char *database)
{
    const struct settings *settings = pools->process->settings;
    struct pool_key key = pool_key_for(settings, user, database, false);
    struct pool *pool =
        pool_settings_resolve(settings, &key).is_warm_from_start ? pool_get(pools, &key) : NULL;
    if (pool) {
        pool->keeps_warm = true;
        maintenance_soon(pool);
    }
}

void maintenance_prewarm(struct pools *pools)
{
    const struct settings *settings = pools->process->settings;
    if (pools->process->role != PROCESS_WORKER)
        return;
    for (size_t i = 0; i < settings->prewarm.count; i++) {
        const char *name = settings->prewarm.items[i], *slash = strchr(name, '/');
        char user[NAME_SIZE];
        (void)snprintf(user, sizeof user, "%.*s", (int)(slash - name), name);
        prewarm(pools, user, slash + 1);
    }
    for (size_t i = 0; i < settings->routes.entry_count; i++) {
        const struct route_entry *entry = &settings->routes.entries[i];
        if (*entry->user && strcmp(entry->name, ANY_DATABASE) != 0)
            prewarm(pools, entry->user, entry->name);
    }
}
