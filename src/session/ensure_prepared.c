#include "session/ensure_prepared.h"

#include "backend/internal_query.h"

static const struct refusal result_changed = { "0A000", "cached plan must not change result type",
                                               "RevalidateCachedQuery" };

static void evict(struct tracker *tracker, uint64_t key)
{
    char name[SERVER_STATEMENT_NAME_SIZE];
    write_target(backend_output(tracker->backend), 'C', 'S', server_statement_name(key, name));
    backend_expect(tracker->backend, (struct pending_reply){ .kind = PENDING_CLOSE,
                                                             .effect = EFFECT_EVICTED,
                                                             .hidden = true,
                                                             .session = tracker->session,
                                                             .key = key });
}

static void make_room(struct tracker *tracker, uint64_t key)
{
    struct server_statements *copies = &tracker->backend->statements;
    size_t limit = pool_of(tracker->backend)->settings.max_prepared_statements;
    size_t others = copies->count - (server_statements_find(copies, key) != NULL);
    evict(tracker, key);
    list_for_each (link, &copies->by_use) {
        struct server_statement *copy = container_of(link, struct server_statement, by_use);
        if (others < limit)
            break;
        if (copy->key != key) {
            evict(tracker, copy->key);
            others--;
        }
    }
}

static char *copy_name(struct tracker *tracker, const char *name)
{
    char *copy = name ? strndup(name, NAME_SIZE - 1) : NULL;
    if (name && !copy)
        backend_out_of_memory(tracker->backend);
    return copy;
}

/* With a `name`, the Parse is the client's own. */
static void send_parse(struct tracker *tracker, const char *name, struct statement *statement,
                       struct span types, uint64_t key)
{
    char shared_name[SERVER_STATEMENT_NAME_SIZE];
    server_statement_name(key, shared_name);
    make_room(tracker, key);
    shared_add(tracker->backend->owner->record->traffic[TRAFFIC_SERVER_PARSES], 1);
    statement_write_parse(backend_output(tracker->backend), shared_name, statement, types);
    backend_expect(tracker->backend, (struct pending_reply){ .kind = PENDING_PARSE,
                                                             .effect = EFFECT_PREPARED,
                                                             .hidden = !name,
                                                             .session = tracker->session,
                                                             .statement = statement,
                                                             .name = copy_name(tracker, name),
                                                             .key = key });
    write_target(backend_output(tracker->backend), 'D', 'S', shared_name);
    backend_expect(tracker->backend, (struct pending_reply){ .kind = PENDING_DESCRIBE,
                                                             .effect = EFFECT_DESCRIBED,
                                                             .hidden = true,
                                                             .session = tracker->session,
                                                             .name = copy_name(tracker, name),
                                                             .key = key });
}

static uint64_t key_for(const struct session *session, const struct backend *backend,
                        bool settings_are_known, const struct statement *statement)
{
    /* Under settings that are not known yet, what is prepared is fit for no other client. */
    uint64_t owner = settings_are_known ? 0 : session->id;
    return server_statement_key(statement->hash + owner, session->settings, backend->parameters);
}

static uint64_t present_key(const struct tracker *tracker, const struct statement *statement)
{
    return key_for(tracker->session, tracker->backend, !tracker->changes.affects_parsing,
                   statement);
}

void ensure_prepared_new(struct tracker *tracker, const char *name, struct statement *statement)
{
    send_parse(tracker, name, statement, span_of(NULL, 0), present_key(tracker, statement));
}

static struct server_statement *find_fitting(const struct backend *backend, uint64_t key,
                                             const struct prepared *prepared)
{
    struct server_statement *copy = server_statements_find(&backend->statements, key);
    uint64_t result_hash = prepared->description.result_hash;
    return copy && (!result_hash || copy->result_hash == result_hash) ? copy : NULL;
}

/* If the client's settings have changed since, it can be prepared again only under those. */
struct server_statement *ensure_prepared_find(const struct session *session,
                                              const struct backend *backend,
                                              bool settings_are_known,
                                              const struct prepared *prepared)
{
    struct server_statement *copy = find_fitting(backend, prepared->key, prepared);
    if (copy)
        return copy;
    return find_fitting(backend, key_for(session, backend, settings_are_known, prepared->statement),
                        prepared);
}

enum readiness ensure_prepared_named(struct tracker *tracker, const struct prepared *prepared,
                                     uint64_t *key)
{
    struct server_statement *copy = ensure_prepared_find(
        tracker->session, tracker->backend, !tracker->changes.affects_parsing, prepared);
    if (copy) {
        server_statements_touch(&tracker->backend->statements, copy);
        *key = copy->key;
        return STATEMENT_READY;
    }
    *key = present_key(tracker, prepared->statement);
    if (tracker->preparing.is_again &&
        server_statements_find(&tracker->backend->statements, *key)) {
        tracker_refuse(tracker, &result_changed, EFFECT_NONE);
        return STATEMENT_REFUSED;
    }
    tracker->preparing.group_is_ours = !tracker->backend->pending.group_open;
    /* Its new result type must be seen before it runs: the client would misread any other. */
    send_parse(tracker, NULL, prepared->statement, atom_span(prepared->description.types), *key);
    tracker->preparing.is_again = true;
    backend_flush(tracker->backend);
    return STATEMENT_LATER;
}

static void restore_unnamed(struct tracker *tracker)
{
    struct buffer *out = backend_output(tracker->backend);
    if (tracker->session->unnamed)
        statement_write_parse(out, "", tracker->session->unnamed,
                              atom_span(tracker->session->unnamed_description.types));
    else
        write_target(out, 'C', 'S', "");
    backend_expect(
        tracker->backend,
        (struct pending_reply){ .kind = tracker->session->unnamed ? PENDING_PARSE : PENDING_CLOSE,
                                .effect = EFFECT_UNNAMED_RESTORED,
                                .hidden = true,
                                .session = tracker->session });
}

/* If its result type has changed, the reply will show that the backend still lacks the statement.
 */
static void check_unnamed(struct tracker *tracker)
{
    write_target(backend_output(tracker->backend), 'D', 'S', "");
    backend_expect(tracker->backend, (struct pending_reply){ .kind = PENDING_DESCRIBE,
                                                             .effect = EFFECT_UNNAMED_DESCRIBED,
                                                             .hidden = true,
                                                             .session = tracker->session });
    tracker->preparing.is_again = true;
    backend_flush(tracker->backend);
}

enum readiness ensure_prepared_unnamed(struct tracker *tracker, bool for_describe,
                                       const struct statement **statement)
{
    *statement = tracker->preparing.group_unnamed;
    if (*statement)
        return STATEMENT_READY;
    if (tracker->backend->pending.unnamed_changes && !backend_await(tracker->backend))
        return STATEMENT_LATER;
    *statement = tracker->session->unnamed;
    if (tracker->backend->state.unnamed_is_clients)
        return STATEMENT_READY;
    if (tracker->preparing.is_again) {
        tracker_refuse(tracker, &result_changed, EFFECT_NONE);
        return STATEMENT_REFUSED;
    }
    tracker->preparing.group_is_ours = !tracker->backend->pending.group_open;
    restore_unnamed(tracker);
    if ((tracker->session->unnamed_description.result_hash &&
         !tracker->session->unnamed_description.has_no_result) ||
        (tracker->session->unnamed && for_describe && tracker->preparing.group_is_ours)) {
        check_unnamed(tracker);
        return STATEMENT_LATER;
    }
    statement_assign(&tracker->preparing.group_unnamed, tracker->session->unnamed);
    return STATEMENT_READY;
}

void ensure_prepared_end_group(struct tracker *tracker)
{
    if (tracker->preparing.is_again && tracker->preparing.group_is_ours)
        internal_query_send(tracker->backend, NULL, tracker);
}
