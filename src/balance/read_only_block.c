#include "balance/read_only_block.h"

#include "backend/internal_query.h"
#include "base/utf8.h"
#include "session/bind_message.h"
#include "wire/pairs.h"

enum { MAX_VARIABLE_BYTES = 2048 };

struct listening {
    struct read_only_block *block;
    const struct message *bind;
};

void read_only_block_clear(struct read_only_block *block)
{
    read_only_block_end_twin(block);
    buffer_free(&block->snapshot);
    name_set_clear(&block->names);
    buffer_free(&block->variables);
    atom_assign(&block->settings, NULL);
    block->access = 0;
    block->is_confirmed = false;
}

static void note_setting(void *context, const char *name, uint16_t parameter)
{
    const struct listening *listening = context;
    struct read_only_block *block = listening->block;
    char bound[SQL_MAX_TEXT + 1] = "";
    struct span value;
    if (bind_find_value(listening->bind, parameter, &value) && value.size &&
        value.size < sizeof bound)
        name = memcpy(bound, value.data, value.size);
    /* These can be neither read nor made like other settings. */
    bool is_special = strcasecmp(name, "seed") == 0 || strcasecmp(name, "client_encoding") == 0 ||
                      strcasecmp(name, "session_authorization") == 0;
    if (!name[0] || is_special || !utf8_is_ascii(name, strlen(name)) || strchr(name, ' ') ||
        buffer_size(&block->variables) > MAX_VARIABLE_BYTES)
        block->access |= ACCESS_NEEDS_PRIMARY;
    else if (strncasecmp(name, "transaction_", strlen("transaction_")) != 0)
        pairs_set_folded(&block->variables, name, "");
    else if (strcasecmp(name, "transaction_read_only") == 0)
        block->access |= ACCESS_READ_ONLY;
}

static bool is_read_only(const struct read_only_block *block, const struct session *session)
{
    const char *by_default =
        pairs_find(atom_span(session->parameters), "default_transaction_read_only");
    return block->access & ACCESS_READ_ONLY || (by_default && strcmp(by_default, "on") == 0);
}

bool read_only_block_is_likely(const struct read_only_block *block, const struct session *session)
{
    return (block->access & (ACCESS_BEGINS | ACCESS_ENDS | ACCESS_NEEDS_PRIMARY)) ==
               ACCESS_BEGINS &&
           is_read_only(block, session);
}

bool read_only_block_note(struct read_only_block *block, const struct client *client,
                          const struct message *message)
{
    struct listening listening = { block, message->type == 'B' ? message : NULL };
    struct sql_access_listener listener = { note_setting, &listening };
    uint32_t before = block->access;
    bool is_followed = !(before & ACCESS_NEEDS_PRIMARY);
    uint32_t access = read_request_examine_sent(client, message, is_followed ? &listener : NULL,
                                                is_followed ? &block->names : NULL);
    block->access |= sql_access_join(before, access);
    block->is_confirmed &= !(access & ACCESS_SETS);
    /* So that an ordinary transaction is followed no further. */
    if (access & ACCESS_READS && !(access & ACCESS_SETS) && !is_read_only(block, &client->session))
        block->access |= ACCESS_NEEDS_PRIMARY;
    if (block->twin && read_names_need_primary(&client->pool->catalog, &block->names, false))
        block->access |= ACCESS_NEEDS_PRIMARY;
    if (block->twin && !(block->is_confirmed && read_only_block_is_likely(block, &client->session)))
        read_only_block_end_twin(block);
    return access & ACCESS_READS;
}

void read_only_block_ask(const struct read_only_block *block, struct backend *backend)
{
    struct buffer sql = { 0 };
    buffer_append_text(&sql, "SELECT pg_catalog.current_setting('transaction_read_only'),"
                             " pg_catalog.current_setting('transaction_isolation'),"
                             " pg_catalog.txid_current_snapshot()::pg_catalog.text,"
                             " pg_catalog.current_setting('idle_in_transaction_session_timeout')");
    struct span rest = buffer_span(&block->variables);
    for (struct pair pair; pairs_next(&rest, &pair);) {
        buffer_append_text(&sql, ", pg_catalog.convert_to(pg_catalog.current_setting(");
        write_sql_literal(&sql, pair.name);
        buffer_append_text(&sql, ", true), pg_catalog.getdatabaseencoding())");
    }
    internal_query_add_buffer(backend, &sql);
}

/* NULL for SQL's NULL. Valid until `text` changes. */
static const char *read_column(struct reader *row, struct buffer *text)
{
    struct span value = read_value(row);
    buffer_free(text);
    buffer_append_span(text, value);
    row->overran |= text->failed;
    return value.data ? buffer_text(text) : NULL;
}

bool read_only_block_confirm(struct read_only_block *block, const struct session *session,
                             struct span rows)
{
    struct message message = { 0 };
    message_peek(rows, &message);
    struct reader row = reader_over(message.body);
    struct buffer text = { 0 }, settings = { 0 };
    int64_t timeout = 0;
    read_u16(&row);
    bool is_read_only = span_is(read_value(&row), "on");
    struct span level = read_value(&row), snapshot = read_value(&row);
    buffer_free(&block->snapshot);
    if (span_is(level, "repeatable read"))
        buffer_append_span(&block->snapshot, snapshot);
    /* The timeout has the unit and the range of that setting of ours. */
    bool qualifies = is_read_only &&
                     (span_is(level, "read committed") || read_only_block_needs_twin(block)) &&
                     read_column(&row, &text) &&
                     settings_parse_number("tcp_user_timeout", buffer_text(&text), &timeout) &&
                     can_be_kept_awake(timeout);

    buffer_append_span(&settings, atom_span(session->settings));
    struct span rest = buffer_span(&block->variables);
    for (struct pair pair; qualifies && pairs_next(&rest, &pair);)
        pairs_set(&settings, pair.name, read_column(&row, &text));
    buffer_free(&text);
    block->is_confirmed = atom_take(&block->settings, &settings) && qualifies &&
                          reader_finished(&row) && !block->variables.failed;
    block->confirmed_at = clock_now_us();
    block->access |= block->is_confirmed ? 0 : ACCESS_NEEDS_PRIMARY;
    return block->is_confirmed;
}

/* Its twin */

/*
 * The standby has every commit that the snapshot has. A later one would have raised xmax, or have
 * ended a transaction that the snapshot lists.
 */
void read_only_block_begin_twin(const struct read_only_block *block, struct backend *standby)
{
    struct buffer sql = { 0 }, snapshot = { 0 };
    internal_query_add(standby, "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY");
    buffer_append_span(&snapshot, buffer_span(&block->snapshot));
    buffer_append_text(&sql, "SELECT FROM (VALUES (");
    write_sql_literal(&sql, buffer_text(&snapshot));
    buffer_append_text(&sql, "::pg_catalog.txid_snapshot)) v(s)"
                             " WHERE pg_catalog.txid_snapshot_xmax(s)" SQL_IS
                             "pg_catalog.txid_snapshot_xmax(pg_catalog.txid_current_snapshot())"
                             " AND NOT EXISTS (SELECT FROM pg_catalog.txid_snapshot_xip(s) x"
                             " WHERE pg_catalog.txid_status(x)" SQL_IS "'committed')");
    buffer_free(&snapshot);
    internal_query_add_buffer(standby, &sql);
}

bool idle_backend_takes_reply(struct backend *backend, const struct pending_reply *head,
                              const struct message *reply)
{
    (void)backend, (void)head;
    return reply->type == 'S' || reply->type == 'N' || reply->type == 'A';
}

void idle_backend_ignores(struct backend *backend)
{
    (void)backend;
}

static void on_twin_lost(struct backend *backend, const char *reason, struct span fatal)
{
    (void)reason, (void)fatal;
    read_only_block_take_twin(backend->borrower);
}

void read_only_block_keep_twin(struct read_only_block *block, struct backend *standby)
{
    static const struct backend_borrower_ops ops = { idle_backend_takes_reply, NULL,
                                                     idle_backend_ignores, idle_backend_ignores,
                                                     on_twin_lost };
    backend_lend(standby, &ops, block, clock_now_us());
    block->twin = standby;
}

struct backend *read_only_block_take_twin(struct read_only_block *block)
{
    struct backend *twin = block->twin;
    block->twin = NULL;
    backend_take_back(twin);
    return twin;
}

void standby_backend_release(struct backend *backend)
{
    if (backend->pending.status == 'I') {
        pool_release(backend, clock_now_us());
        return;
    }
    backend_mark_cleaning(backend);
    backend_set_held(backend, true); /* a child would leave the transaction open until it wakes */
    internal_query_simple(backend, "ROLLBACK", NULL);
}

void read_only_block_end_twin(struct read_only_block *block)
{
    if (block->twin)
        standby_backend_release(read_only_block_take_twin(block));
}
