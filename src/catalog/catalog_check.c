#include "catalog/catalog_check.h"

#include "backend/internal_query.h"
#include "base/clock.h"
#include "catalog/catalog_reads.h"
#include "catalog/catalog_sql.h"
#include "catalog/closure.h"
#include "sql/sql_access.h"
#include "sql/sql_words.h"

#include <strings.h>
#include <sys/param.h>

/* A large catalog is checked less often, so that checks take a twentieth of one backend's time. */
enum { PERIOD_IN_CHECKS = 20, VARLENA_HEADER_SIZE = 4 };
#define LONGEST_PERIOD_US (10 * US_PER_S)
#define UNKNOWN_EFFECTS (SQL_DOUBT | SQL_UNREADABLE | SQL_WRITES)

struct check {
    struct catalog *catalog;
    struct backend *backend;
    uint64_t identity; /* a reload may change the catalog's */
    struct catalog_stamp stamp;
    void (*done)(void *context);
    void *context;
    int64_t sent_at, claimed_at;
    struct closure *closure;
    enum catalog_source source;
};

static void end_check(struct check *check)
{
    if (check->claimed_at)
        catalog_release_read(check->catalog, check->claimed_at);
    if (check->closure)
        closure_free(check->closure);
    if (check->done)
        check->done(check->context);
    free(check);
}

/* From rows to the closure */

/* `call` is a name and then numbers. It is rewritten as source, for the scanner to judge. */
static void add_call(struct closure *closure, struct code_owner owner, const char *call)
{
    struct buffer source = { 0 };
    char *rest = strchr(call, ' ');
    if (!rest)
        return;
    buffer_printf(&source, "SELECT %.*s(%s", (int)(rest - call), call, rest[1] ? "'" : "unknown_");
    for (int i = 0; rest[0] && rest[1]; i++) {
        long byte = strtol(rest, &rest, 10);
        if (i >= VARLENA_HEADER_SIZE && byte != '\'')
            buffer_append_byte(&source, (uint8_t)byte);
        if (!rest[0] || !rest[1])
            buffer_append_byte(&source, '\'');
    }
    buffer_append_text(&source, ", unknown_, false)");
    closure_add_source(closure, owner, buffer_span(&source));
    buffer_free(&source);
}

static bool is_called_harmless(const struct catalog *catalog, const char *name)
{
    const struct string_list *list = catalog->settings->harmless_functions;
    for (size_t i = 0; i < list->count; i++) {
        const char *dot = strrchr(list->items[i], '.');
        if (strncasecmp(dot ? dot + 1 : list->items[i], name, SQL_MAX_IDENTIFIER) == 0)
            return true;
    }
    return false;
}

/* What a call by such a name does is otherwise foreseen, as if it were the built-in function's. */
static bool may_hide_built_in(const char *name)
{
    size_t length = strlen(name);
    return sql_word_meaning(name, length, sql_word_hash(name, length))->traits &
           (TRAIT_SET_CONFIG | TRAIT_OF_LOCK);
}

static void add_row(struct closure *closure, uint32_t kind, struct code_owner owner,
                    struct buffer *text)
{
    if (kind == CATALOG_SOURCE && may_hide_built_in(owner.name))
        closure_add_effects(closure, owner, SQL_OPAQUE, "it has a built-in function's name");
    if (kind == CATALOG_SOURCE)
        closure_add_source(closure, owner, buffer_span(text));
    else if (kind == CATALOG_NATIVE)
        closure_add_effects(closure, owner, SQL_OPAQUE, "its source cannot be read");
    else if (kind == CATALOG_OTHER_LANGUAGE)
        closure_add_effects(closure, owner, UNKNOWN_EFFECTS, "its language");
    else if (kind == CATALOG_UNREAD)
        closure_add_effects(closure, owner, UNKNOWN_EFFECTS, "its source could not be read");
    else if (kind == CATALOG_UPDATES_SETTINGS)
        closure_add_update_of_settings(closure, owner);
    else if (kind == CATALOG_VOLATILE)
        closure_add_effects(closure, (struct code_owner){ owner.name, WHEN_CALLED }, SQL_VOLATILE,
                            "");
    else if (kind == CATALOG_LISTED)
        closure_add_effects(closure, owner, SQL_OPAQUE, "suspect_functions");
    else if (kind == CATALOG_CALL)
        add_call(closure, owner, buffer_text(text));
    else
        closure_add_use(closure, owner, buffer_text(text), kind == CATALOG_WRITES);
}

/* What harmless_functions names may still write, and nothing is known of what it calls. */
static uint32_t flags_for_reads(uint32_t kind, bool is_harmless, struct span text)
{
    uint32_t access = kind == CATALOG_SOURCE ? sql_access_of_routine(text) : 0;
    bool needs_primary =
        kind == CATALOG_NEEDS_PRIMARY || is_harmless || access & ACCESS_NEEDS_PRIMARY;
    return (needs_primary ? SQL_NEEDS_PRIMARY : 0) |
           (kind == CATALOG_TRANSACTION_TIME || access & ACCESS_TIME ? SQL_TRANSACTION_TIME : 0);
}

static uint32_t read_number(struct reader *row)
{
    struct reader number = reader_over(read_value(row));
    return read_u32(&number);
}

/* False if memory ran out. */
static bool take_rows(const struct check *check, struct span rows)
{
    bool failed = false;
    for (struct message row; message_peek(rows, &row) == FRAMING_OK;) {
        struct buffer name = { 0 }, text = { 0 };
        struct reader reader = reader_over(row.body);
        read_u16(&reader);
        uint32_t kind = read_number(&reader), route = read_number(&reader) % ROUTES_TO_CODE;
        buffer_append_span(&name, read_value(&reader));
        buffer_append_span(&text, read_value(&reader));
        struct code_owner owner = { buffer_text(&name), route };
        bool is_harmless = is_called_harmless(check->catalog, owner.name);
        if (check->catalog->settings->balances_reads)
            closure_add_effects(check->closure, owner,
                                flags_for_reads(kind, is_harmless, buffer_span(&text)), "");
        if (!is_harmless && kind < CATALOG_NEEDS_PRIMARY)
            add_row(check->closure, kind, owner, &text);
        failed |= name.failed || text.failed;
        buffer_free(&name);
        buffer_free(&text);
        rows = span_after(rows, message_bytes(&row).size);
    }
    return !failed;
}

/* The outcome */

/* Whether a name that statements have used can now do more than was known. */
static bool has_caught_unawares(const struct catalog *catalog, const struct suspects *old)
{
    const struct suspects *new = suspects_of(catalog->suspects);
    for (uint32_t i = 0; i < new->slot_count; i++) {
        const struct suspect *now = &new->slots[i];
        const struct suspect *before = &old->slots[suspects_slot_for(old, now->key)];
        struct effects is = effects_of_use(now->effects, NAME_USES),
                       was = effects_of_use(before->effects, NAME_USES);
        bool has_grown = is.flags & ~was.flags & SQL_EFFECTS || is.may_seed > was.may_seed ||
                         (is.settings && new->setting_count != old->setting_count) ||
                         is.settings != was.settings;
        if (has_grown &&
            (now->key == KEY_OF_EVERY_STATEMENT || catalog_has_seen(catalog, now->key)))
            return true;
    }
    return false;
}

/* Nobody knows what such code has left on them. */
static void evict_backends_used_since(const struct catalog *catalog, int64_t since)
{
    struct shared *shared = catalog->process->shared;
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        struct backend_record *backend = &shared->backends.records[i];
        const struct pool_record *pool = &shared->pools.records[backend->pool];
        if (backend->slot >= SLOT_HELD && backend->uses &&
            (backend->activity != BACKEND_IDLE || backend->since >= since) &&
            pool->cluster == catalog->settings->cluster &&
            strncmp(pool->dbname, catalog->database, NAME_SIZE) == 0)
            process_evict_backend(catalog->process, backend, clock_now_us());
    }
}

/* False if the table could not be made. */
static bool publish_closure(const struct check *check)
{
    struct catalog *catalog = check->catalog;
    struct buffer table = { 0 };
    struct atom *old = NULL;
    closure_write_table(check->closure, &table);
    bool is_made = !table.failed;
    catalog_catch_up(catalog);
    int64_t last_checked_at = catalog->stamp.checked_at;
    atom_assign(&old, catalog->suspects);
    if (is_made)
        catalog_publish(catalog, check->stamp, buffer_span(&table));
    /* After DDL through droverd, nothing has been judged by the old table. */
    if (old && old != catalog->suspects && last_checked_at > catalog->record->changed_at &&
        has_caught_unawares(catalog, suspects_of(old)))
        evict_backends_used_since(catalog, last_checked_at);
    atom_assign(&old, NULL);
    buffer_free(&table);
    return is_made;
}

/* Begins again with a closure that gives those flags to every statement. */
static bool suspect_everything(struct check *check, uint32_t flags)
{
    if (check->closure)
        closure_free(check->closure);
    check->stamp.period = LONGEST_PERIOD_US;
    if ((check->closure = closure_new()))
        closure_add_effects(check->closure, (struct code_owner){ "", WHEN_NAMED }, flags,
                            "the catalog could not be read");
    return check->closure != NULL;
}

static void warn_of_failure(const struct check *check, const char *who, const char *sqlstate,
                            const char *reason)
{
    const char *remedy = strcmp(sqlstate, "42501") == 0
                             ? "grant this user SELECT on that table"
                             : "list functions in harmless_functions, or use session mode";
    log_about(&(struct log_subject){ .user = check->backend->owner->key.user,
                                     .database = check->catalog->database },
              LEVEL_WARNING, "could not read the catalog, so %s keeps its backend: %s; %s", who,
              reason, remedy);
}

static internal_query_handler on_rows;

/* Settles for the names of the routines; or if those have failed too, for nothing. */
static void fall_back(struct check *check, const char *sqlstate, const char *reason)
{
    /* What is too large stays so until it changes, and clients would wait for each attempt. */
    if (strcmp(sqlstate, "54000") != 0)
        check->stamp.fingerprint = 0;
    if (strcmp(sqlstate, "42501") == 0) {
        catalog_set_apart(check->catalog);
        check->identity = check->catalog->identity;
    }
    if (check->source == FROM_PG_PROC && suspect_everything(check, SQL_OPAQUE)) {
        warn_of_failure(check, "a client that reaches stored code", sqlstate, reason);
        check->source = FROM_PG_DEPEND;
        catalog_sql_ask_code(check->backend, check->source,
                             check->catalog->settings->suspect_functions);
        internal_query_send_job(check->backend, on_rows, check);
        return;
    }
    struct buffer unused = { 0 };
    warn_of_failure(check, "every client", sqlstate, reason);
    if (suspect_everything(check, SQL_OPAQUE | UNKNOWN_EFFECTS))
        closure_spread(check->closure, &unused);
    if (!check->closure || !publish_closure(check))
        backend_out_of_memory(check->backend);
    buffer_free(&unused);
    end_check(check);
}

/* The steps */

/* Ends the check unless the query has succeeded. Some failures say nothing about the catalog. */
static bool goes_on(struct check *check, struct span error)
{
    const char *sqlstate = error_field(error, 'C');
    if (check->identity != check->catalog->identity || strcmp(sqlstate, "57014") == 0 ||
        strcmp(sqlstate, "25P02") == 0 || strncmp(sqlstate, "40", 2) == 0 ||
        strcmp(sqlstate, SQLSTATE_BACKEND_LOST) == 0)
        end_check(check);
    else if (error.size)
        fall_back(check, sqlstate, error_field(error, 'M'));
    else
        return true;
    return false;
}

static void on_rows(void *context, struct span rows, struct span error)
{
    struct check *check = context;
    struct buffer names = { 0 };
    if (!goes_on(check, error))
        return;
    bool is_whole = take_rows(check, rows);
    closure_spread(check->closure, &names);
    is_whole &= !names.failed;
    if (is_whole && buffer_size(&names)) {
        catalog_sql_ask_users(check->backend, check->source, buffer_span(&names));
        internal_query_send_job(check->backend, on_rows, check);
    } else if (is_whole && publish_closure(check)) {
        end_check(check);
    } else {
        fall_back(check, "54000", "it has too many suspect names, or memory ran out");
    }
    buffer_free(&names);
}

static void on_fingerprint(void *context, struct span rows, struct span error)
{
    struct check *check = context;
    struct catalog *catalog = check->catalog;
    int64_t now = clock_now_us();
    if (!goes_on(check, error))
        return;
    int64_t cost = now - MAX(check->sent_at, check->backend->ready_at);
    check->stamp.fingerprint = hash_bytes(rows) | 1;
    /* One slow check may be a hiccup of the machine. */
    check->stamp.period = MAX(
        MIN(MIN(cost * PERIOD_IN_CHECKS, 2 * catalog->stamp.period), LONGEST_PERIOD_US), US_PER_S);
    catalog_catch_up(catalog);
    if (check->stamp.fingerprint == catalog->stamp.fingerprint) {
        catalog_publish(catalog, check->stamp, span_of(NULL, 0));
        end_check(check);
        return;
    }
    check->claimed_at = catalog_claim_read(catalog, now) ? now : 0;
    if (!check->claimed_at && !check->done) {
        end_check(check);
    } else if ((check->closure = closure_new())) {
        catalog_sql_ask_code(check->backend, check->source, catalog->settings->suspect_functions);
        if (catalog->settings->balances_reads)
            catalog_reads_ask_names(check->backend, catalog->settings);
        internal_query_send_job(check->backend, on_rows, check);
    } else {
        fall_back(check, "53200", "out of memory");
    }
}

static void start(struct catalog *catalog, struct backend *backend, int64_t as_of,
                  void (*done)(void *context), void *context)
{
    struct check *check = malloc(sizeof *check);
    if (!check) {
        backend_out_of_memory(backend);
        if (done)
            done(context);
        return;
    }
    *check = (struct check){ .catalog = catalog,
                             .backend = backend,
                             .identity = catalog->identity,
                             .stamp.checked_at = as_of,
                             .sent_at = clock_now_us(),
                             .done = done,
                             .context = context };
    catalog_sql_ask_fingerprint(backend);
    if (catalog->settings->balances_reads)
        catalog_reads_ask_fingerprint(backend);
    internal_query_send_job(backend, on_fingerprint, check);
}

void catalog_check_start(struct catalog *catalog, struct backend *backend,
                         void (*done)(void *context), void *context)
{
    start(catalog, backend, clock_now_us(), done, context);
}

void catalog_check_on_standby(struct catalog *catalog, struct backend *backend, int64_t as_of)
{
    start(catalog, backend, as_of, NULL, NULL);
}
