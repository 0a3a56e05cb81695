#include "backend/connect_query.h"

#include "wire/pairs.h"

#include <stdio.h>

enum step { STEP_READ_BEFORE, STEP_RUN, STEP_COMMIT, STEP_READ_AFTER, STEP_RESET };

#define IS " OPERATOR(pg_catalog.=) "

/*
 * Custom settings are in no catalog, so whatever looks like the name of one is tried: in the query,
 * which is $1, and in the routines that it might call.
 */
static const char read_settings[] =
    "SELECT name, pg_catalog.current_setting(name, true) FROM ("
    "SELECT name FROM pg_catalog.pg_settings WHERE source" IS "'session' AND NOT name" IS
    "ANY ('{transaction_isolation,transaction_read_only,transaction_deferrable}')"
    " UNION VALUES ('role'), ('session_authorization')"
    " UNION SELECT pg_catalog.lower(found[1]) FROM ("
    "SELECT $1::pg_catalog.text UNION ALL SELECT prosrc FROM pg_catalog.pg_proc"
    " WHERE oid OPERATOR(pg_catalog.>=) 16384 AND prosrc OPERATOR(pg_catalog.~*) 'set'"
    ") code (text), pg_catalog.regexp_matches(text,"
    " '(?:set_config[[:space:](]+''+|set[[:space:]]+(?:session[[:space:]]+)?\"?)"
    "([[:alnum:]_$]+[.][[:alnum:]_$.]+)', 'gi') found"
    ") names WHERE pg_catalog.current_setting(name, true) IS NOT NULL";

/* The entry is a byte for needs_own_backend, and then the defaults. */
static void remember(struct connect_query *query)
{
    struct buffer value = { 0 };
    query->needs_own_backend |=
        query->defaults.failed || buffer_size(&query->defaults) >= CACHE_VALUE_SIZE;
    if (query->needs_own_backend)
        buffer_free(&query->defaults);
    buffer_append_byte(&value, query->needs_own_backend);
    buffer_append_span(&value, buffer_span(&query->defaults));
    if (!value.failed)
        cache_put(query->cache, &query->key, buffer_span(&value));
    buffer_free(&value);
    query->is_learned = true;
}

void connect_query_prepare(struct connect_query *query, struct shared *shared, const char *text,
                           uint64_t target, const char *user)
{
    struct cache_entry entry;
    connect_query_free(query);
    if (!*text)
        return;
    query->text = text;
    query->cache = &shared->logins;
    query->key = CACHE_KEY(span_of_text("connect_query"), span_of(&target, sizeof target),
                           span_of_text(user));
    query->is_learned = cache_get(query->cache, &query->key, &entry) && entry.size > 0;
    if (!query->is_learned)
        return;
    query->needs_own_backend = entry.value[0];
    buffer_append(&query->defaults, entry.value + 1, entry.size - 1);
}

static enum connect_query_outcome go_to(struct connect_query *query, enum step step,
                                        struct buffer *out)
{
    query->step = step;
    if (step == STEP_RUN) {
        write_query(out, query->text);
    } else if (step == STEP_COMMIT) {
        write_query(out, "COMMIT");
    } else if (step == STEP_RESET) {
        /* A client's own startup options beat the query, as its SET would. */
        write_query(out, "RESET ALL; RESET ROLE");
    } else {
        write_parse(out, "", read_settings);
        write_bind_and_execute(out, "", query->text, false);
        write_empty_message(out, 'S');
    }
    return CONNECT_QUERY_RUNS;
}

void connect_query_begin(struct connect_query *query, struct buffer *out)
{
    query->error[0] = '\0';
    query->has_just_learned = false;
    go_to(query, query->is_learned ? STEP_RUN : STEP_READ_BEFORE, out);
}

static void take_setting(struct buffer *pairs, struct reader row)
{
    read_u16(&row);
    for (int column = 0; column < 2; column++) {
        buffer_append_span(pairs, read_value(&row));
        buffer_append_byte(pairs, 0);
    }
}

static enum connect_query_outcome learn(struct connect_query *query)
{
    struct span rest = buffer_span(&query->after);
    for (struct pair pair; pairs_next(&rest, &pair);) {
        const char *before = pairs_find(buffer_span(&query->before), pair.name);
        if (!before || strcmp(before, pair.value) != 0)
            pairs_set(&query->defaults, pair.name, pair.value);
    }
    query->needs_own_backend |=
        query->before.failed || query->after.failed ||
        pairs_find(buffer_span(&query->defaults), "session_authorization") != NULL;
    remember(query);
    query->has_just_learned = true;
    return buffer_size(&query->defaults) ? CONNECT_QUERY_LOG_IN_AGAIN : CONNECT_QUERY_DONE;
}

static enum connect_query_outcome take_ready(struct connect_query *query, bool is_idle,
                                             struct buffer *out)
{
    if (query->step == STEP_READ_BEFORE)
        return go_to(query, STEP_RUN, out);
    if (query->step == STEP_READ_AFTER)
        return learn(query);
    if (!is_idle)
        return go_to(query, STEP_COMMIT, out);
    if (!query->is_learned && !query->error[0])
        return go_to(query, STEP_READ_AFTER, out);
    return query->step != STEP_RESET && buffer_size(&query->defaults)
               ? go_to(query, STEP_RESET, out)
               : CONNECT_QUERY_DONE;
}

enum connect_query_outcome connect_query_take_reply(struct connect_query *query,
                                                    const struct message *reply, struct buffer *out)
{
    bool reads = query->step == STEP_READ_BEFORE || query->step == STEP_READ_AFTER;
    if (reply->type == 'Z')
        return take_ready(query, span_is(reply->body, "I"), out);
    if (reply->type == 'D' && reads)
        take_setting(query->step == STEP_READ_AFTER ? &query->after : &query->before,
                     reader_over(reply->body));
    else if (reply->type == 'E' && reads)
        query->needs_own_backend = true;
    else if (reply->type == 'E')
        (void)snprintf(query->error, sizeof query->error, "%s", error_field(reply->body, 'M'));
    else if (reply->type == 'G')
        write_message(out, 'f',
                      span_of("connect_query has no data", sizeof "connect_query has no data"));
    return CONNECT_QUERY_RUNS;
}

bool connect_query_give_up_defaults(struct connect_query *query)
{
    if (!query->has_just_learned || query->needs_own_backend)
        return false;
    query->needs_own_backend = true;
    remember(query);
    return true;
}

void connect_query_free(struct connect_query *query)
{
    buffer_free(&query->defaults);
    buffer_free(&query->before);
    buffer_free(&query->after);
    *query = (struct connect_query){ 0 };
}
