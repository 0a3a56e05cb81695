#include "relay/extended.h"

#include "backend/internal_query.h"
#include "relay/own_queries.h"
#include "relay/query.h"
#include "relay/suitability.h"
#include "relay/traffic.h"
#include "session/ensure_prepared.h"
#include "session/sequences.h"
#include "session/sql_names.h"
#include "session/startup_resets.h"
#include "session/tracker.h"

static const struct refusal reserved_name = {
    "26000", "prepared statement names that start with \"" OWN_NAME_PREFIX "\" are droverd's", NULL
};
static const struct refusal over_client_limit = {
    "54000", "this client's prepared statements would exceed max_prepared_bytes_per_client", NULL
};
static const struct refusal over_total_limit = {
    "54000", "the prepared statements of all clients would exceed max_prepared_bytes", NULL
};

static struct tracker *tracker_of(const struct client *client)
{
    return &client->lease->tracker;
}

static bool renames(const struct client *client)
{
    return client->pool->settings.policy.tracks_state;
}

static enum step pass(struct client *client, const struct message *request, enum pending_kind kind)
{
    request_forward(client, request);
    backend_expect(client->backend,
                   (struct pending_reply){ .kind = kind, .session = &client->session });
    return STEP_TAKEN;
}

/* The server will say what is wrong with it, unless we could not even read its names. */
static enum step pass_malformed(struct client *client, const struct message *request,
                                enum pending_kind kind)
{
    if (message_is_whole(request))
        return pass(client, request, kind);
    client_fail(client, "54000", "the name of a statement or portal is too long");
    return STEP_TAKEN;
}

static bool is_reserved(const char *name)
{
    return strncmp(name, OWN_NAME_PREFIX, sizeof OWN_NAME_PREFIX - 1) == 0;
}

/* Whether what we know of named statements can be trusted. */
static bool names_are_settled(struct backend *backend)
{
    return !backend->pending.named_changes || backend_await(backend);
}

static bool may_have_sql_statements(const struct tracker *tracker)
{
    return tracker->session->pins & (PIN_PREPARE | PINS_FOR_GOOD) ||
           tracker->changes.flags & (SQL_PREPARE | SQL_OPAQUE);
}

void extended_drop_reservation(struct client *client)
{
    shared_add(client->process->record->statement_bytes, -client->reserved_bytes);
    client->reserved_bytes = 0;
    client->stream.input_limit = STREAM_INPUT_LIMIT;
}

/* A text may reset a startup setting, or read lastval(): both call for something to go first. */
static bool must_be_seen_whole(const struct client *client, const struct message *request)
{
    if (request->type == 'P' && renames(client))
        return true;
    return request->size <= MAX_TEXT_TO_JUDGE &&
           (client->session.has_own_defaults ||
            (client->lease && sequences_are_mixed(tracker_of(client))));
}

bool extended_awaits_rest(struct client *client, const struct message *request)
{
    if (message_is_whole(request) || !must_be_seen_whole(client, request))
        return false;
    if (client->reserved_bytes)
        return true;
    bool is_named = request->type == 'P' && request->body.data[0] != '\0';
    if (prepared_limit_passed(&client->session, is_named, request->size) != LIMIT_NONE)
        return false;
    client->reserved_bytes = request->size;
    client->stream.input_limit = request->size + STREAM_INPUT_LIMIT;
    shared_add(client->process->record->statement_bytes, client->reserved_bytes);
    return true;
}

static enum step parse_untracked(struct client *client, const struct message *request,
                                 const char *name, struct span body)
{
    pass(client, request, PENDING_PARSE);
    if (!message_is_whole(request)) {
        query_scan_rest(client, 'P', name, body);
        return STEP_TAKEN;
    }
    struct span text = span_of(body.data, strnlen((const char *)body.data, body.size));
    struct sql_result scan = sql_scan_text(text, &client->backend->scan_options);
    tracker_note_parse(tracker_of(client), &scan);
    prepared_remember_scan(&client->session, name, &scan);
    sql_result_free(&scan);
    return STEP_TAKEN;
}

static void parse_unnamed(struct client *client, const struct message *request,
                          struct statement *statement)
{
    request_forward(client, request);
    backend_expect(client->backend, (struct pending_reply){ .kind = PENDING_PARSE,
                                                            .effect = EFFECT_UNNAMED_REPLACED,
                                                            .session = &client->session,
                                                            .statement = statement });
    ensure_prepared_note_unnamed(tracker_of(client), statement);
}

/* Makes the server fail if SQL's PREPARE has taken the name: as ever, only if the text is good. */
static void check_name_is_free(struct client *client, const char *name,
                               const struct statement *statement)
{
    struct backend *backend = client->backend;
    struct pending_reply entry = { .kind = PENDING_PARSE,
                                   .hidden = true,
                                   .session = &client->session };
    statement_write_parse(backend_output(backend), name, statement, span_of(NULL, 0));
    backend_expect(backend, entry);
    entry.kind = PENDING_CLOSE;
    write_target(backend_output(backend), 'C', 'S', name);
    backend_expect(backend, entry);
}

static void parse_named(struct client *client, const struct message *request, const char *name,
                        struct statement *statement)
{
    if (prepared_find(&client->session, name)) {
        /* The server looks at the text first, and then finds the name taken. */
        sql_names_occupy(tracker_of(client), name);
        pass(client, request, PENDING_PARSE);
        return;
    }
    if (may_have_sql_statements(tracker_of(client)))
        check_name_is_free(client, name, statement);
    traffic_add(client, TRAFFIC_CLIENT_PARSES, 1);
    ensure_prepared_new(tracker_of(client), name, statement);
}

static enum step parse_text(struct client *client, const struct message *request, const char *name,
                            struct span body)
{
    struct backend *backend = client->backend;
    struct statement *statement =
        statement_intern(client->session.table, body, &backend->scan_options);
    if (!statement) {
        backend_out_of_memory(backend);
        return STEP_TAKEN;
    }
    /* The server describes an EXECUTE by the statement that it finds now. */
    bool executes = statement->scan.flags & SQL_EXECUTE;
    enum step step = executes && !backend_await(backend) ? STEP_LATER : STEP_TAKEN;
    if (step == STEP_TAKEN) {
        if (executes)
            sql_names_borrow(tracker_of(client), &statement->scan, true);
        if (name[0])
            parse_named(client, request, name, statement);
        else
            parse_unnamed(client, request, statement);
    }
    statement_assign(&statement, NULL);
    return step;
}

static const struct refusal *judge_parse(const struct client *client, const char *name,
                                         const struct message *request)
{
    if (is_reserved(name))
        return &reserved_name;
    if (client->reserved_bytes)
        return NULL;
    enum prepared_limit limit =
        prepared_limit_passed(&client->session, name[0] != '\0', request->size);
    if (limit == LIMIT_PER_CLIENT)
        return &over_client_limit;
    return limit == LIMIT_OVERALL || !message_is_whole(request) ? &over_total_limit : NULL;
}

enum step extended_parse(struct client *client, const struct message *request)
{
    struct backend *backend = client->backend;
    struct reader reader = reader_over(request->body);
    const char *name = read_text(&reader);
    struct span body = reader.rest;
    if (reader.overran)
        return pass_malformed(client, request, PENDING_PARSE);
    if (!renames(client))
        return parse_untracked(client, request, name, body);
    if (name[0] && !names_are_settled(backend))
        return STEP_LATER;
    const struct refusal *refusal = judge_parse(client, name, request);
    if (refusal) {
        tracker_refuse(tracker_of(client), refusal,
                       name[0] ? EFFECT_NONE : EFFECT_UNNAMED_REPLACED);
        return STEP_TAKEN;
    }
    read_text(&reader);
    if (reader.overran)
        return pass(client, request, PENDING_PARSE);
    return parse_text(client, request, name, body);
}

/* What a name in a Bind or Describe stands for. With no key, the name goes on as it is. */
struct target {
    const struct statement *statement; /* NULL if we know nothing of it */
    uint64_t key;
};

static enum readiness find_target(struct client *client, const struct message *request,
                                  const char *name, struct target *target)
{
    *target = (struct target){ .statement = client->session.unnamed };
    if (!name[0])
        return renames(client) ? ensure_prepared_unnamed(tracker_of(client), request->type == 'D',
                                                         &target->statement)
                               : STATEMENT_READY;
    if (!names_are_settled(client->backend))
        return STATEMENT_LATER;
    const struct prepared *prepared = prepared_find(&client->session, name);
    target->statement = prepared ? prepared->statement : NULL;
    if (!renames(client))
        return STATEMENT_READY;
    if (prepared)
        return ensure_prepared_named(tracker_of(client), prepared, &target->key);
    if (!is_reserved(name))
        return STATEMENT_READY;
    tracker_refuse(tracker_of(client), &reserved_name, EFFECT_NONE);
    return STATEMENT_REFUSED;
}

/* With a key, the statement gets the name that it has on the backend. */
static enum step pass_renamed(struct client *client, const struct message *request,
                              enum pending_kind kind, uint64_t key)
{
    if (!key)
        return pass(client, request, kind);
    traffic_add(client, TRAFFIC_BINDS, kind == PENDING_BIND);
    server_statement_write_renamed(backend_output(client->backend), request, key);
    client->body_is_sent = true;
    backend_expect(client->backend,
                   (struct pending_reply){ .kind = kind, .session = &client->session, .key = key });
    return STEP_TAKEN;
}

static uint64_t portal_hash(const char *portal)
{
    return portal[0] ? hash_bytes(span_of(portal, strnlen(portal, NAME_SIZE - 1))) : 0;
}

static enum step note_binding(struct client *client, const struct message *request,
                              const char *portal, const struct sql_result *scan)
{
    struct blocking_portals *blocking = &client->lease->blocking;
    if (lease_must_await_prologue(client->lease, scan))
        return STEP_LATER;
    bool has_names = sql_names_are_involved(tracker_of(client), scan);
    if (has_names) {
        if (!backend_await(client->backend))
            return STEP_LATER;
        sql_names_borrow(tracker_of(client), scan, true);
        sql_names_note_binding(tracker_of(client), scan, portal_hash(portal));
    }
    if (scan->flags & SQL_EXECUTE)
        sql_names_check_runs(tracker_of(client), scan);
    if (tracker_flags_of(tracker_of(client), scan) & SQL_LASTVAL)
        sequences_check(tracker_of(client), scan, request);
    else if (scan->may_draw)
        sequences_prepare_draw(tracker_of(client));
    lease_note_statement(client->lease, scan);
    tracker_note(tracker_of(client), scan, request);
    tracker_note_bind(tracker_of(client), scan, portal_hash(portal));
    if (scan->flags & SQL_COPY || has_names) {
        blocking->several |= blocking->any && blocking->latest != portal_hash(portal);
        blocking->any = true;
        blocking->latest = portal_hash(portal);
    }
    return STEP_TAKEN;
}

enum step extended_bind(struct client *client, const struct message *request)
{
    struct reader reader = reader_over(request->body);
    const char *portal = read_text(&reader), *name = read_text(&reader);
    if (reader.overran)
        return pass_malformed(client, request, PENDING_BIND);
    struct target target;
    enum readiness readiness = find_target(client, request, name, &target);
    if (readiness != STATEMENT_READY)
        return readiness == STATEMENT_LATER ? STEP_LATER : STEP_TAKEN;
    if (!target.statement)
        tracker_note(tracker_of(client), NULL, request);
    else if (note_binding(client, request, portal, &target.statement->scan) == STEP_LATER)
        return STEP_LATER;

    return pass_renamed(client, request, PENDING_BIND, target.key);
}

static const struct description *find_description(const struct client *client, const char *name)
{
    if (!name[0])
        return &client->session.unnamed_description;
    const struct prepared *prepared = prepared_find(&client->session, name);
    return prepared ? &prepared->description : NULL;
}

/* False if they are not known. */
static bool describe_parameters(struct client *client, const struct description *description)
{
    if (!description || !description->types)
        return false;
    write_message(client_output(client), 't', atom_span(description->types));
    return true;
}

/* A failed transaction may describe a statement with no rows, but may not parse it again. */
static bool describe_from_memory(struct client *client, const char *name)
{
    if (client->backend->pending.status != 'E' || pending_count(&client->backend->pending))
        return false;
    const struct description *description = find_description(client, name);
    if (!description || !description->has_no_result || !describe_parameters(client, description))
        return false;
    write_empty_message(client_output(client), 'n');
    return true;
}

/* Whether only memory could describe it, should the pending replies leave the transaction failed.
 */
static bool may_need_memory(const struct client *client, const char *name)
{
    const struct backend *backend = client->backend;
    const struct description *description = find_description(client, name);
    if (!renames(client) || !description || !description->has_no_result)
        return false;
    if (name[0])
        return !ensure_prepared_find(&client->session, backend,
                                     !tracker_of(client)->changes.affects_parsing,
                                     prepared_find(&client->session, name));
    return !tracker_of(client)->preparing.group_unnamed && !backend->state.unnamed_is_clients;
}

enum step extended_describe(struct client *client, const struct message *request)
{
    struct reader reader = reader_over(request->body);
    uint8_t kind = read_u8(&reader);
    const char *name = read_text(&reader);
    if (kind != 'S' || reader.overran)
        return pass(client, request, PENDING_DESCRIBE);
    if (client->backend->pending.status == 'E' && stream_is_congested(&client->stream))
        return STEP_LATER;
    if (may_need_memory(client, name) && !backend_await(client->backend))
        return STEP_LATER;
    if (describe_from_memory(client, name))
        return STEP_TAKEN;
    struct target target;
    enum readiness readiness = find_target(client, request, name, &target);
    if (readiness == STATEMENT_REFUSED) /* the server gets this far before it finds that the result
                                           type has changed */
        describe_parameters(client, find_description(client, name));
    if (readiness != STATEMENT_READY)
        return readiness == STATEMENT_LATER ? STEP_LATER : STEP_TAKEN;
    ensure_prepared_end_group(tracker_of(client));
    if (name[0] || !renames(client))
        return pass_renamed(client, request, PENDING_DESCRIBE, target.key);
    request_forward(client, request);
    backend_expect(client->backend, (struct pending_reply){ .kind = PENDING_DESCRIBE,
                                                            .effect = EFFECT_UNNAMED_DESCRIBED,
                                                            .session = &client->session });
    return STEP_TAKEN;
}

enum step extended_execute(struct client *client, const struct message *request)
{
    struct blocking_portals *blocking = &client->lease->blocking;
    struct reader reader = reader_over(request->body);
    uint64_t portal = portal_hash(read_text(&reader));
    bool is_blocking = false;
    if (blocking->any || blocking->several) {
        sql_names_note_execution(tracker_of(client), portal);
        is_blocking = portal == blocking->latest || blocking->several;
        if (is_blocking)
            lease_step(client->lease, LEASE_HOLD_REQUESTS);
        blocking->any &= portal != blocking->latest;
    }
    struct binding binding = tracker_note_execute(tracker_of(client), portal);
    pass(client, request, PENDING_EXECUTE);
    /* What follows a COPY would be read as its data. */
    if (!is_blocking || binding.discards_all)
        startup_resets_follow_execute(tracker_of(client), binding);
    return STEP_TAKEN;
}

enum step extended_close(struct client *client, const struct message *request)
{
    struct backend *backend = client->backend;
    struct reader reader = reader_over(request->body);
    uint8_t kind = read_u8(&reader);
    const char *name = read_text(&reader);
    tracker_note_close(tracker_of(client), kind);
    if (kind != 'S' || !reader_finished(&reader))
        return pass(client, request, PENDING_CLOSE);
    if (!renames(client)) {
        prepared_close(&client->session, name);
        return pass(client, request, PENDING_CLOSE);
    }
    struct pending_reply entry = { .kind = PENDING_CLOSE,
                                   .effect = EFFECT_CLOSED,
                                   .session = &client->session };
    if (!name[0]) {
        entry.effect = EFFECT_UNNAMED_REPLACED;
        ensure_prepared_note_unnamed(tracker_of(client), NULL);
    } else if (!(entry.name = strndup(name, NAME_SIZE - 1))) {
        backend_out_of_memory(backend);
        return STEP_TAKEN;
    }
    write_target(backend_output(backend), 'C', 'S', is_reserved(name) ? INTERNAL_NAME : name);
    backend_expect(backend, entry);
    return STEP_TAKEN;
}

bool extended_close_here(struct client *client, const struct message *request)
{
    struct reader reader = reader_over(request->body);
    uint8_t kind = read_u8(&reader);
    const char *name = read_text(&reader);
    if ((kind != 'S' && kind != 'P') || !reader_finished(&reader))
        return false;
    if (kind == 'S')
        prepared_close(&client->session, name);

    write_empty_message(client_output(client), '3');
    return true;
}
