#include "session/statement_replies.h"

#include "session/prepared.h"
#include "session/sql_names.h"

void statement_replies_note_success(struct backend *backend, struct tracker *tracker,
                                    const struct pending_reply *entry)
{
    struct session *session = entry->session;
    switch (entry->effect) {
    case EFFECT_UNNAMED_REPLACED:
        if (session)
            prepared_set_unnamed(session, entry->statement);
        backend->state.unnamed_is_clients = true;
        break;
    case EFFECT_UNNAMED_RESTORED:
        backend->state.unnamed_is_clients = true;
        break;
    case EFFECT_PREPARED:
        if (!server_statements_add(&backend->statements, entry->key, 0) ||
            (entry->name && !prepared_add(session, entry->name, entry->statement, entry->key)))
            backend_out_of_memory(backend);
        break;
    case EFFECT_EVICTED:
        server_statements_remove(&backend->statements, entry->key);
        break;
    case EFFECT_CLOSED:
        prepared_remove(session, entry->name);
        sql_names_forget(tracker, entry->name);
        break;
    default:
        break;
    }
}

void statement_replies_note_error(struct backend *backend, const struct pending_reply *entry,
                                  struct span fields)
{
    /* Code that we cannot see into has deallocated it. It is prepared again for the next use. */
    bool uses_statement = entry->kind == PENDING_BIND || entry->kind == PENDING_DESCRIBE;
    if (uses_statement && entry->key && strcmp(error_field(fields, 'C'), "26000") == 0)
        server_statements_remove(&backend->statements, entry->key);
    if (entry->kind >= PENDING_SYNC)
        return;

    /* The server drops the old unnamed statement before it looks at the new one. */
    if (entry->effect == EFFECT_UNNAMED_REPLACED && entry->session)
        prepared_set_unnamed(entry->session, NULL);
    if (entry->effect == EFFECT_UNNAMED_REPLACED || entry->effect == EFFECT_UNNAMED_RESTORED ||
        (entry->effect == EFFECT_UNNAMED_DESCRIBED && entry->hidden))
        backend->state.unnamed_is_clients = false;
}

/* The result of these is that of a cursor or statement, as it is each time that they run. */
static bool has_fixed_result(const struct statement *statement)
{
    return !(statement->scan.flags & (SQL_FETCH | SQL_EXECUTE));
}

/* Only the first description is kept. Returns the result's hash once it is complete, and 0 before.
 */
static uint64_t describe(struct tracker *tracker, const struct message *reply,
                         const struct statement *statement, struct description *description)
{
    bool wanted = statement && !description->result_hash;
    if (reply->type == 't') {
        tracker->preparing.described_types = description_hash_types(reply);
        if (wanted && !description_take_types(description, reply))
            backend_out_of_memory(tracker->backend);
    }
    if (reply->type != 'T' && reply->type != 'n')
        return 0;
    uint64_t result_hash = description_result_hash(tracker->preparing.described_types, reply);
    if (wanted) {
        description->result_hash = has_fixed_result(statement) ? result_hash : 0;
        description->has_no_result = reply->type == 'n';
    }
    return result_hash;
}

static void describe_unnamed(struct tracker *tracker, const struct message *reply)
{
    struct description *first = &tracker->session->unnamed_description;
    uint64_t result_hash = describe(tracker, reply, tracker->session->unnamed, first);
    if (result_hash && first->result_hash && result_hash != first->result_hash)
        tracker->backend->state.unnamed_is_clients = false;
}

static void describe_named(struct tracker *tracker, const struct pending_reply *entry,
                           const struct message *reply)
{
    struct prepared *prepared = entry->name ? prepared_find(entry->session, entry->name) : NULL;
    uint64_t result_hash =
        prepared ? describe(tracker, reply, prepared->statement, &prepared->description)
                 : describe(tracker, reply, NULL, NULL);
    struct server_statement *copy =
        server_statements_find(&tracker->backend->statements, entry->key);
    if (copy)
        copy->result_hash = result_hash;
}

void statement_replies_note_description(struct tracker *tracker, const struct pending_reply *entry,
                                        const struct message *reply)
{
    if (entry->effect == EFFECT_DESCRIBED)
        describe_named(tracker, entry, reply);
    else
        describe_unnamed(tracker, reply);
}

static bool tag_is(struct span tag, const char *text)
{
    return span_equal(tag, span_of(text, strlen(text) + 1));
}

bool statement_replies_note_tag(struct tracker *tracker, struct span tag)
{
    if (tag.size == 0 || tag.data[0] != 'D')
        return false;
    if (tag_is(tag, "DEALLOCATE"))
        sql_names_note_deallocated(tracker);
    if (!tag_is(tag, "DEALLOCATE ALL") && !tag_is(tag, "DISCARD ALL"))
        return false;
    prepared_forget_named(tracker->session);
    server_statements_clear(&tracker->backend->statements);
    sql_names_forget(tracker, NULL);
    return true;
}
