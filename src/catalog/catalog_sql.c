#include "catalog/catalog_sql.h"

#include "backend/internal_query.h"
#include "catalog/sql_pieces.h"
#include "sql/sql_words.h"
#include "wire/pairs.h"

/* The client's settings and role must not stop these queries, make them wait or redirect them. */
static void begin_query(struct backend *backend)
{
    internal_query_add(backend, INTERNAL_ISOLATION);
    internal_query_add(backend,
                       "SELECT WHERE pg_catalog.concat("
                       "pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),"
                       " pg_catalog.set_config('role', 'none', true),"
                       " pg_catalog.set_config('statement_timeout', '0', true),"
                       " pg_catalog.set_config('max_parallel_workers_per_gather', '0', true),"
                       " pg_catalog.set_config('jit', 'off', true)) IS NULL");
}

/*
 * Opens a WITH list. Without pg_proc, its first item takes that table's name: pg_depend lists the
 * users' routines, the built-in ones have low numbers, and anybody may ask what a number is called.
 * Each counts as taking a record, so that `t.f` reaches it.
 */
static void begin_with(struct buffer *sql, enum catalog_source source)
{
    buffer_append_text(sql, "WITH ");
    if (source == FROM_PG_DEPEND)
        buffer_append_text(
            sql, "pg_proc(tableoid, oid, proname, proargtypes, proargdefaults, prosqlbody) AS ("
                 "SELECT 'pg_proc'::regclass::oid, id, parts[cardinality(parts)]::name,"
                 " '2249'::oidvector, '', '' FROM (SELECT objid FROM pg_depend"
                 " WHERE classid = 'pg_proc'::regclass AND objid >= 16384"
                 " UNION SELECT generate_series(1, 9999)::oid) ids(id),"
                 " parse_ident(nullif(id::regproc::text, id::text)) parts"
                 " WHERE parts IS NOT NULL), ");
}

void catalog_sql_ask_fingerprint(struct backend *backend)
{
    /* A relation's row type is renamed with it. pg_class would change at every TRUNCATE. */
    static const char *const parts[] = {
        "pg_proc WHERE" IS_USERS,
        "pg_rewrite WHERE" IS_USERS,
        "pg_policy",
        "pg_trigger WHERE NOT tgisinternal",
        "pg_attrdef",
        "pg_constraint WHERE" IS_USERS " AND contype IN ('c', 'f')",
        "pg_inherits",
        "pg_type WHERE" IS_USERS " AND typarray <> 0 AND typnamespace <> pg_my_temp_schema()"
        " AND NOT pg_is_other_temp_schema(typnamespace)",
        "pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid >= 16384",
        "pg_depend WHERE refclassid = 'pg_type'::regclass AND refobjid >= 16384 AND objsubid > 0",
        "pg_database WHERE datname = current_database()",
    };
    struct buffer sql = { 0 };
    begin_query(backend);
    buffer_append_text(&sql, "SELECT count(*), sum(hashtextextended(xmin::text, 0)) FROM (");
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++)
        buffer_printf(&sql, "%sSELECT xmin FROM %s", i ? " UNION ALL " : "", parts[i]);
    buffer_append_text(&sql, ") rows");
    internal_query_add_buffer(backend, &sql);
}

static void ask_for_routines(struct backend *backend)
{
    /* These libraries come with PostgreSQL or PostGIS, and keep nothing in a session. */
    static const char harmless[] = "(^|/)(pgcrypto|uuid-ossp|pg_stat_statements|moddatetime|"
                                   "insert_username|lo|postgis[-_a-z0-9.]*)$";
    struct buffer sql = { 0 };
    buffer_printf(&sql,
                  // clang-format off
        "SELECT DISTINCT kind, " ROUTE_OF_ROUTINE ", " BYTES("proname") ", "
        BYTES("CASE kind WHEN %d THEN source ELSE '' END")
        /* A routine's SET clauses are undone when it returns, except for the seed. */
        " FROM (SELECT p.*, CASE WHEN proconfig::text ~ '[{,\"]seed='"
        " THEN prosrc || E'\\n;SELECT setseed(0)' ELSE prosrc END AS source, CASE"
        " WHEN p.oid < 16384 THEN CASE provolatile WHEN 'v' THEN %d END"
        " WHEN lanname IN ('sql', 'plpgsql') THEN %d"
        " WHEN provolatile = 'i' OR probin ~ '%s' THEN NULL"
        " WHEN lanname IN ('c', 'internal') THEN CASE provolatile WHEN 'v' THEN %d END"
        " WHEN provolatile = 'v' THEN %d ELSE %d END AS kind"
        " FROM pg_proc p JOIN pg_language l ON l.oid = prolang) p WHERE kind IS NOT NULL",
                  // clang-format on
                  CATALOG_SOURCE, CATALOG_VOLATILE, CATALOG_SOURCE, harmless, CATALOG_NATIVE,
                  CATALOG_OTHER_LANGUAGE, CATALOG_NATIVE);
    internal_query_add_buffer(backend, &sql);
}

static void ask_for_routine_names(struct backend *backend)
{
    struct buffer sql = { 0 };
    begin_with(&sql, FROM_PG_DEPEND);
    buffer_printf(&sql,
                  "names AS (SELECT DISTINCT proname FROM pg_proc WHERE" IS_USERS ")"
                  " SELECT %d, 0, " BYTES("proname") ", ''::bytea FROM names",
                  CATALOG_UNREAD);
    internal_query_add_buffer(backend, &sql);
}

/* pg_depend leaves out what is built in. */
static void ask_for_calls(struct backend *backend, enum catalog_source source)
{
    /* A function of the language "internal" is another name for one that is built in. */
    static const char aliases[] = " UNION ALL SELECT p.tableoid, p.oid, b.oid"
                                  " FROM pg_proc p JOIN pg_proc b USING (prosrc, prolang)"
                                  " WHERE prolang = 12 AND p.oid >= 16384 AND b.oid < 16384";
    const char *version = pairs_find(atom_span(backend->parameters), "server_version");
    struct buffer sql = { 0 };
    begin_with(&sql, source);
    buffer_append_text(&sql, "pattern(call) AS (SELECT ':funcid (' ||"
                             " string_agg(oid::text, '|') || ') ' FROM pg_proc"
                             " WHERE oid < 16384 AND proname = ANY ('{-");
    size_t position = 0;
    for (struct span name; (name = sql_next_function_with_effects(&position)).size;)
        buffer_printf(&sql, ",%.*s", (int)name.size, (const char *)name.data);
    buffer_printf(&sql,
                  // clang-format off
        "}')) SELECT DISTINCT %d, route, " BYTES("name") ", "
        BYTES("concat((SELECT proname FROM pg_proc WHERE oid = found[1]::oid), ' ', found[2])")
        " FROM (SELECT class, id, false AS of_relation, regexp_matches(tree, (TABLE pattern) ||"
        " E'[^{]*(?:\\\\{CONST [^[]*\\\\[ ([-0-9 ]+)\\\\])?', 'g') AS found FROM ("
        "SELECT tableoid, oid, ev_action::text FROM pg_rewrite WHERE" IS_USERS
        " UNION ALL SELECT tableoid, oid, concat(polqual, polwithcheck) FROM pg_policy"
        " UNION ALL SELECT tableoid, oid, adbin::text FROM pg_attrdef"
        " UNION ALL SELECT tableoid, oid, conbin::text FROM pg_constraint"
        " UNION ALL SELECT tableoid, oid, tgqual::text FROM pg_trigger"
        " UNION ALL SELECT tableoid, oid, typdefaultbin::text FROM pg_type"
        " UNION ALL SELECT tableoid, oid, concat(proargdefaults%s) FROM pg_proc WHERE" IS_USERS
        " UNION ALL SELECT class, id, ':funcid ' || used || ' ' FROM ("
        "  SELECT 'pg_proc'::regclass::oid, aggfnoid::oid, unnest(ARRAY[aggtransfn, aggfinalfn,"
        "   aggmtransfn, aggminvtransfn, aggmfinalfn])::oid FROM pg_aggregate"
        "  UNION ALL SELECT tableoid, oid, oprcode::oid FROM pg_operator"
        "  UNION ALL SELECT tableoid, oid, castfunc FROM pg_cast%s"
        " ) uses(class, id, used) WHERE id >= 16384"
        ") trees(class, id, tree) WHERE tree ~ (TABLE pattern)) calls,",
                  // clang-format on
                  CATALOG_CALL, version && strtol(version, NULL, 10) < 14 ? "" : ", prosqlbody",
                  source == FROM_PG_PROC ? aliases : "");
    buffer_append_text(&sql, OWNERS);
    internal_query_add_buffer(backend, &sql);
}

/* An UPDATE of pg_settings is a SET. Source names it, but a view or a parsed body does not. */
static void ask_for_updates_of_settings(struct backend *backend, enum catalog_source source)
{
    struct buffer sql = { 0 };
    begin_with(&sql, source);
    buffer_printf(
        &sql,
        // clang-format off
        "depend(class, id, of_relation) AS (SELECT DISTINCT classid, objid, true FROM pg_depend"
        " WHERE refclassid = 'pg_class'::regclass AND refobjid = 'pg_settings'::regclass"
        " AND objid >= 16384 AND (classid = 'pg_rewrite'::regclass OR EXISTS (SELECT FROM pg_proc p"
        " WHERE p.oid = objid AND to_jsonb(p) ->> 'prosqlbody' ~ ':commandType 2 ')))"
        " SELECT DISTINCT %d, route, " BYTES("name") ", ''::bytea FROM depend,",
        // clang-format on
        CATALOG_UPDATES_SETTINGS);
    buffer_append_text(&sql, OWNERS " WHERE writes");
    internal_query_add_buffer(backend, &sql);
}

/* The entries are compared without regard to case, and so must be looked up. */
static void ask_for_listed(struct backend *backend, const struct string_list *listed)
{
    struct buffer sql = { 0 };
    buffer_printf(&sql,
                  "SELECT DISTINCT %d, 0, " BYTES(
                      "name") ", ''::bytea FROM (SELECT proname FROM"
                              " pg_proc UNION ALL SELECT relname FROM pg_class) names(name)"
                              " WHERE lower(name) IN (''",
                  CATALOG_LISTED);
    for (size_t i = 0; i < listed->count; i++) {
        const char *dot = strrchr(listed->items[i], '.');
        buffer_append_text(&sql, ", lower(");
        write_sql_literal(&sql, dot ? dot + 1 : listed->items[i]);
        buffer_append_text(&sql, "::name)");
    }
    buffer_append_text(&sql, ")");
    internal_query_add_buffer(backend, &sql);
}

void catalog_sql_ask_code(struct backend *backend, enum catalog_source source,
                          const struct string_list *listed)
{
    begin_query(backend);
    if (source == FROM_PG_PROC)
        ask_for_routines(backend);
    else
        ask_for_routine_names(backend);
    ask_for_calls(backend, source);
    ask_for_updates_of_settings(backend, source);
    if (listed->count && source == FROM_PG_PROC)
        ask_for_listed(backend, listed);
}

void catalog_sql_ask_users(struct backend *backend, enum catalog_source source, struct span names)
{
    struct buffer sql = { 0 };
    begin_query(backend);
    begin_with(&sql, source);
    buffer_append_text(&sql, "asked(used) AS (SELECT unnest(ARRAY[''");
    for (struct reader reader = reader_over(names); reader.rest.size;) {
        buffer_append_text(&sql, ", ");
        write_sql_literal(&sql, read_text(&reader));
    }
    buffer_append_text(
        &sql,
        "]::name[])), objects(catalog, object, used) AS ("
        "SELECT p.tableoid, oid, used FROM asked JOIN pg_proc p ON proname = used"
        " UNION ALL SELECT c.tableoid, oid, used FROM asked JOIN pg_class c ON relname = used"
        " UNION ALL SELECT t.tableoid, oid, used FROM asked JOIN pg_type t ON typname = used"
        " UNION ALL SELECT o.tableoid, oid, used FROM asked JOIN pg_operator o ON oprname = used),"
        " uses(name, route, writes, used) AS (SELECT name, route, writes, used FROM ("
        "SELECT classid, objid, refclassid = 'pg_class'::regclass, used FROM objects"
        " JOIN pg_depend ON refclassid = catalog AND refobjid = object"
        ") depend(class, id, of_relation, used),");
    buffer_append_text(&sql, OWNERS);
    /* A parent reaches its children. A key's action, or TRUNCATE ... CASCADE, goes the other way.
     */
    buffer_printf(&sql,
                  " UNION SELECT relname, route, route = 1, used FROM objects"
                  " JOIN pg_inherits ON inhrelid = object JOIN pg_class c ON c.oid = inhparent,"
                  " (VALUES (0), (1)) r(route) WHERE catalog = 'pg_class'::regclass"
                  " UNION SELECT CASE WHEN confupdtype IN ('a', 'r') AND confdeltype IN ('a', 'r')"
                  " THEN 'cascade' ELSE relname END, 1, true, used FROM objects"
                  " JOIN pg_constraint ON conrelid = object JOIN pg_class c ON c.oid = confrelid"
                  " WHERE catalog = 'pg_class'::regclass)"
                  " SELECT CASE WHEN writes THEN %d ELSE %d END, route, " BYTES("name") ", " BYTES(
                      "used") " FROM uses",
                  CATALOG_WRITES, CATALOG_READS);
    internal_query_add_buffer(backend, &sql);
}
