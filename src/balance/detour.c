#include "balance/detour.h"

#include "backend/internal_query.h"
#include "balance/standby_pools.h"
#include "catalog/catalog_check.h"
#include "relay/lease.h"
#include "relay/reply.h"
#include "relay/traffic.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

/* An answer is held back until it is this large, or has had rows or notices for one look. */
enum { MAX_HELD_BYTES = 256 * 1024 };
#define LOOK_PERIOD_US (100 * US_PER_MS)

enum stage {
    CONFIRMING, /* its block, on the primary */
    AWAITING_STANDBY,
    AWAITING_BACKEND,
    CHECKING_CATALOG,
    RUNNING,
};

struct detour {
    struct read_client *reader;
    struct client *client;
    enum stage stage;
    struct detour_plan plan; /* its node is good only at the start */
    struct buffer request;
    struct name_set names;
    int64_t deadline;

    struct pool *home_pool;
    struct lease *home; /* or NULL */
    const struct backend_borrower_ops *lease_ops;
    struct atom *own_settings; /* the session's, while it runs with those of its block */
    struct buffer block_error; /* with which the primary has failed the block */
    bool in_block;

    struct pool *pool;
    uint64_t address;
    struct read_record *record;
    struct list wait_link;
    struct waiter waiter;
    struct backend *backend;

    struct buffer answer;
    enum fallback failure; /* FALLBACKS, unless the request is to run again */
    enum { TWIN_READY, TWIN_DUE, TWIN_BEGUN } twin; /* see read_only_block.h; the first if none */
    bool is_being_sent, was_fresh, is_cancelled;
    bool has_news; /* in its answer, that a client would not want to wait for */
    bool has_failed, is_answered;
};

static void await_standby(struct detour *detour);
static void on_timer(evutil_socket_t fd, short what, void *context);

static struct detour *detour_of_lease(const struct backend *backend)
{
    return ((struct lease *)backend->borrower)->client->reader->detour;
}

static bool may_run_again(const struct detour *detour)
{
    return detour->stage != RUNNING || detour->client->held_output;
}

static void set_timer(struct detour *detour, int64_t delay)
{
    struct read_client *reader = detour->reader;
    if (!loop_set_timer(&detour->client->process->loop, &reader->timer, delay, on_timer, reader))
        client_log(detour->client, LEVEL_ERROR, "out of memory for a client's timer");
}

void detour_count_fallback(struct pool *home, enum fallback reason)
{
    const struct node *primary = route_now(&home->owner.route)->primary;
    if (primary)
        standbys_record(home->owner.process->shared, node_address(primary))->fallbacks[reason]++;
}

/* The end */

/* Parts it from its backend on the standby, which the caller must now release or close. */
static struct backend *leave_standby(struct detour *detour)
{
    struct client *client = detour->client;
    struct backend *backend = detour->backend;
    detour->backend = NULL;
    if (backend && detour->stage == CHECKING_CATALOG) {
        backend_take_back(backend);
    } else if (backend) {
        lease_end(client->lease);
    }
    return backend;
}

static void close_standby(struct detour *detour, const char *reason)
{
    struct backend *backend = leave_standby(detour);
    if (backend)
        backend_close(backend, reason);
}

static void return_home(struct detour *detour)
{
    struct client *client = detour->client;
    struct backend *backend = detour->home->tracker.backend;
    backend->borrower_ops = detour->lease_ops;
    client->lease = detour->home;
    client->backend = backend;
    shared_set(client->record->backend, backend->slot);
    /* The unnamed statement may be another now. Nothing else has happened to this backend. */
    backend->state.unnamed_is_clients &= backend->state.last_lease == client->session.lease_count;
    backend->state.last_lease = ++client->session.lease_count;
}

/* It has no backend on the standby any more. Its memory lasts until the end of the turn. */
static void end(struct detour *detour)
{
    struct client *client = detour->client;
    assert(!detour->backend && !client->lease);
    client->pool = detour->home_pool;
    if (detour->stage == RUNNING && detour->in_block)
        atom_assign(&client->session.settings, detour->own_settings);
    list_remove(&detour->wait_link);
    pool_give_up(detour->pool, &detour->waiter);
    if (detour->reader->timer)
        event_del(detour->reader->timer);
    if (detour->home)
        return_home(detour);
    client->reply_is_cut &= !client->held_output;
    client->held_output = NULL;
    client->is_on_detour = client->cancel_is_due = false;
    client->skip = SKIP_NOTHING;
    detour->reader->detour = NULL;
    buffer_free(&detour->request);
    buffer_free(&detour->answer);
    buffer_free(&detour->block_error);
    name_set_clear(&detour->names);
    atom_assign(&detour->own_settings, NULL);
    loop_bury(&client->process->loop, detour);
}

/* How much of the request has been taken from the client's input. */
static size_t size_taken(const struct detour *detour)
{
    return detour->is_being_sent ? buffer_size(&detour->request) - detour->client->detour_left : 0;
}

/* An error fails the block that the read was in. */
static void fail_block(struct lease *lease)
{
    struct backend *backend = lease->tracker.backend;
    tracker_note_error(&lease->tracker);
    if (backend->pending.status != 'T')
        return;
    internal_query_write_failure(backend);
    internal_query_send(backend, NULL, NULL);
    lease_step(lease, LEASE_HOLD_REQUESTS);
}

/* The client has had the whole answer but for its ReadyForQuery. */
static void conclude(struct detour *detour)
{
    struct client *client = detour->client;
    int64_t now = clock_now_us(), took = now - detour->plan.arrived_at;
    end(detour);
    if (detour->in_block && detour->has_failed)
        fail_block(client->lease);
    write_ready(client_output(client), !detour->in_block ? 'I' : detour->has_failed ? 'E' : 'T');
    traffic_note_query(client, took);
    if (!detour->in_block) {
        histogram_add(&client->pool->owner.record->transactions, took);
        if (client->intercepted)
            client->relay->interceptor->transaction_ended(client);
    }
    client_note_rest(client, detour->in_block ? CLIENT_IDLE_IN_TRANSACTION : CLIENT_IDLE, now);
    if (client->lease)
        backend_check_rest(client->backend);
}

/* Nothing of an answer has been passed on, and this error is all that there will be. */
static void fail_request(struct detour *detour, struct span error)
{
    struct client *client = detour->client;
    assert(!client->stream.offering);
    buffer_consume(&client->stream.in, buffer_size(&detour->request) - size_taken(detour));
    write_error(stream_output(&client->stream), "ERROR", error);
    detour->has_failed = true;
    conclude(detour);
}

/* The request goes back into the client's input, and from there to the primary. */
static void fall_back(struct detour *detour, enum fallback reason)
{
    static const char cancelled[] = "C57014\0Mcanceling statement due to user request\0";
    struct client *client = detour->client;
    if (detour->is_cancelled) {
        fail_request(detour, span_of(cancelled, sizeof cancelled));
        return;
    }
    if (size_taken(detour)) {
        struct buffer input = { 0 };
        assert(!client->stream.offering);
        buffer_append(&input, buffer_span(&detour->request).data, size_taken(detour));
        buffer_append_span(&input, buffer_span(&client->stream.in));
        buffer_free(&client->stream.in);
        client->stream.in = input;
    }
    read_only_block_end_twin(&detour->reader->block);
    /* Its standby has just been found wanting, and there is time left for another. */
    if (reason <= FALLBACK_LAG && !detour->plan.is_second_draw && clock_now_us() < detour->deadline)
        detour->reader->second_draw_since = detour->plan.arrived_at;
    else
        detour->reader->has_fallen_back = true;
    if (detour->reader->has_fallen_back && reason != FALLBACKS)
        detour_count_fallback(detour->home_pool, reason);
    end(detour);
    stream_resume(&client->stream);
    if (client->stream.in.failed)
        client_fail(client, "53200", "out of memory");
}

void detour_abandon(struct detour *detour)
{
    bool is_at_rest = detour->backend && detour->is_answered && !detour->backend->cancel &&
                      pending_is_empty(&detour->backend->pending) &&
                      detour->backend->pending.status == 'I';
    if (is_at_rest)
        backend_release_soon(leave_standby(detour));
    close_standby(detour, "its client left in the middle of a request");
    end(detour);
}

void detour_refuse_settings(struct detour *detour)
{
    if (!detour->is_cancelled)
        standby_pool_shun(detour->pool, FALLBACK_SETTINGS);
    close_standby(detour, "it would not take a client's settings");
    fall_back(detour, FALLBACK_SETTINGS);
}

bool detour_cancel(struct detour *detour)
{
    struct client *client = detour->client;
    detour->is_cancelled = true;
    /* The primary must not be cut off in the midst of the question. */
    if (detour->stage == CONFIRMING || detour->is_answered)
        return true;
    if (detour->is_being_sent && (!client->detour_left || !client->held_output))
        return false;
    close_standby(detour, "its client's request was cancelled before it was sent");
    fall_back(detour, FALLBACKS);
    return true;
}

/* The request runs */

static void pass_on_answer(struct detour *detour)
{
    struct client *client = detour->client;
    if (!client->held_output)
        return;
    client->held_output = NULL;
    buffer_append_span(client_output(client), buffer_span(&detour->answer));
    client_output(client)->failed |= detour->answer.failed;
    buffer_free(&detour->answer);
}

static bool has_same_parameters(struct detour *detour)
{
    return standby_backend_has_same_parameters(detour->reader, detour->backend);
}

static void pass_on_if_due(struct detour *detour, bool is_late)
{
    if (detour->failure == FALLBACKS &&
        (buffer_size(&detour->answer) > MAX_HELD_BYTES || (is_late && detour->has_news)))
        pass_on_answer(detour);
}

/* A name that a statement has used without an error exists, so the catalog's reading has it. */
static void note_names_seen(const struct catalog *catalog, const struct name_set *names)
{
    for (uint32_t position = 0, entry; (entry = name_set_next(names, &position));)
        catalog_note_seen(catalog, entry);
}

/* It has left the standby. */
static void take_answer(struct detour *detour)
{
    if (detour->failure != FALLBACKS) {
        fall_back(detour, detour->failure);
        return;
    }
    if (detour->plan.checks_catalog && !detour->has_failed)
        note_names_seen(&detour->home_pool->catalog, &detour->names);
    detour->record->reads++;
    pass_on_answer(detour);
    conclude(detour);
}

/* Whatever the standby says is wrong, the primary has the last word; but time is up there too. */
static void note_error(struct detour *detour, const char *sqlstate)
{
    detour->has_failed = true;
    if (may_run_again(detour) && strcmp(sqlstate, "57014") != 0)
        detour->failure = strncmp(sqlstate, "40", 2) == 0 ? FALLBACK_CONFLICT : FALLBACK_ERROR;
}

static bool on_reply(struct backend *backend, const struct pending_reply *head,
                     const struct message *reply)
{
    struct detour *detour = detour_of_lease(backend);
    if (reply->type == 'E')
        note_error(detour, error_field(reply->body, 'C'));
    detour->has_news |= reply->type == 'N' || reply->type == 'D';
    if (reply->type != 'Z' || !head) {
        bool fits = detour->lease_ops->reply(backend, head, reply);
        pass_on_if_due(detour, false);
        return fits;
    }
    detour->is_answered =
        reply_take(backend, &detour->client->lease->tracker, reply) == REPLY_READY;
    if (may_run_again(detour) && !detour->has_failed && !has_same_parameters(detour))
        detour->failure = FALLBACK_SETTINGS;
    /* A transaction that was sent whole has failed, and the client must find it so. */
    if (backend->pending.status != 'I' && !detour->in_block && may_run_again(detour) &&
        detour->failure == FALLBACKS)
        detour->failure = FALLBACK_ERROR;
    return detour->is_answered;
}

static void on_data(struct backend *backend, void *session, struct span bytes)
{
    struct detour *detour = detour_of_lease(backend);
    detour->lease_ops->data(backend, session, bytes);
    detour->has_news = true;
    pass_on_if_due(detour, false);
}

static void on_progress(struct backend *backend)
{
    detour_of_lease(backend)->lease_ops->progress(backend);
}

static void send_request(struct detour *detour)
{
    detour->is_being_sent = true;
    detour->client->detour_left = (uint32_t)buffer_size(&detour->request);
}

static void on_twin_begun(void *context, struct span rows, struct span error)
{
    struct detour *detour = context;
    if (rows.size && !error.size)
        detour->twin = TWIN_READY;
}

/* Behind the client's settings, which take a transaction of their own. */
static void begin_twin_if_due(struct detour *detour)
{
    struct lease *lease = detour->client->lease;
    if (detour->twin != TWIN_DUE || lease->state != LEASE_UNUSED)
        return;
    detour->twin = TWIN_BEGUN;
    lease_send_prologue(lease);
    lease_step(lease, LEASE_REQUEST_OFFERED);
    read_only_block_begin_twin(&detour->reader->block, detour->backend);
    internal_query_send(detour->backend, on_twin_begun, detour);
    lease_step(lease, LEASE_HOLD_REQUESTS);
}

static void finish_on_standby(struct detour *detour)
{
    struct backend *backend = leave_standby(detour);
    bool is_twin = backend->pending.status == 'T' && detour->in_block;
    if (is_twin)
        read_only_block_keep_twin(&detour->reader->block, backend);
    take_answer(detour);
    if (!is_twin)
        standby_backend_release(backend);
}

static void on_at_rest(struct backend *backend)
{
    struct detour *detour = detour_of_lease(backend);
    if (detour->twin == TWIN_BEGUN) {
        detour->reader->block.access |= ACCESS_NEEDS_PRIMARY;
        leave_standby(detour);
        fall_back(detour, FALLBACK_SNAPSHOT);
        standby_backend_release(backend);
    } else if (!detour->is_answered) {
        if (detour->twin == TWIN_READY && !detour->is_being_sent)
            send_request(detour);
        detour->lease_ops->at_rest(backend);
        if (detour->backend)
            begin_twin_if_due(detour);
    } else if (!backend->cancel) {
        finish_on_standby(detour);
    }
}

/* It has left the standby, without a whole answer. */
static void take_loss(struct detour *detour, const char *reason, struct span fatal)
{
    struct client *client = detour->client;
    if (!may_run_again(detour)) {
        client_fail_with_backend(client, reason, fatal);
        return;
    }
    bool is_conflict = strncmp(error_field(fatal, 'C'), "40", 2) == 0;
    fall_back(detour, is_conflict ? FALLBACK_CONFLICT : FALLBACK_LOST);
}

static void on_lost(struct backend *backend, const char *reason, struct span fatal)
{
    struct detour *detour = detour_of_lease(backend);
    leave_standby(detour);
    if (detour->is_answered)
        take_answer(detour);
    else
        take_loss(detour, reason, fatal);
}

static void run(struct detour *detour, struct backend *backend)
{
    static const struct backend_borrower_ops ops = { on_reply, on_data, on_progress, on_at_rest,
                                                     on_lost };
    struct client *client = detour->client;
    if (detour->in_block) {
        atom_assign(&detour->own_settings, client->session.settings);
        atom_assign(&client->session.settings, detour->reader->block.settings);
    }
    client->pool = detour->pool;
    client->held_output = &detour->answer;
    detour->stage = RUNNING;
    lease_begin(client, backend);
    if (!client->lease)
        return; /* memory has run out */
    detour->backend = backend;
    detour->lease_ops = backend->borrower_ops;
    backend->borrower_ops = &ops;
    if (detour->in_block && read_only_block_needs_twin(&detour->reader->block) &&
        backend->pending.status == 'I')
        detour->twin = TWIN_DUE;
    else
        send_request(detour);
    begin_twin_if_due(detour);
}

/* A check of the catalog, which is the same there as on the primary */

static void on_catalog_checked(struct backend *backend)
{
    struct detour *detour = backend->borrower;
    struct catalog *catalog = &detour->home_pool->catalog;
    leave_standby(detour);
    if (catalog_was_checked_since(catalog, detour->plan.arrived_at) &&
        !read_names_need_primary(catalog, &detour->names, detour->in_block)) {
        run(detour, backend);
        return;
    }
    fall_back(detour, FALLBACKS);
    pool_release(backend, clock_now_us());
}

static void on_lost_in_check(struct backend *backend, const char *reason, struct span fatal)
{
    struct detour *detour = backend->borrower;
    leave_standby(detour);
    take_loss(detour, reason, fatal);
}

static void check_catalog(struct detour *detour, struct backend *backend)
{
    static const struct backend_borrower_ops ops = { idle_backend_takes_reply, NULL,
                                                     idle_backend_ignores, on_catalog_checked,
                                                     on_lost_in_check };
    detour->stage = CHECKING_CATALOG;
    detour->backend = backend;
    backend_lend(backend, &ops, detour, clock_now_us());
    catalog_check_on_standby(&detour->home_pool->catalog, backend, detour->plan.arrived_at);
}

/* Waiting */

static void on_granted(struct waiter *waiter, struct backend *backend)
{
    struct detour *detour = container_of(waiter, struct detour, waiter);
    const struct destination *destination = &backend->login.destination;
    /* A standby that has started again may be further back than it was. */
    if (detour->record->known_at <= destination->dialed_at) {
        backend_release_soon(backend);
        detour->plan.needed.known_at = destination->dialed_at;
        await_standby(detour);
    } else if (destination->server.instance != detour->record->instance ||
               destination->address != detour->address) {
        backend_close(backend, "its address leads to another server than the monitor has met");
        standby_pool_shun(detour->pool, FALLBACK_UNAVAILABLE);
        fall_back(detour, FALLBACK_UNAVAILABLE);
    } else if (!standby_backend_has_same_defaults(detour->home_pool, backend) ||
               !client_may_use(detour->client, backend)) {
        backend_release_soon(backend);
        fall_back(detour, FALLBACK_SETTINGS);
    } else if (detour->plan.checks_catalog) {
        check_catalog(detour, backend);
    } else {
        run(detour, backend);
    }
}

static void on_refused(struct waiter *waiter, struct span error, const struct dial_result *attempt)
{
    (void)error;
    struct detour *detour = container_of(waiter, struct detour, waiter);
    if (attempt)
        standby_pool_shun(detour->pool, FALLBACK_NO_BACKEND);
    fall_back(detour, FALLBACK_NO_BACKEND);
}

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

static void await_standby(struct detour *detour)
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
        fall_back(detour, FALLBACK_UNAVAILABLE);
        return;
    }
    /* The second look sees whatever the monitor has found before it could see the wait. */
    if (!standby_is_fresh(detour->record, needed)) {
        enter_wait(detour);
        if (standby_lags(detour->record, needed, process->settings->standby_wait_timeout)) {
            fall_back(detour, FALLBACK_LAG);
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
        run(detour, read_only_block_take_twin(&detour->reader->block));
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
        await_standby(container_of(link, struct detour, wait_link));
}

static void time_out(struct detour *detour)
{
    if (detour->stage == AWAITING_STANDBY && standby_is_fresh(detour->record, &detour->plan.needed))
        await_standby(detour); /* its process has been kept from hearing of that */
    if (detour->reader->detour != detour || detour->stage > AWAITING_BACKEND)
        return;
    if (!detour->was_fresh)
        standby_note_miss(detour->record, &detour->plan.needed);
    fall_back(detour, detour->was_fresh ? FALLBACK_NO_BACKEND : FALLBACK_TIMEOUT);
}

/* The client's home */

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
        fail_request(detour, buffer_span(&detour->block_error));
    else if (!detour->reader->block.is_confirmed || detour->is_cancelled)
        fall_back(detour, FALLBACKS);
    else
        await_standby(detour);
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

/* A standby that has stopped may never answer, and one that is paused never release a lock. */
static void look_after_run(struct detour *detour, int64_t now)
{
    uint32_t state = detour->record->state;
    if ((state == STANDBY_DOWN || state == STANDBY_PAUSED) && may_run_again(detour) &&
        !detour->is_answered) {
        backend_fail(detour->backend, "its standby has stopped", span_of(NULL, 0));
        return;
    }
    pass_on_if_due(detour, true);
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
        time_out(detour);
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
    static const struct waiter_ops waiter_ops = { on_granted, on_refused };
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
                               .waiter = { .ops = &waiter_ops, .fails_fast = true },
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
    await_standby(detour);
    return true;
}
