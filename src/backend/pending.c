#include "backend/pending.h"

#include <stdlib.h>

static uint32_t *counter_for(struct pending *pending, enum effect effect)
{
    if (effect == EFFECT_NONE)
        return NULL;
    return effect <= EFFECT_UNNAMED_RESTORED ? &pending->unnamed_changes : &pending->named_changes;
}

bool pending_push(struct pending *pending, struct pending_reply entry)
{
    buffer_append(&pending->queue, &entry, sizeof entry);
    if (pending->queue.failed) {
        free(entry.name);
        return false;
    }
    uint32_t *counter = counter_for(pending, entry.effect);
    if (counter)
        ++*counter;
    if (entry.statement)
        entry.statement->references++;
    pending->unflushed = entry.kind < PENDING_SYNC || entry.commands_left;
    if (entry.kind != PENDING_INTERNAL)
        pending->group_open = entry.kind < PENDING_SYNC;
    return true;
}

void pending_pop(struct pending *pending)
{
    struct pending_reply *entry = pending_at(pending, 0);
    uint32_t *counter = counter_for(pending, entry->effect);
    if (counter)
        --*counter;
    statement_assign(&entry->statement, NULL);
    free(entry->name);
    buffer_consume(&pending->queue, sizeof *entry);
}

void pending_end_jobs(struct pending *pending)
{
    static const char lost[] = "C" SQLSTATE_BACKEND_LOST "\0Mthe backend is gone";
    for (size_t i = 0; i < pending_count(pending); i++) {
        struct pending_reply *entry = pending_at(pending, i);
        if (!entry->is_job)
            continue;
        entry->is_job = false;
        entry->done(entry->context, span_of(NULL, 0), span_of(lost, sizeof lost));
    }
}

void pending_clear(struct pending *pending)
{
    pending_end_jobs(pending);
    while (pending_count(pending))
        pending_pop(pending);
    buffer_free(&pending->queue);
}

bool pending_ends_with(const struct pending_reply *entry, uint8_t type)
{
    switch (entry->kind) {
    case PENDING_PARSE:
        return type == '1';
    case PENDING_BIND:
        return type == '2';
    case PENDING_CLOSE:
        return type == '3';
    case PENDING_DESCRIBE:
        return type == 'T' || type == 'n';
    case PENDING_EXECUTE:
        return type == 'C' || type == 'I' || type == 's';
    default:
        return type == 'Z';
    }
}

bool pending_skip_to_sync(struct pending *pending)
{
    for (pending_pop(pending); pending_count(pending); pending_pop(pending))
        if (pending_head(pending)->kind == PENDING_SYNC ||
            pending_head(pending)->kind == PENDING_INTERNAL)
            return true;
    pending->group_open = true;
    return false;
}

void pending_end_copy(struct pending *pending)
{
    pending->in_copy = false;
    pending->unflushed = pending->group_open;
}

bool pending_is_all_internal(const struct pending *pending)
{
    for (size_t i = 0; i < pending_count(pending); i++)
        if (pending_at(pending, i)->kind != PENDING_INTERNAL)
            return false;
    return true;
}

static bool is_request(const struct pending_reply *entry)
{
    return entry->kind == PENDING_SYNC || entry->kind == PENDING_QUERY;
}

bool pending_may_bring_rows(const struct pending *pending)
{
    for (size_t i = pending_count(pending); i-- > 0;)
        if (pending_at(pending, i)->kind == PENDING_EXECUTE ||
            pending_at(pending, i)->kind == PENDING_QUERY)
            return true;
    return pending->reply_left > 0;
}

size_t pending_count_requests(const struct pending *pending)
{
    size_t count = 0;
    for (size_t i = 0; i < pending_count(pending); i++)
        count += is_request(pending_at(pending, i));
    return count;
}

bool pending_may_outrun_prologue(const struct pending *pending)
{
    for (size_t i = 1; i < pending_count(pending) && pending_head(pending)->commands_left; i++)
        if (pending_at(pending, i)->kind == PENDING_SYNC ||
            pending_at(pending, i)->kind == PENDING_INTERNAL)
            return true;
    return false;
}

bool pending_ends_with_sole_request(const struct pending *pending)
{
    for (size_t i = 0; i < pending_count(pending); i++)
        if (is_request(pending_at(pending, i)))
            return i + 1 == pending_count(pending);
    return false;
}

bool pending_has_session(const struct pending *pending, const void *session)
{
    for (size_t i = 0; i < pending_count(pending); i++)
        if (pending_at(pending, i)->session == session)
            return true;
    return false;
}

void pending_forget_session(struct pending *pending, const void *session)
{
    if (pending->reply_session == session)
        pending->reply_session = NULL;
    for (size_t i = 0; i < pending_count(pending); i++)
        if (pending_at(pending, i)->session == session)
            pending_at(pending, i)->session = NULL;
}
