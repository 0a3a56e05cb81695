#include "backend/inspection.h"

#include "base/hash.h"
#include "sql/sql_access.h"

#include <stdio.h>
#include <stdlib.h>

/* The role's own defaults must neither stop these queries, nor make them wait, nor redirect them.
 */
#define PREAMBLE                                                                                  \
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0; SET LOCAL " \
    "search_path = pg_catalog; "

/*
 * An error ends only the Query that it is in. Each row begins with a letter for its kind.
 * The catalog's defaults may have changed since the login, so their values in force go along.
 */
static const char *const queries[] = {
    PREAMBLE
    "SELECT 'r', pg_is_in_recovery(); "
    "SELECT 'd' WHERE current_setting('default_transaction_deferrable')::bool; "
    "SELECT 'x' WHERE current_setting('default_transaction_isolation') !~ '^read'; "
    "SELECT 'u' WHERE current_user <> session_user; "
    "SELECT 'o', extract(epoch FROM current_setting('idle_session_timeout', true)::interval) * "
    "1e6; "
    "SELECT 'i', extract(epoch FROM pg_postmaster_start_time())::numeric; "
    "SELECT 'l', hashtextextended(concat_ws(' ', r.oid, r.rolsuper, d.oid,"
    " (SELECT sum(hashtextextended(concat(setrole, setdatabase, setconfig), 0))"
    " FROM pg_db_role_setting WHERE setrole IN (0, r.oid) AND setdatabase IN (0, d.oid))), 0),"
    " (SELECT sum(hashtextextended(concat(setrole, setdatabase, entry,"
    " current_setting(split_part(entry, '=', 1), true)), 0))"
    " FROM pg_db_role_setting, unnest(setconfig) entry"
    " WHERE setrole IN (0, r.oid) AND setdatabase IN (0, d.oid)),"
    " (SELECT sum(hashtextextended(concat(name, reset_val), 0)) FROM pg_settings"
    " WHERE context IN ('user', 'superuser', 'backend', 'superuser-backend'))"
    " FROM pg_roles r, pg_database d WHERE rolname = session_user AND datname = "
    "current_database(); "
    "SELECT 'y' FROM pg_db_role_setting, unnest(setconfig) entry WHERE entry ~* '^datestyle='"
    " AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user)) AND setdatabase"
    " IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())); "
    /* The column came with PostgreSQL 17. It stays set for the first login after a DROP. */
    "SELECT 't' FROM pg_database d WHERE datname = current_database()"
    " AND to_jsonb(d) ->> 'dathasloginevt' = 'true'",
    /* For a role that may not read all of the above. */
    PREAMBLE
    "SELECT 't' FROM pg_event_trigger WHERE evtevent = 'login' AND evtenabled <> 'D' LIMIT 1",
    PREAMBLE "SELECT 'w', pg_wal_lsn_diff(CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE "
             "pg_current_wal_lsn() END, '0/0'),"
             " CASE WHEN NOT standby THEN pg_walfile_name(pg_current_wal_lsn()) END FROM "
             "pg_is_in_recovery() standby; "
             "SELECT 's', system_identifier FROM pg_control_system()",
};

enum { COLUMN_SIZE = 32 };

static char *read_column(struct reader *row, char text[COLUMN_SIZE])
{
    struct span value = read_value(row);
    (void)snprintf(text, COLUMN_SIZE, "%.*s", (int)value.size,
                   value.data ? (const char *)value.data : "");
    return text;
}

static void take_row(struct inspection *inspection, struct reader row)
{
    char text[COLUMN_SIZE];
    read_u16(&row);
    switch (*read_column(&row, text)) {
    case 'r':
        inspection->server.role =
            *read_column(&row, text) == 't' ? NODE_ROLE_STANDBY : NODE_ROLE_PRIMARY;
        break;
    case 'i':
        inspection->server.instance = hash_bytes(row.rest);
        break;
    case 'l':
        inspection->login_hash = hash_bytes(row.rest) | 1;
        inspection->role_hash = hash_bytes(read_value(&row));
        break;
    case 'h':
        inspection->defaults_hash = hash_bytes(row.rest) | 1;
        break;
    case 'd':
        inspection->is_deferrable = true;
        break;
    case 'x':
        inspection->has_strict_isolation = true;
        break;
    case 'y':
        inspection->overrides_date_style = true;
        break;
    case 'u':
        inspection->has_role = true;
        break;
    case 'o':
        inspection->idle_session_timeout = strtoll(read_column(&row, text), NULL, 10);
        break;
    case 't':
        inspection->has_login_trigger = true;
        break;
    case 'w':
        if (*read_column(&row, text))
            inspection->position = strtoll(text, NULL, 10);
        /* A WAL file's name begins with the timeline. pg_control has it only after a checkpoint. */
        read_column(&row, text)[8] = '\0';
        inspection->server.timeline = (uint32_t)strtoul(text, NULL, 16);
        break;
    case 's':
        inspection->server.system_id = (uint64_t)strtoll(read_column(&row, text), NULL, 10);
        break;
    default:
        break;
    }
}

void inspection_begin(struct inspection *inspection, struct buffer *out)
{
    *inspection = (struct inspection){ .position = -1, .queries_left = ARRAY_LENGTH(queries) };
    for (size_t i = 0; i < ARRAY_LENGTH(queries); i++)
        write_query(out, queries[i]);
}

/* pg_settings has neither the role nor custom settings. */
void inspection_add_defaults(struct inspection *inspection, struct buffer *out)
{
    inspection->queries_left++;
    write_query(out, PREAMBLE
                "SELECT 'h', r.oid, r.rolsuper, d.oid, current_user,"
                " (SELECT sum(hashtextextended(concat(entry,"
                " current_setting(split_part(entry, '=', 1), true)), 0))"
                " FROM pg_db_role_setting, unnest(setconfig) entry WHERE setrole IN (0, r.oid)"
                " AND setdatabase IN (0, d.oid) AND entry ~ '^[^=]*[.]'),"
                " (SELECT sum(hashtextextended(concat(name, reset_val), 0)) FROM pg_settings"
                " WHERE lower(name) = ANY (string_to_array('" SQL_RESULT_SETTINGS "', ' ')))"
                " FROM pg_roles r, pg_database d WHERE rolname = session_user"
                " AND datname = current_database()"
                " AND current_setting('default_transaction_isolation') <> 'serializable'");
}

void inspection_discard_state(struct inspection *inspection, struct buffer *out)
{
    inspection->error[0] = '\0';
    inspection->queries_left = 2;
    write_query(out, "SET statement_timeout = 0");
    write_query(out, "DISCARD ALL");
}

bool inspection_take_reply(struct inspection *inspection, const struct message *reply)
{
    if (reply->type == 'D')
        take_row(inspection, reader_over(reply->body));
    if (reply->type == 'E' && !inspection->error[0])
        (void)snprintf(inspection->error, sizeof inspection->error, "%s",
                       error_field(reply->body, 'M'));
    return reply->type == 'Z' && --inspection->queries_left == 0;
}
