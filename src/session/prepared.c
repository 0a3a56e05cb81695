#include "session/prepared.h"

/* So that a worker that is full of statements can still run ordinary queries. */
enum { FREE_UNNAMED_SIZE = 8 * 1024 };

static size_t name_size(const char *name)
{
    return strnlen(name, NAME_SIZE - 1);
}

struct prepared *prepared_find(const struct session *session, const char *name)
{
    struct prepared *prepared;
    size_t size = name_size(name);
    HASH_FIND(hh, session->prepared, name, size, prepared);
    return prepared;
}

static void release(struct session *session, struct prepared *prepared)
{
    session->statement_bytes -= statement_weight(prepared->statement);
    shared_add(session->table->process->record->statement_bytes, -(uint64_t)STATEMENT_OVERHEAD);
    statement_assign(&prepared->statement, NULL);
    description_clear(&prepared->description);
    free(prepared);
}

void prepared_remove(struct session *session, const char *name)
{
    struct prepared *prepared = prepared_find(session, name);
    if (!prepared)
        return;
    HASH_DEL(session->prepared, prepared);
    release(session, prepared);
}

struct prepared *prepared_add(struct session *session, const char *name,
                              struct statement *statement, uint64_t key)
{
    size_t size = name_size(name);
    prepared_remove(session, name);
    struct prepared *prepared = calloc(1, sizeof *prepared + size + 1);
    if (!prepared)
        return NULL;
    memcpy(prepared->name, name, size);
    HASH_ADD_KEYPTR(hh, session->prepared, prepared->name, size, prepared);
    if (!prepared->hh.tbl) {
        free(prepared);
        return NULL;
    }
    prepared->key = key;
    statement_assign(&prepared->statement, statement);
    session->statement_bytes += statement_weight(statement);
    shared_add(session->table->process->record->statement_bytes, STATEMENT_OVERHEAD);
    return prepared;
}

void prepared_set_unnamed(struct session *session, struct statement *statement)
{
    session->statement_bytes += statement_weight(statement) - statement_weight(session->unnamed);
    statement_assign(&session->unnamed, statement);
    description_clear(&session->unnamed_description);
}

void prepared_forget_named(struct session *session)
{
    struct prepared *prepared = session->prepared, *next;
    HASH_CLEAR(hh, session->prepared);
    for (; prepared; prepared = next) {
        next = prepared->hh.next;
        release(session, prepared);
    }
}

void prepared_close(struct session *session, const char *name)
{
    if (name[0]) {
        prepared_remove(session, name);
    } else {
        prepared_set_unnamed(session, NULL);
        session->lease_count++; /* the backend that it used last no longer has what it has */
    }
}

/* A Parse may fail, and leave the old statement. Taking one for a COPY in error is harmless. */
static bool is_copy(const struct prepared *prepared)
{
    return prepared && prepared->statement->scan.flags & SQL_COPY;
}

void prepared_remember_scan(struct session *session, const char *name, struct sql_result *scan)
{
    bool matters = session->has_own_defaults || scan->runs_no_code ||
                   scan->flags & (SQL_COPY | SQL_SETTINGS | SQL_RESETS | SQL_LOAD | SQL_SEED |
                                  SQL_EXECUTE | SQL_DOUBT | SQL_LOGINS);
    bool fits =
        !name[0] || session->statement_bytes <
                        (size_t)session->table->process->settings->max_prepared_bytes_per_client;
    struct statement *statement = matters && fits ? statement_of_scan(session->table, scan) : NULL;
    if (!name[0])
        prepared_set_unnamed(session, statement);
    else if (statement)
        prepared_add(session, name, statement, 0);
    else if (!is_copy(prepared_find(session, name)))
        prepared_remove(session, name);
    statement_assign(&statement, NULL);
}

enum prepared_limit prepared_limit_passed(const struct session *session, bool named, size_t size)
{
    const struct process *process = session->table->process;
    size_t weight = size + STATEMENT_OVERHEAD;
    size_t held = session->statement_bytes - (named ? 0 : statement_weight(session->unnamed));
    if (!named && size <= FREE_UNNAMED_SIZE)
        return LIMIT_NONE;
    if (held + weight > (size_t)process->settings->max_prepared_bytes_per_client)
        return LIMIT_PER_CLIENT;
    if (shared_count_statement_bytes(process->shared) + weight >
        (uint64_t)process->settings->max_prepared_bytes)
        return LIMIT_OVERALL;
    return LIMIT_NONE;
}
