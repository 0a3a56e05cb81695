#include "balance/detour_run.h"

#include "backend/internal_query.h"
#include "balance/detour_end.h"
#include "balance/standby_pools.h"
#include "catalog/catalog_check.h"
#include "relay/own_queries.h"
#include "relay/reply.h"

enum { MAX_HELD_BYTES = 256 * 1024 };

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

static void compare_parameters(struct detour *detour)
{
    if (detour_may_run_again(detour) && !detour->has_failed &&
        !standby_backend_has_same_parameters(detour->reader, detour->backend))
        detour->failure = FALLBACK_SETTINGS;
}

void detour_pass_on_if_due(struct detour *detour, bool is_late)
{
    if (buffer_size(&detour->answer) <= MAX_HELD_BYTES && !(is_late && detour->has_news))
        return;
    compare_parameters(detour);
    if (detour->failure == FALLBACKS)
        pass_on_answer(detour);
    else
        buffer_free(&detour->answer);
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
        detour_fall_back(detour, detour->failure);
        return;
    }
    if (detour->plan.checks_catalog && !detour->has_failed)
        note_names_seen(&detour->home_pool->catalog, &detour->names);
    detour->record->reads++;
    pass_on_answer(detour);
    if (detour->has_failed_own_block)
        detour_conclude_by_stand_in(detour);
    else
        detour_conclude(detour);
}

/* Whatever the standby says is wrong, the primary has the last word; but time is up there too. */
static void note_error(struct detour *detour, const char *sqlstate)
{
    detour->has_failed = true;
    if (detour_may_run_again(detour) && strcmp(sqlstate, "57014") != 0)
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
        detour_pass_on_if_due(detour, false);
        return fits;
    }
    detour->is_answered =
        reply_take(backend, &detour->client->lease->tracker, reply) == REPLY_READY;
    compare_parameters(detour);
    detour->has_failed_own_block = backend->pending.status != 'I' && !detour->in_block;
    return detour->is_answered;
}

static void on_data(struct backend *backend, void *session, struct span bytes)
{
    struct detour *detour = detour_of_lease(backend);
    detour->lease_ops->data(backend, session, bytes);
    detour->has_news = true;
    detour_pass_on_if_due(detour, false);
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
    struct backend *backend = detour_leave_standby(detour);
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
        detour_leave_standby(detour);
        detour_fall_back(detour, FALLBACK_SNAPSHOT);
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
    if (!detour_may_run_again(detour)) {
        client_fail_with_backend(client, reason, fatal);
        return;
    }
    bool is_conflict = strncmp(error_field(fatal, 'C'), "40", 2) == 0;
    detour_fall_back(detour, is_conflict ? FALLBACK_CONFLICT : FALLBACK_LOST);
}

static void on_lost(struct backend *backend, const char *reason, struct span fatal)
{
    struct detour *detour = detour_of_lease(backend);
    detour_leave_standby(detour);
    if (detour->is_answered)
        take_answer(detour);
    else
        take_loss(detour, reason, fatal);
}

void detour_run(struct detour *detour, struct backend *backend)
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
    detour_leave_standby(detour);
    if (catalog_was_checked_since(catalog, detour->plan.arrived_at) &&
        !read_names_need_primary(catalog, &detour->names, detour->in_block)) {
        detour_run(detour, backend);
        return;
    }
    detour_fall_back(detour, FALLBACKS);
    pool_release(backend, clock_now_us());
}

static void on_lost_in_check(struct backend *backend, const char *reason, struct span fatal)
{
    struct detour *detour = backend->borrower;
    detour_leave_standby(detour);
    take_loss(detour, reason, fatal);
}

void detour_check_catalog(struct detour *detour, struct backend *backend)
{
    static const struct backend_borrower_ops ops = { idle_backend_takes_reply, NULL,
                                                     idle_backend_ignores, on_catalog_checked,
                                                     on_lost_in_check };
    detour->stage = CHECKING_CATALOG;
    detour->backend = backend;
    backend_lend(backend, &ops, detour, clock_now_us());
    catalog_check_on_standby(&detour->home_pool->catalog, backend, detour->plan.arrived_at);
}
