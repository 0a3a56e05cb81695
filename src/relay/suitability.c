#include "relay/suitability.h"

#include "backend/internal_query.h"
#include "relay/own_queries.h"

#include "session/defaults.h"
#include "session/learned.h"
#include "session/prepared.h"
#include "session/read_state.h"
#include "session/reset.h"
#include "session/snapshot.h"
#include "session/startup_name.h"
#include "session/startup_resets.h"

#include <strings.h>

enum { MAX_BEGIN_SIZE = 256 };

/* The statement in a request */

struct subject {
    struct span text;              /* empty if it is not at hand */
    const struct sql_result *scan; /* NULL if it is unknown */
    const struct message *bind;
    uint8_t type;
    bool is_unnamed, is_too_long;
};

static struct span text_in(struct span body)
{
    return span_of(body.data, body.size ? strnlen((const char *)body.data, body.size) : 0);
}

/* It has no scan yet unless it is a Bind. */
static struct subject subject_of(const struct tracker *tracker, const struct message *request)
{
    struct reader reader = reader_over(request->body);
    const char *first = request->type == 'Q' ? "" : read_text(&reader);
    if (request->type != 'B') {
        bool has_text =
            request->type != 'F' && message_is_whole(request) && request->size <= MAX_TEXT_TO_JUDGE;
        return (struct subject){ .text = text_in(has_text ? reader.rest : span_of(NULL, 0)),
                                 .type = request->type,
                                 .is_unnamed = request->type == 'P' && !first[0],
                                 .is_too_long = request->type != 'F' && !has_text };
    }
    const char *name = read_text(&reader);
    const struct prepared *prepared = name[0] ? prepared_find(tracker->session, name) : NULL;
    const struct statement *unnamed = tracker->preparing.group_unnamed
                                          ? tracker->preparing.group_unnamed
                                          : tracker->session->unnamed;
    const struct statement *statement = prepared ? prepared->statement : name[0] ? NULL : unnamed;
    struct subject subject = { .bind = request, .type = 'B', .is_unnamed = !name[0] };
    if (statement) {
        subject.text = text_in(span_of(statement->body, statement->size));
        subject.scan = &statement->scan;
    }
    return subject;
}

static bool may_be_begin(struct span text)
{
    return text.size <= MAX_BEGIN_SIZE && text.size >= strlen("begin") &&
           (strncasecmp((const char *)text.data, "begin", strlen("begin")) == 0 ||
            strncasecmp((const char *)text.data, "start", strlen("start")) == 0);
}

/* Getting to a point between transactions */

static bool is_between_transactions(const struct backend *backend)
{
    return pending_is_empty(&backend->pending) &&
           pending_is_between_transactions(&backend->pending);
}

/* The request is offered again once the backend is at rest. */
static bool hold(struct lease *lease)
{
    lease_step(lease, lease->state == LEASE_UNUSED ? LEASE_AWAIT_REPLAY : LEASE_HOLD_REQUESTS);
    return false;
}

/* For a request that goes on to the server. */
static void note_begin(struct lease *lease, const struct subject *subject)
{
    bool is_begin = subject->scan && subject->scan->is_single && !subject->scan->ends_block &&
                    subject->scan->block == SQL_BLOCK_MAY_OPEN;
    if (is_begin && may_be_begin(subject->text) &&
        is_between_transactions(lease->tracker.backend)) {
        if (atom_set(&lease->fitting.begin, subject->text))
            return;
    } else if (is_begin && subject->bind && subject->is_unnamed &&
               lease->tracker.backend->pending.group_open &&
               lease->tracker.backend->pending.status == 'I') {
        return; /* it binds what was parsed last */
    }
    atom_assign(&lease->fitting.begin, NULL);
}

static void on_begin_redone(void *context, struct span rows, struct span error)
{
    (void)rows;
    struct client *client = ((struct lease *)context)->client;
    atom_assign(&client->session.undone_begin, NULL);
    if (error.size)
        client_fail_with(client, error);
}

static bool redo_begin(struct lease *lease)
{
    struct buffer sql = { 0 };
    if (!lease->has_prologue)
        lease_send_prologue(lease);
    lease_step(lease, LEASE_REQUEST_OFFERED);
    buffer_append_span(&sql, atom_span(lease->tracker.session->undone_begin));
    internal_query_add_buffer(lease->tracker.backend, &sql);
    internal_query_send(lease->tracker.backend, on_begin_redone, lease);
    return hold(lease);
}

/* Whether the transaction has yet to run anything, as far as the pending replies let us know. */
static bool may_get_between_transactions(const struct lease *lease)
{
    const struct pending *pending = &lease->tracker.backend->pending;
    if (lease->state == LEASE_FIRST_REQUEST || pending->status == 'E')
        return false;
    if (lease->fitting.begin)
        return !pending->group_open || (lease->tracker.changes.block == SQL_BLOCK_MAY_OPEN &&
                                        !lease->tracker.binding.is_open);
    return !pending->group_open && tracker_will_be_idle(&lease->tracker);
}

/* False if the request must wait for that. */
static bool get_between_transactions(struct lease *lease)
{
    struct backend *backend = lease->tracker.backend;
    if (!pending_is_empty(&backend->pending) || backend->cancel)
        return hold(lease);
    if (pending_is_between_transactions(&backend->pending))
        return true;
    atom_assign(&lease->tracker.session->undone_begin, lease->fitting.begin);
    atom_assign(&lease->fitting.begin, NULL);
    lease->tracker.changes.block = SQL_BLOCK_STAYS;
    backend->pending.group_open =
        false; /* our Sync ends it, and the client's next message opens another */
    internal_query_add(backend, "ROLLBACK");
    internal_query_send(backend, NULL, lease);
    return hold(lease);
}

/* Changing backends */

/* Where state is not tracked, the server must be asked for the pins, and has the statements. */
static bool may_change(const struct lease *lease, const struct subject *subject)
{
    const struct tracker *tracker = &lease->tracker;
    if (tracker_tracks_state(tracker))
        return !tracker->session->pins;
    return !(tracker->session->pins & (tracker->prepares_to_move ? UINT32_MAX : PINS_FOR_GOOD)) &&
           !tracker->session->prepared && !subject->bind && !lease->fitting.has_unknown_past;
}

static bool change_backend(struct lease *lease)
{
    struct client *client = lease->client;
    if (read_state_before_move(&lease->tracker))
        return hold(lease);
    if (client->pool->settings.policy.releases_after_transaction) {
        lease_abandon(lease);
        client_acquire(client);
    } else {
        /* At the end of the queue it would wait until another client leaves. */
        client_acquire_instead_of(client, lease_end(lease));
    }
    return false;
}

/* temp_buffers */

/* Anywhere in the text or the arguments: to be wrong costs only a login. */
static bool names_temp_buffers(struct span bytes)
{
    return span_mentions(bytes, "temp_buffers");
}

/* Then any transaction may, at a point where it can no longer change backends. */
static bool pool_sets_temp_buffers(const struct pool *pool)
{
    static const struct name_set any = { 1, .few = { KEY_OF_ANY_NAME } };
    return learned_has(pool, LESSON_SETS_TEMP_BUFFERS, span_of(NULL, 0)) ||
           suspects_reached_by(suspects_of(pool->catalog.suspects), &any, 0).flags &
               SQL_TEMP_BUFFERS;
}

static void on_temp_buffers_probed(void *context, struct span rows, struct span error)
{
    struct lease *lease = context;
    lease->tracker.backend->state.has_used_temp = rows.size || error.size;
    lease->fitting.has_fixed_temp_buffers = rows.size || error.size;
}

static bool suits_temp_buffers(struct lease *lease, const struct message *request)
{
    struct backend *backend = lease->tracker.backend;
    if (!backend->state.has_used_temp || !tracker_tracks_state(&lease->tracker) ||
        lease->tracker.session->pins || !may_get_between_transactions(lease) ||
        !(names_temp_buffers(request->body) ||
          (lease->state == LEASE_UNUSED && pool_sets_temp_buffers(pool_of(backend)))))
        return true;
    if (!get_between_transactions(lease))
        return false;
    if (lease->fitting.has_fixed_temp_buffers) {
        backend_close_on_release(backend, "it has used temporary tables, so temp_buffers is fixed");
        return change_backend(lease);
    }
    internal_query_add(backend, INTERNAL_ISOLATION);
    internal_query_add(backend, TEMP_BUFFERS_PROBE);
    internal_query_send(backend, on_temp_buffers_probed, lease);
    return hold(lease);
}

/* Defaults */

/*
 * For other clients the catalog is checked behind a request. Here that would be too late, so it is
 * checked first if it is old or may lack a name. False while that is under way.
 */
static bool knows_catalog(struct lease *lease, bool has_new_object)
{
    struct catalog *catalog = tracker_catalog(&lease->tracker);
    int64_t now = clock_now_us(), since = lease->fitting.checked_since;
    if (!may_get_between_transactions(lease) || (lease->fitting.begin && !has_new_object))
        return true;
    if (!since)
        since = has_new_object ? now : catalog_oldest_good_check(catalog, now);
    if (catalog_was_checked_since(catalog, since))
        return true;
    if (!get_between_transactions(lease))
        return false;
    lease->fitting.checked_since = since;
    lease_check_catalog(&lease->tracker);
    return hold(lease);
}

/* A name alone gets a client's requests judged only once something is seen to reset it. */
static void watch_name(struct lease *lease, const struct subject *subject)
{
    struct tracker *tracker = &lease->tracker;
    tracker->session->has_own_defaults =
        startup_name_is_reset_by_code(tracker->session, pool_of(tracker->backend)) ||
        (subject->bind ? subject->scan && startup_name_is_reset_by_scan(tracker, subject->scan)
                       : startup_name_is_reset_by_text(tracker, subject->text));
}

/* The mask of the defaults for which it changes backends if it can, whatever the request. */
static uint64_t worth_a_change(const struct lease *lease)
{
    const struct session *session = lease->tracker.session;
    const struct pool *pool = pool_of(lease->tracker.backend);
    /* A backend that is kept has the client's lastval(). */
    if (pool->settings.policy.releases_after_transaction)
        return pool_waives_precaution(pool, &lease->client->waiter) || lease->kept_until
                   ? defaults_needed(session, pool)
                   : defaults_wanted(session, pool);
    /*
     * A session loses its process id and lastval(), and is lost if the login fails. Its login may
     * have come before the catalog was read.
     */
    uint64_t by_code = suspects_may_reset(suspects_of(pool->catalog.suspects)) & ~SQL_MASK_OF_NAME;
    uint64_t mask = session->inner_resets | (lease->tracker.changes.has_run ? 0 : by_code);
    bool name_costs_nothing =
        !lease->fitting.is_past_begin && !pool_waives_precaution(pool, &lease->client->waiter);
    return name_costs_nothing ? mask : mask & ~SQL_MASK_OF_NAME;
}

/* `required` gets the mask of the defaults without which the request must be refused. */
static bool suits_defaults(struct lease *lease, const struct subject *subject, uint64_t *required)
{
    static const struct sql_result unknown;
    struct tracker *tracker = &lease->tracker;
    const struct sql_result *scan = subject->scan ? subject->scan : &unknown;
    struct catalog *catalog = tracker_catalog(tracker);
    /* This also takes up what others have read meanwhile. */
    bool has_changed =
        !catalog_was_checked_since(catalog, catalog_oldest_good_check(catalog, clock_now_us())) &&
        catalog->stamp.checked_at < catalog->record->changed_at;
    bool has_new_object =
        stored_code_names_new_object(&tracker->stored_code, catalog, &scan->names);
    if (!knows_catalog(lease, has_new_object))
        return false;
    /* A text that is too long to be read now may do anything. */
    *required =
        subject->is_too_long ? SQL_MASK_OF_ALL : defaults_required(tracker, scan, subject->bind);
    *required |= snapshot_required_defaults(tracker, scan, subject->text);
    tracker->session->inner_resets |= *required;
    defaults_note_backend(tracker->session, tracker->backend);
    /* The next statement of its block will require these, and then it is too late. */
    if (lease->fitting.begin && scan->flags & SQL_DEFINES)
        tracker->session->inner_resets |= effects_may_reset(stored_code_defined_by(catalog, scan));
    precaution_note_request(tracker, scan, subject->type == 'P' && !subject->is_unnamed);

    uint64_t mask =
        (*required & ~SQL_MASK_OF_NAME) | (lease->fitting.is_stuck ? 0 : worth_a_change(lease));
    if (defaults_are_lacking(tracker, mask) && may_get_between_transactions(lease)) {
        if (may_change(lease, subject))
            return get_between_transactions(lease) && change_backend(lease);
        lease->fitting.is_stuck |= tracker->prepares_to_move;
    }
    startup_resets_guard(tracker, subject->type, scan,
                         (has_new_object || has_changed) && !lease->fitting.checked_since);
    return true;
}

/* In a failed transaction nothing runs before its end. */
static bool may_run(const struct pending *pending, const struct sql_result *scan)
{
    return pending->status != 'E' || scan->ends_block || pending_count(pending) ||
           pending->group_open;
}

enum suitability suitability_judge(struct client *client, const struct message *request)
{
    struct lease *lease = client->lease;
    if (!(client->session.startup || client->backend->state.has_used_temp ||
          client->session.undone_begin) ||
        !strchr("QPBF", request->type))
        return SUITS;
    struct subject subject = subject_of(&lease->tracker, request);
    if (!client->session.has_own_defaults)
        watch_name(lease, &subject);
    struct sql_result scan = { 0 };
    if (request->type == 'F') {
        scan = tracker_scan_call(request);
        subject.scan = &scan;
    } else if (!subject.bind && subject.text.size &&
               (client->session.has_own_defaults || may_be_begin(subject.text))) {
        scan = sql_scan_text(subject.text, &client->backend->scan_options);
        subject.scan = &scan;
    }
    uint64_t required = 0;
    bool is_admitted =
        suits_temp_buffers(lease, request) &&
        (!client->session.has_own_defaults || suits_defaults(lease, &subject, &required)) &&
        (!client->session.undone_begin || redo_begin(lease));
    bool is_refused = is_admitted && subject.scan && request->type != 'P' &&
                      defaults_forbid(&lease->tracker, required) &&
                      may_run(&client->backend->pending, subject.scan);
    if (is_admitted)
        note_begin(lease, &subject);
    lease->fitting.is_past_begin |= is_admitted && !lease->fitting.begin;
    lease->fitting.has_unknown_past |= !client->session.has_own_defaults && !lease->fitting.begin;
    if (is_refused)
        defaults_learn(&lease->tracker, required);
    sql_result_free(&scan);
    return is_refused ? SUITS_NEVER : is_admitted ? SUITS : SUITS_LATER;
}
