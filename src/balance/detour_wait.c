#include "balance/detour_wait.h"

#include "balance/detour_end.h"
#include "balance/detour_run.h"
#include "balance/standby_pools.h"

#include <sys/param.h>

static void on_granted(struct waiter *waiter, struct backend *backend)
{
    struct detour *detour = container_of(waiter, struct detour, waiter);
    const struct destination *destination = &backend->login.destination;
    if (destination->dialed_at <= detour->record->reloaded_at) {
        backend_close(backend, "its standby has reloaded its settings");
        pool_acquire(detour->pool, waiter);
    } else if (detour->record->known_at <= destination->dialed_at) {
        /* A standby that has started again may be further back than it was. */
        backend_release_soon(backend);
        detour->plan.needed.known_at = destination->dialed_at;
        detour_await_standby(detour);
    } else if (destination->server.instance != detour->record->instance ||
               destination->address != detour->address) {
        backend_close(backend, "its address leads to another server than the monitor has met");
        standby_pool_shun(detour->pool, FALLBACK_UNAVAILABLE);
        detour_fall_back(detour, FALLBACK_UNAVAILABLE);
    } else if (!standby_backend_has_same_defaults(detour->reader, backend) ||
               !client_may_use(detour->client, backend)) {
        backend_release_soon(backend);
        detour_fall_back(detour, FALLBACK_SETTINGS);
    } else if (detour->plan.checks_catalog) {
        detour_check_catalog(detour, backend);
    } else {
        detour_run(detour, backend);
    }
}

static void on_refused(struct waiter *waiter, struct span error, const struct dial_result *attempt)
{
    (void)error;
    struct detour *detour = container_of(waiter, struct detour, waiter);
    if (attempt)
        standby_pool_shun(detour->pool, FALLBACK_NO_BACKEND);
    detour_fall_back(detour, FALLBACK_NO_BACKEND);
}

const struct waiter_ops detour_waiter_ops = { on_granted, on_refused };

/* The monitor clears `since` when it wakes the process, whose waits are then all entered anew. */
static void enter_wait(struct detour *detour)
{
    const struct freshness *needed = &detour->plan.needed;
    struct read_wait *wait = &detour->client->process->record->read_wait;
    bool is_strict = needed->current_at >= needed->known_at;
    int64_t since = wait->since;
    /* A child may not be watching it, and a signal for each read would be dear. */
    event_add(detour->client->process->mailbox.readable, NULL);
    list_push_back(&detour->reader->waits->detours, &detour->wait_link);
    wait->address = !since || wait->address == detour->address ? detour->address : 0;
    wait->is_strict = is_strict && (!since || wait->is_strict);
    wait->since = since ? MIN(since, needed->known_at) : needed->known_at;
}

void detour_await_standby(struct detour *detour)
{
    const struct process *process = detour->client->process;
    const struct freshness *needed = &detour->plan.needed;
    const struct node *primary = route_now(&detour->home_pool->owner.route)->primary;
    detour->stage = AWAITING_STANDBY;
    list_remove(&detour->wait_link);
    /* A twin that is to begin must have all that the block's snapshot has. */
    int64_t confirmed_at = detour->reader->block.confirmed_at;
    if (detour->in_block && read_only_block_needs_twin(&detour->reader->block)) {
        detour->plan.needed.known_at = MAX(needed->known_at, confirmed_at);
        detour->plan.needed.current_at = MAX(needed->current_at, confirmed_at);
    }
    if (!primary || !standby_is_usable(detour->record, node_address(primary))) {
        detour_fall_back(detour, FALLBACK_UNAVAILABLE);
        return;
    }
    /* The second look sees whatever the monitor has found before it could see the wait. */
    if (!standby_is_fresh(detour->record, needed)) {
        enter_wait(detour);
        if (standby_lags(detour->record, needed, process->settings->standby_wait_timeout)) {
            detour_fall_back(detour, FALLBACK_LAG);
            return;
        }
        if (!standby_is_fresh(detour->record, needed)) {
            standby_ask(process, detour->record, detour->address, needed->known_at);
            return;
        }
        list_remove(&detour->wait_link);
    }
    detour->was_fresh = true;
    detour->stage = AWAITING_BACKEND;
    detour->waiter.settings =
        detour->in_block ? detour->reader->block.settings : detour->client->session.settings;
    if (detour->reader->block.twin)
        detour_run(detour, read_only_block_take_twin(&detour->reader->block));
    else
        pool_acquire(detour->pool, &detour->waiter);
}

void detours_review(struct standby_waits *waits)
{
    struct list woken;
    list_init(&woken);
    for (struct list *link; (link = list_pop_front(&waits->detours));)
        list_push_back(&woken, link);
    for (struct list *link; (link = list_pop_front(&woken));)
        detour_await_standby(container_of(link, struct detour, wait_link));
}

void detour_time_out(struct detour *detour)
{
    if (detour->stage == AWAITING_STANDBY && standby_is_fresh(detour->record, &detour->plan.needed))
        detour_await_standby(detour); /* its process has been kept from hearing of that */
    if (detour->reader->detour != detour || detour->stage > AWAITING_BACKEND)
        return;
    if (!detour->was_fresh)
        standby_note_miss(detour->record, &detour->plan.needed);
    detour_fall_back(detour, detour->was_fresh ? FALLBACK_NO_BACKEND : FALLBACK_TIMEOUT);
}
