#include "balance/balancer.h"

#include "backend/internal_query.h"
#include "backend_pool/login_cache.h"
#include "balance/detour_end.h"
#include "balance/detour_start.h"
#include "balance/detour_wait.h"
#include "balance/node_draw.h"
#include "balance/standby_pools.h"
#include "relay/lease.h"
#include "relay/request.h"
#include "session/read_state.h"
#include "wire/pairs.h"

#include <stdlib.h>
#include <sys/param.h>

/* An eventual read relies on what was found out this long ago, and has that renewed much sooner. */
#define EVENTUAL_TRUST_US (250 * US_PER_MS)

/* NULL if memory ran out. */
static struct read_client *reader_of(struct client *client)
{
    if (client->reader || !(client->reader = calloc(1, sizeof *client->reader)))
        return client->reader;
    client->reader->client = client;
    client->reader->waits =
        &container_of(client->relay->balancer, struct read_balancer, balancer)->waits;
    /* It may be in the midst of a transaction, if a reload has just turned balancing on. */
    client->reader->block.access = ACCESS_NEEDS_PRIMARY;
    client->reader->has_bound = client->backend && client->backend->pending.group_open;
    return client->reader;
}

/* Where the client stands */

static bool is_at_rest(const struct client *client)
{
    const struct backend *backend = client->backend;
    return client->lease->state == LEASE_RELAYING && pending_is_empty(&backend->pending) &&
           !backend->pending.group_open && !buffer_size(&backend->stream.in);
}

/* Whether this is a Bind, and the primary has answered every Parse that came before it. */
static bool binds_what_is_prepared(const struct client *client, uint8_t type)
{
    const struct pending *pending = &client->backend->pending;
    return type == 'B' && !pending->named_changes && !pending->unnamed_changes;
}

/* Whether the open group has run nothing, and nothing else is under way. */
static bool has_only_prepared(const struct read_client *reader)
{
    const struct pending *pending = &reader->client->backend->pending;
    return pending->group_open && reader->is_within_statement && !reader->has_bound &&
           !pending_count_requests(pending);
}

/* A later login has found other defaults, which the standbys' backends will have too. */
static bool has_old_defaults(const struct backend *backend)
{
    return shared_get(backend->record->evicted_at) &&
           backend->record->defaults_hash !=
               login_cache_find(backend->process->shared, &backend->owner->key).defaults_hash;
}

/* Whether all that the session holds on its backend would be the same on a standby. */
static bool may_leave_home(const struct client *client, bool in_block)
{
    struct backend *backend = client->backend;
    if (backend->cancel || backend_fence(backend) != FENCE_USABLE || has_old_defaults(backend) ||
        backend->state.settings != client->session.settings)
        return false;
    return in_block || (!read_state_is_due(&client->lease->tracker) &&
                        can_be_kept_awake(idle_session_timeout_of(
                            backend->state.settings, backend->login.idle_session_timeout)));
}

static bool may_read_elsewhere(const struct client *client)
{
    const struct session *session = &client->session;
    const char *isolation =
        pairs_find(atom_span(session->settings), "default_transaction_isolation");
    return !session->pins && !session->undone_begin && !client->skip &&
           !(isolation && strcasecmp(isolation, "serializable") == 0) &&
           !stream_is_congested(&client->stream) && !pool_is_paused(client->pool) &&
           pool_is_served(client->pool) && client->pool->owner.route.primary;
}

/* Whether the request may go */

static bool suits(const struct read_request *request, bool in_block)
{
    const uint32_t whole = ACCESS_BEGINS | ACCESS_READ_ONLY | ACCESS_ENDS;
    if (in_block)
        return request->access == ACCESS_READS && !request->leaves_portal;
    return !(request->access & (whole | ACCESS_SETS)) || (request->access & whole) == whole;
}

/*
 * Drivers send BEGIN, or the Parse that a Bind needs, in one group with the read. The read waits
 * until the primary has answered those, and the group is ended for it: a Sync does nothing within a
 * block, nor where nothing has run. Returns whether the read is to wait.
 */
static bool bring_to_rest(struct read_client *reader, const struct read_request *request,
                          bool in_block)
{
    struct lease *lease = reader->client->lease;
    struct backend *backend = reader->client->backend;
    if (read_names_need_primary(&reader->client->pool->catalog, &request->names, in_block))
        return false;
    /* Outside a block, the status after our Sync would not show an error. */
    if (!in_block && !backend_await(backend))
        return true;
    if (backend->pending.group_open) {
        internal_query_send(backend, NULL, NULL);
        backend->pending.group_open = false;
        reader->split = in_block ? SPLIT_IN_BLOCK : SPLIT_AFTER_PARSE;
        reader->is_rest_cancelled = false;
        reader->is_within_statement = reader->has_bound = false;
        lease_note_sync(lease);
    }
    if (!in_block)
        lease->request_at = lease->run.started_at = 0; /* the read is timed where it runs */
    lease_step(lease, LEASE_HOLD_REQUESTS);
    return true;
}

/* The rest of such a group is skipped if its first part has failed, or a cancel has come since. */
static void resume_split_group(struct read_client *reader, uint8_t type, uint8_t status)
{
    static const struct refusal cancelled = { "57014", "canceling statement due to user request",
                                              NULL };
    if (reader->split == SPLIT_IN_BLOCK && status != 'T')
        reader->client->skip = SKIP_TO_SYNC;
    else if (reader->is_rest_cancelled)
        request_refuse(reader->client, type, &cancelled);
    reader->split = NOT_SPLIT;
}

/* Where it goes */

static void follow_settings(struct read_client *reader)
{
    const struct client *client = reader->client;
    const struct settings *settings = client->process->settings;
    if (reader->configured_at == client->process->configured_at)
        return;
    reader->configured_at = client->process->configured_at;
    reader->redirect = read_rules_find_redirect(
        settings->read_rules, client->record->user, client->database,
        pairs_find(atom_span(client->session.startup), "application_name"));
}

static struct freshness freshness_for(const struct client *client, bool must_be_strict, int64_t now)
{
    const struct settings *settings = client->process->settings;
    int64_t delay = settings->delay_threshold_by_time;
    if (must_be_strict || client->pool->settings.read_consistency == READ_CONSISTENCY_STRICT)
        return (struct freshness){ .known_at = now, .current_at = now };
    return (struct freshness){ .known_at = now - (delay ? MIN(delay, EVENTUAL_TRUST_US)
                                                        : EVENTUAL_TRUST_US),
                               .current_at = delay ? MAX(now - delay, 1) : 0,
                               .delay_us = delay,
                               .delay_bytes = settings->delay_threshold };
}

/* So that a standby that has been left out is soon found right, and eventual reads never wait. */
static void renew_knowledge(struct pool *pool, int64_t now)
{
    const struct process *process = pool->owner.process;
    const struct route *route = &pool->owner.route;
    const struct cluster *cluster = route->entry->cluster;
    int64_t delay = process->settings->delay_threshold_by_time;
    int64_t period = (delay ? MIN(delay, EVENTUAL_TRUST_US) : EVENTUAL_TRUST_US) / 8;
    for (const struct node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
         node++) {
        struct read_record *record = standbys_record(process->shared, node_address(node));
        if (node != route->primary && record->state == STANDBY_READY &&
            now - MAX(record->known_at, record->wanted_at) > period)
            standby_ask(process, record, node_address(node), now);
    }
}

static bool send_elsewhere(struct read_client *reader, struct read_request *request,
                           struct span unread, bool in_block, int64_t since)
{
    struct client *client = reader->client;
    struct pool *pool = client->pool;
    int64_t now = clock_now_us();
    if (in_block && !read_names_need_primary(&pool->catalog, &reader->block.names, false))
        name_set_merge(&request->names, &reader->block.names, 0);
    else if (in_block)
        return false;

    struct detour_plan plan = { .arrived_at = since ? since : now, .is_second_draw = since != 0 };
    plan.checks_catalog = !stored_code_is_known(&pool->catalog, &request->names, now);
    if (read_names_need_primary(&pool->catalog, &request->names, in_block))
        return false;
    follow_settings(reader);
    plan.needed = freshness_for(client, plan.checks_catalog, plan.arrived_at);
    /* Within the twin's transaction, the catalog could only be seen as it was. */
    const struct backend *twin = reader->block.twin;
    if (twin && plan.checks_catalog)
        return false;
    struct draw draw = twin ? (struct draw){ .standby = route_now(&twin->owner->route)->primary }
                            : node_draw(pool, reader->redirect, &plan.needed);
    renew_knowledge(pool, now);
    reader->has_fallen_back = draw.has_fallen_back && client->lease;
    if (draw.has_fallen_back)
        detour_count_fallback(pool, draw.reason);
    plan.standby = draw.standby;
    /* If it is only about to expire, other reads then need not have it checked as well. */
    if (plan.standby && plan.checks_catalog)
        catalog_claim_check(&pool->catalog, now);
    return plan.standby && detour_start(reader, request, unread, &plan);
}

/* What the relay tells its balancer */

static bool take(struct client *client, struct span unread)
{
    struct read_client *reader = reader_of(client);
    if (!reader || (client->backend && !client->lease) || waiter_is_queued(&client->waiter))
        return false;
    bool is_free = !client->backend || is_at_rest(client);
    uint8_t status = client->backend ? client->backend->pending.status : 'I';
    bool is_prepared = !is_free && binds_what_is_prepared(client, unread.data[0]);
    bool in_block = status != 'I' || !(is_free || (is_prepared && has_only_prepared(reader)));
    if (is_free && reader->split != NOT_SPLIT)
        resume_split_group(reader, unread.data[0], status);
    if (!in_block && !client->session.undone_begin)
        read_only_block_clear(&reader->block);
    int64_t since = reader->second_draw_since;
    reader->second_draw_since = 0;
    if (reader->has_fallen_back) {
        /* A request that must wait on its client's own backend is offered again. */
        reader->has_fallen_back = client->lease != NULL;
        return false;
    }
    if (!strchr("QPB", unread.data[0]) || status == 'E' ||
        (in_block && !read_only_block_is_likely(&reader->block, &client->session)) ||
        (!is_free &&
         (client->lease->state != LEASE_RELAYING || (reader->is_within_statement && !is_prepared) ||
          (unread.data[0] == 'Q' && client->backend->pending.group_open))) ||
        !may_read_elsewhere(client) || (client->backend && !may_leave_home(client, in_block)))
        return false;

    struct read_request request;
    bool is_taken = read_request_examine(client, unread, &request) && suits(&request, in_block);
    if (is_taken && !is_free)
        is_taken = bring_to_rest(reader, &request, in_block);
    else if (is_taken)
        is_taken = send_elsewhere(reader, &request, unread, in_block, since);
    name_set_clear(&request.names);
    return is_taken;
}

static void note_sent(struct client *client, const struct message *request)
{
    struct read_client *reader = client->reader;
    if (!reader)
        return;
    reader->has_fallen_back = false;
    if (reader->has_stand_in)
        detour_hide_stand_in(reader, request);
    reader->is_within_statement = strchr("PBD", request->type) != NULL;
    reader->has_bound =
        client->backend->pending.group_open && (reader->has_bound || !strchr("PDC", request->type));
    if (strchr("QBF", request->type) && read_only_block_note(&reader->block, client, request))
        standbys_record(client->process->shared, client->backend->login.destination.address)
            ->reads++;
}

static bool cancel(struct client *client)
{
    struct read_client *reader = client->reader;
    reader->is_rest_cancelled = reader->split != NOT_SPLIT;
    return reader->detour && detour_cancel(reader->detour);
}

static void settings_refused(struct client *client)
{
    detour_refuse_settings(client->reader->detour);
}

static void closing(struct client *client)
{
    struct read_client *reader = client->reader;
    if (reader->detour)
        detour_abandon(reader->detour);
    read_only_block_clear(&reader->block);
    standby_pools_leave(reader);
    loop_drop_event(&reader->timer);
    atom_assign(&reader->agreed[0], NULL);
    atom_assign(&reader->agreed[1], NULL);
    loop_bury(&client->process->loop, reader);
    client->reader = NULL;
}

void read_balancer_init(struct read_balancer *balancer)
{
    balancer->balancer = (struct balancer){ take, note_sent, settings_refused, cancel, closing };
    list_init(&balancer->waits.detours);
}

void read_balancer_review(struct read_balancer *balancer)
{
    detours_review(&balancer->waits);
}
