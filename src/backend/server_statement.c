#include "backend/server_statement.h"

#include "sql/sql_result.h"
#include "wire/pairs.h"

/* The server follows search_path by itself, but would plan again at every change of client. */
static uint64_t hash_meaningful(uint64_t hash, struct span pairs)
{
    for (struct pair pair; pairs_next(&pairs, &pair);)
        if (sql_setting_affects_parsing(pair.name) || strcmp(pair.name, "search_path") == 0)
            hash = hash_more(hash_more(hash, span_of_text(pair.name)), span_of_text(pair.value));
    return hash;
}

uint64_t server_statement_key(uint64_t statement_hash, const struct atom *settings,
                              const struct atom *parameters)
{
    return hash_meaningful(hash_meaningful(statement_hash, atom_span(settings)),
                           atom_span(parameters));
}

const char *server_statement_name(uint64_t key, char name[SERVER_STATEMENT_NAME_SIZE])
{
    enum { PREFIX_SIZE = sizeof OWN_NAME_PREFIX - 1, DIGITS = 16 };
    _Static_assert(PREFIX_SIZE + DIGITS < SERVER_STATEMENT_NAME_SIZE, "the name must fit");
    memcpy(name, OWN_NAME_PREFIX, PREFIX_SIZE);
    for (int i = 0; i < DIGITS; i++, key >>= 4)
        name[PREFIX_SIZE + i] = "0123456789abcdef"[key & 15];
    name[PREFIX_SIZE + DIGITS] = '\0';
    return name;
}

void server_statement_write_renamed(struct buffer *out, const struct message *request, uint64_t key)
{
    /* Ahead of the name, a Bind has its portal's, and a Describe one letter. */
    const char *body = (const char *)request->body.data;
    size_t before = request->type == 'B' ? strlen(body) + 1 : 1, old_size = strlen(body + before);
    char name[SERVER_STATEMENT_NAME_SIZE];
    struct span new_name = span_of_text(server_statement_name(key, name));
    buffer_append_byte(out, request->type);
    write_u32(out, (uint32_t)(4 + request->size - old_size + new_name.size));
    buffer_append(out, body, before);
    buffer_append_span(out, new_name);
    buffer_append_span(out, span_after(request->body, before + old_size));
}

void server_statements_init(struct server_statements *statements)
{
    *statements = (struct server_statements){ 0 };
    list_init(&statements->by_use);
}

struct server_statement *server_statements_find(const struct server_statements *statements,
                                                uint64_t key)
{
    struct server_statement *statement;
    HASH_FIND_BYHASHVALUE(hh, statements->by_key, &key, sizeof key, (unsigned)(key >> 32),
                          statement);
    return statement;
}

void server_statements_touch(struct server_statements *statements,
                             struct server_statement *statement)
{
    list_remove(&statement->by_use);
    list_push_back(&statements->by_use, &statement->by_use);
}

bool server_statements_add(struct server_statements *statements, uint64_t key, uint64_t result_hash)
{
    server_statements_remove(statements, key);
    struct server_statement *statement = malloc(sizeof *statement);
    if (!statement)
        return false;
    *statement = (struct server_statement){ .key = key, .result_hash = result_hash };
    HASH_ADD_BYHASHVALUE(hh, statements->by_key, key, sizeof key, (unsigned)(key >> 32), statement);
    if (!statement->hh.tbl) {
        free(statement);
        return false;
    }
    list_push_back(&statements->by_use, &statement->by_use);
    statements->count++;
    return true;
}

void server_statements_remove(struct server_statements *statements, uint64_t key)
{
    struct server_statement *statement = server_statements_find(statements, key);
    if (!statement)
        return;
    HASH_DEL(statements->by_key, statement);
    list_remove(&statement->by_use);
    statements->count--;
    free(statement);
}

void server_statements_clear(struct server_statements *statements)
{
    HASH_CLEAR(hh, statements->by_key);
    list_for_each (link, &statements->by_use)
        free(container_of(link, struct server_statement, by_use));
    server_statements_init(statements);
}
