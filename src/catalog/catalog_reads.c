#include "catalog/catalog_reads.h"

#include "backend/internal_query.h"
#include "catalog/catalog_sql.h"
#include "catalog/sql_pieces.h"
#include "wire/pairs.h"

#include <stdlib.h>

/* The WAL has nothing of the first, and of a sequence only every 32nd number. */
#define IS_NOT_REPLICATED                                                                        \
    "(relpersistence = 'u' OR (relkind IN ('S', 'f') AND relpersistence = 'p')) AND relkind <> " \
    "'i'"

/*
 * What is volatile may write or lock, what a parallel worker may not run depends on its process,
 * and the server's own functions tell of the server. The exceptions are known to do none of that;
 * the scanner judges the calls of the last two by their arguments.
 */
#define IS_BUILT_IN_OF_NODE                                                                    \
    "(p.oid < 16384 AND provolatile <> 'i' AND (provolatile = 'v' OR proparallel <> 's'"       \
    " OR proname ~ '^(pg_|txid_|mxid_|inet_server_|version$)')"                                \
    " AND proname !~ '^(random|random_normal"                                                  \
    "|gen_random_uuid|uuidv[47]|array_shuffle|array_sample|bernoulli|system|clock_timestamp"   \
    "|timeofday|age|pg_sleep|pg_sleep_for|pg_sleep_until|pg_typeof|pg_has_role|pg_column_size" \
    "|current_setting|set_config)$')"

/*
 * Nobody can read these. A stable function in C is taken at its word, as the planner takes it,
 * unless it is known to run a query that it is given as text.
 */
#define IS_UNREADABLE                                                                   \
    "(p.oid >= 16384 AND CASE lanname WHEN 'c' THEN provolatile = 'v'"                  \
    " AND probin !~ '(^|/)(pgcrypto|uuid-ossp)$' OR probin ~ '(^|/)(tablefunc|pgxml)$'" \
    " AND provolatile = 's' WHEN 'internal' THEN provolatile <> 'i' ELSE"               \
    " lanname NOT IN ('sql', 'plpgsql') END)"

void catalog_reads_ask_fingerprint(struct backend *backend)
{
    internal_query_add(backend, "SELECT count(*), sum(hashtextextended(relname::text, 0))"
                                " FROM pg_class WHERE" IS_USERS " AND " IS_NOT_REPLICATED);
}

/* With or without its schema, as an extended regular expression. */
static void write_is_listed(struct buffer *sql, const struct string_list *patterns)
{
    buffer_append_text(sql, "EXISTS (SELECT FROM unnest(ARRAY[NULL");
    for (size_t i = 0; i < patterns->count; i++) {
        buffer_append_text(sql, ", ");
        write_sql_literal(sql, patterns->items[i]);
    }
    buffer_append_text(sql, "]::text[]) pattern, concat('(?e)^(', pattern, ')$') whole"
                            " WHERE pattern IS NOT NULL AND (proname ~* whole"
                            " OR concat(nspname, '.', proname) ~* whole))");
}

static void ask_for_functions(struct backend *backend, const struct pool_settings *settings)
{
    struct buffer sql = { 0 };
    buffer_printf(
        &sql,
        "SELECT DISTINCT %d, CASE WHEN proname ~ '^pg_' THEN 0 WHEN p.oid < 16384 THEN 2 ELSE ",
        CATALOG_NEEDS_PRIMARY);
    buffer_append_text(&sql, ROUTE_OF_ROUTINE
                       " END, " BYTES("proname") ", ''::bytea FROM pg_proc p"
                                                 " JOIN pg_language l ON l.oid = prolang"
                                                 " JOIN pg_namespace n ON n.oid = pronamespace"
                                                 " WHERE " IS_BUILT_IN_OF_NODE
                                                 " OR " IS_UNREADABLE);
    if (settings->write_functions->count) {
        buffer_append_text(&sql, " OR ");
        write_is_listed(&sql, settings->write_functions);
    }
    /* The scanner cannot tell a cast from a call of the function that has the type's name. */
    if (settings->read_only_functions->count) {
        buffer_append_text(&sql,
                           " OR (p.oid >= 16384 OR proname NOT IN (SELECT typname FROM pg_type"
                           " WHERE oid < 16384)) AND NOT ");
        write_is_listed(&sql, settings->read_only_functions);
    }
    internal_query_add_buffer(backend, &sql);
}

static void ask_for_relations(struct backend *backend)
{
    struct buffer sql = { 0 };
    buffer_printf(&sql,
                  "SELECT DISTINCT %d, 0, " BYTES(
                      "relname") ", ''::bytea FROM pg_class"
                                 " WHERE " IS_NOT_REPLICATED " OR (relkind IN ('r', 'v')"
                                 " AND relnamespace = 'pg_catalog'::regnamespace)",
                  CATALOG_NEEDS_PRIMARY);
    internal_query_add_buffer(backend, &sql);
}

/*
 * pg_depend leaves out what is built in, so the stored trees are searched: for such functions, for
 * locks, writes, catalogs and cmin or cmax, and for a setting whose name is not a literal with a
 * dot, which is byte 46.
 */
static void ask_for_expressions(struct backend *backend)
{
    const char *version = pairs_find(atom_span(backend->parameters), "server_version");
    struct buffer sql = { 0 };
    buffer_printf(
        &sql,
        "WITH trees(class, id, tree) AS ("
        "SELECT r.tableoid, r.oid, ev_action::text FROM pg_rewrite r JOIN pg_class c"
        " ON c.oid = ev_class WHERE r.oid >= 16384 AND ev_type = '1' AND relkind = 'v'"
        " UNION ALL SELECT tableoid, oid, polqual::text FROM pg_policy WHERE polcmd IN ('r', '*')"
        " UNION ALL SELECT tableoid, oid, conbin::text FROM pg_constraint WHERE contypid >= 16384"
        " UNION ALL SELECT tableoid, oid, concat(proargdefaults%s) FROM pg_proc WHERE" IS_USERS
        "), marks(class, id, of_time) AS ("
        "SELECT class, id, proname IN ('now', 'transaction_timestamp')"
        " FROM trees, regexp_matches(tree, ':funcid ([0-9]+) ', 'g') call, pg_proc p"
        " WHERE p.oid = call[1]::oid AND (" IS_BUILT_IN_OF_NODE
        " OR proname IN ('now', 'transaction_timestamp', 'set_config'))"
        " UNION SELECT class, id, false FROM trees, regexp_matches(tree,"
        " ':funcid (?:2077|3294) [^{]*(?:[{]CONST [^[]*[[] ([-0-9 ]+))?', 'g') name"
        " WHERE tree ~ ':funcid (2077|3294) ' AND (name[1] ~ ' 46 ') IS NOT TRUE"
        " UNION SELECT class, id, false FROM trees WHERE tree ~ ':hasForUpdate true"
        "|:commandType [2-9]|:relid [1-9][0-9]{3} |:varattno -[35] '"
        " UNION SELECT class, id, true FROM trees WHERE tree ~ 'SQLVALUEFUNCTION :op [0-8] ')"
        " SELECT DISTINCT CASE WHEN of_time THEN %d ELSE %d END, route, " BYTES(
            "name") ", ''::bytea"
                    " FROM (SELECT *, false AS of_relation FROM marks) marks,",
        version && strtol(version, NULL, 10) < 14 ? "" : ", prosqlbody", CATALOG_TRANSACTION_TIME,
        CATALOG_NEEDS_PRIMARY);
    buffer_append_text(&sql, OWNERS);
    internal_query_add_buffer(backend, &sql);
}

void catalog_reads_ask_names(struct backend *backend, const struct pool_settings *settings)
{
    ask_for_functions(backend, settings);
    ask_for_relations(backend);
    ask_for_expressions(backend);
}
