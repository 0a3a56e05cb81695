#include "balance/detour_start.h"

#include "backend/internal_query.h"
#include "balance/detour_end.h"
#include "balance/detour_run.h"
#include "balance/detour_wait.h"
#include "balance/standby_pools.h"

#include <stdlib.h>
#include <sys/param.h>

/* So this is also how long rows may be held back. */
#define LOOK_PERIOD_US (100 * US_PER_MS)

static void on_timer(evutil_socket_t fd, short what, void *context);

static void set_timer(struct detour *detour, int64_t delay)
{
    struct read_client *reader = detour->reader;
    if (!loop_set_timer(&detour->client->process->loop, &reader->timer, delay, on_timer, reader))
        client_log(detour->client, LEVEL_ERROR, "out of memory for a client's timer");
}

static void keep_home_awake(struct detour *detour, int64_t now)
{
    struct backend *backend = detour->home ? detour->home->tracker.backend : NULL;
    bool may_time_out = backend && (detour->in_block ||
                                    idle_session_timeout_of(backend->state.settings,
                                                            backend->login.idle_session_timeout));
    if (!may_time_out || now - detour->reader->home_woken_at < KEEP_AWAKE_US ||
        pending_count(&backend->pending))
        return;
    detour->reader->home_woken_at = now;
    internal_query_send(backend, NULL, NULL);
}

static void on_block_answered(void *context, struct span rows, struct span error)
{
    struct detour *detour = context;
    buffer_append_span(&detour->block_error, error);
    read_only_block_confirm(&detour->reader->block, &detour->client->session, rows);
}

static void on_home_at_rest(struct backend *backend)
{
    struct detour *detour = detour_of_lease(backend);
    if (detour->stage != CONFIRMING)
        return;
    int64_t timeout = backend->process->settings->standby_wait_timeout;
    detour->deadline = clock_now_us() + timeout;
    set_timer(detour, MIN(timeout, LOOK_PERIOD_US));
    if (backend->pending.status != 'T')
        detour_fail(detour, buffer_span(&detour->block_error));
    else if (!detour->reader->block.is_confirmed || detour->is_cancelled)
        detour_fall_back(detour, FALLBACKS);
    else
        detour_await_standby(detour);
}

static void on_home_lost(struct backend *backend, const char *reason, struct span fatal)
{
    detour_abandon(detour_of_lease(backend));
    backend->borrower_ops->lost(backend, reason, fatal);
}

static void leave_home(struct detour *detour)
{
    static const struct backend_borrower_ops ops = { idle_backend_takes_reply, NULL,
                                                     idle_backend_ignores, on_home_at_rest,
                                                     on_home_lost };
    struct client *client = detour->client;
    detour->home = client->lease;
    detour->in_block = client->backend->pending.status != 'I';
    detour->lease_ops = client->backend->borrower_ops;
    client->backend->borrower_ops = &ops;
    client->lease = NULL;
    client->backend = NULL;
}

/* The commit that would release its lock may not be replayed for hours. */
static bool is_blocked_by_replay(const struct detour *detour)
{
    return detour->record->lock_waiters >> (uint32_t)detour->backend->record->server_pid % 63 & 1;
}

static void look_after_run(struct detour *detour, int64_t now)
{
    bool may_give_up = detour_may_run_again(detour) && !detour->is_answered;
    bool is_blocked = may_give_up && is_blocked_by_replay(detour);
    if (may_give_up &&
        (detour->record->state == STANDBY_DOWN || (is_blocked && detour->stage != RUNNING))) {
        backend_fail(detour->backend, "its standby has stopped", span_of(NULL, 0));
        return;
    }
    if (is_blocked) {
        detour->failure = FALLBACK_CONFLICT;
        backend_cancel(detour->backend, -1);
    }
    detour_pass_on_if_due(detour, true);
    keep_home_awake(detour, now);
    set_timer(detour, LOOK_PERIOD_US);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct read_client *reader = context;
    struct detour *detour = reader->detour;
    int64_t now = clock_now_us();
    if (detour->stage <= AWAITING_BACKEND && now >= detour->deadline)
        detour_time_out(detour);
    if (reader->detour != detour)
        return;
    if (detour->stage <= AWAITING_BACKEND) {
        keep_home_awake(detour, now);
        set_timer(detour, MIN(detour->deadline - now, LOOK_PERIOD_US));
    } else {
        look_after_run(detour, now);
    }
}

bool detour_start(struct read_client *reader, struct read_request *request, struct span unread,
                  const struct detour_plan *plan)
{
    struct client *client = reader->client;
    int64_t timeout = client->process->settings->standby_wait_timeout;
    struct pool *pool = standby_pools_get(reader, plan->standby);
    struct detour *detour = pool ? malloc(sizeof *detour) : NULL;
    if (!detour)
        return false;
    *detour = (struct detour){ .reader = reader,
                               .client = client,
                               .plan = *plan,
                               .deadline = plan->arrived_at + timeout,
                               .home_pool = client->pool,
                               .pool = pool,
                               .address = node_address(plan->standby),
                               .waiter = { .ops = &detour_waiter_ops, .fails_fast = true },
                               .failure = FALLBACKS };
    buffer_append(&detour->request, unread.data, request->size);
    if (detour->request.failed) {
        free(detour);
        return false;
    }
    detour->names = request->names;
    request->names = (struct name_set){ 0 };
    detour->record = standbys_record(client->process->shared, detour->address);
    list_init(&detour->wait_link);
    fair_waiter_init(&detour->waiter.place);
    detour->record->waits += plan->needed.known_at == plan->arrived_at;
    reader->detour = detour;
    client->is_on_detour = true;
    client->detour_left = 0;
    client_set_activity(client, CLIENT_WAITING, plan->arrived_at);
    if (client->lease)
        leave_home(detour);

    if (detour->in_block && !reader->block.is_confirmed) {
        reader->home_woken_at = plan->arrived_at;
        read_only_block_ask(&reader->block, detour->home->tracker.backend);
        internal_query_send(detour->home->tracker.backend, on_block_answered, detour);
        standby_ask(client->process, detour->record, detour->address, plan->needed.known_at);
        return true;
    }
    set_timer(detour, MIN(timeout, LOOK_PERIOD_US));
    keep_home_awake(detour, plan->arrived_at);
    detour_await_standby(detour);
    return true;
}
