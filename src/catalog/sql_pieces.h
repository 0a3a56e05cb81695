/* sql_pieces.h - what the queries that read a catalog have in common. Private. */
#pragma once

#include "catalog/suspects.h"

_Static_assert(WHEN_NAMED == 0 && WHEN_WRITTEN == 1 && WHEN_CALLED == 2, "as in the SQL below");

#define IS_USERS " oid >= 16384"
#define BYTES(text) "convert_to(" text ", getdatabaseencoding())"

/* `t.f` calls f(t), if f takes a row. */
#define ROUTE_OF_ROUTINE                                                               \
    "CASE WHEN (SELECT typtype IN ('c', 'p') FROM pg_type WHERE oid = proargtypes[0])" \
    " THEN 0 ELSE 2 END"

/*
 * For a `class` and an `id`, as pg_depend has them: the names and routes through which that object
 * runs, and whether it passes a write on. `of_relation` says that a relation is what it uses.
 */
#define OWNERS                                                                                     \
    " LATERAL (SELECT relname, route, writes FROM pg_class c, ("                                   \
    "  SELECT ev_class, route, route = 1 FROM pg_rewrite, (VALUES (0), (1)) r(route)"              \
    "   WHERE class = 'pg_rewrite'::regclass AND oid = id AND (route = 1 OR ev_type = '1')"        \
    "  UNION ALL SELECT polrelid, 0, false FROM pg_policy"                                         \
    "   WHERE class = 'pg_policy'::regclass AND oid = id"                                          \
    "  UNION ALL SELECT tgrelid, 1, false FROM pg_trigger"                                         \
    "   WHERE class = 'pg_trigger'::regclass AND oid = id AND NOT of_relation"                     \
    "  UNION ALL SELECT adrelid, 1, false FROM pg_attrdef"                                         \
    "   WHERE class = 'pg_attrdef'::regclass AND oid = id AND NOT of_relation"                     \
    "  UNION ALL SELECT conrelid, 1, false FROM pg_constraint"                                     \
    "   WHERE class = 'pg_constraint'::regclass AND oid = id AND NOT of_relation"                  \
    "  UNION ALL SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = id), id), 0,"   \
    "   false WHERE class = 'pg_class'::regclass AND NOT of_relation"                              \
    " ) r(relation, route, writes) WHERE c.oid = relation"                                         \
    " UNION ALL SELECT typname, 0, false FROM pg_type t, ("                                        \
    "  SELECT id WHERE class = 'pg_type'::regclass AND NOT of_relation"                            \
    "  UNION ALL SELECT contypid FROM pg_constraint"                                               \
    "   WHERE class = 'pg_constraint'::regclass AND oid = id AND NOT of_relation"                  \
    "  UNION ALL SELECT unnest(ARRAY[castsource, casttarget]) FROM pg_cast"                        \
    "   WHERE class = 'pg_cast'::regclass AND oid = id"                                            \
    " ) r(type) WHERE t.oid = type AND type >= 16384"                                              \
    " UNION ALL SELECT '', 0, false FROM pg_cast WHERE class = 'pg_cast'::regclass AND oid = id"   \
    "  AND castsource < 16384 AND casttarget < 16384"                                              \
    " UNION ALL SELECT proname, " ROUTE_OF_ROUTINE ", of_relation FROM pg_proc"                    \
    "  WHERE class = 'pg_proc'::regclass AND oid = id"                                             \
    " UNION ALL SELECT unnest(ARRAY[oprname] || CASE WHEN oprname ~ '^([<>=]+|!?~~?[*]?)$' THEN"   \
    "  '{!,in,between,case,nullif,distinct,using,natural,like,ilike,similar}'::name[] END),"       \
    "  0, false FROM pg_operator"                                                                  \
    "  WHERE class = 'pg_operator'::regclass AND oid = id"                                         \
    " UNION ALL SELECT verb, 0, false FROM pg_event_trigger,"                                      \
    "  unnest('{create,alter,drop,grant,revoke,comment,refresh,security,import,reindex}'::name[])" \
    "  verb WHERE class = 'pg_event_trigger'::regclass AND oid = id AND evtevent <> 'login'"       \
    ") owner(name, route, writes)"
