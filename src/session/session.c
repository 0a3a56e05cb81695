#include "session/session.h"

#include "base/hash.h"
#include "session/prepared.h"
#include "wire/fields.h"
#include "wire/pairs.h"

#include <ctype.h>
#include <strings.h>

enum { SESSION_ENCODING_VERSION = 2 };

/* The server ignores all but letters and digits. */
static bool is_same_encoding(const char *a, const char *b)
{
    for (;; a++, b++) {
        while (*a && !isalnum((unsigned char)*a))
            a++;
        while (*b && !isalnum((unsigned char)*b))
            b++;
        if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return !*a && !*b;
    }
}

bool session_default_matters(const struct session *session, struct pair startup)
{
    return session->has_foreign_encoding || strcmp(startup.name, "client_encoding") != 0;
}

void session_note_encoding(struct session *session, bool is_foreign)
{
    struct span rest = atom_span(session->startup);
    session->has_foreign_encoding = is_foreign;
    session->has_own_defaults = false;
    session->defaults_mask = session->least_mask = session->own_defaults_hash = 0;
    atom_assign(&session->defaults, NULL);
    atom_assign(&session->least_defaults, NULL);
    for (struct pair pair; pairs_next(&rest, &pair);) {
        if (!session_default_matters(session, pair) || strcmp(pair.name, "application_name") == 0)
            continue;
        session->has_own_defaults = true;
        session->own_defaults_hash +=
            hash_more(hash_bytes(span_of_text(pair.name)), span_of_text(pair.value));
    }
}

void session_note_greeting(struct session *session)
{
    const char *own = pairs_find(atom_span(session->startup), "client_encoding");
    const char *of_server =
        own ? pairs_find(atom_span(session->parameters), "server_encoding") : NULL;
    if (of_server)
        session_note_encoding(session, !is_same_encoding(own, of_server));
}

bool session_start(struct session *session, struct span startup)
{
    if (!atom_set(&session->startup, startup))
        return false;
    session_note_encoding(session, false);
    atom_assign(&session->settings, session->startup);
    return true;
}

void session_clear(struct session *session)
{
    prepared_forget_named(session);
    prepared_set_unnamed(session, NULL);
    atom_assign(&session->startup, NULL);
    atom_assign(&session->settings, NULL);
    atom_assign(&session->parameters, NULL);
    atom_assign(&session->defaults, NULL);
    atom_assign(&session->least_defaults, NULL);
    atom_assign(&session->undone_begin, NULL);
    assert(session->statement_bytes == 0);
}

bool session_forget_settings(struct session *session, const struct string_list *kept)
{
    if (session->settings == session->startup)
        return true;
    struct buffer pairs = { 0 };
    buffer_append_span(&pairs, atom_span(session->startup));
    for (size_t i = 0; i < kept->count; i++) {
        const char *value = pairs_find(atom_span(session->settings), kept->items[i]);
        if (value)
            pairs_set_folded(&pairs, kept->items[i], value);
    }
    return atom_take(&session->settings, &pairs);
}

const char *const role_settings[2] = { "role", "session_authorization" };

bool settings_depend_on_role(struct span pairs)
{
    for (struct pair pair; pairs_next(&pairs, &pair);)
        if (setting_is_role(pair.name) || strchr(pair.name, ' '))
            return true;
    return false;
}

bool setting_is_role(const char *name)
{
    return strcasecmp(name, "role") == 0 || strcasecmp(name, "session_authorization") == 0;
}

bool settings_name_a_role(struct span pairs)
{
    return pairs_find(pairs, "role") || pairs_find(pairs, "session_authorization");
}

static void encode_names(struct buffer *out, const struct name_set *names)
{
    write_u32(out, names->count);
    for (uint32_t position = 0, entry; (entry = name_set_next(names, &position));)
        write_u32(out, entry);
}

/* Not is_exact, since the facts' values stay behind: the server will be asked what it has done. */
static const struct member scan_members[] = {
    MEMBER(struct sql_result, flags),           MEMBER(struct sql_result, fingerprint),
    MEMBER(struct sql_result, resets),          MEMBER(struct sql_result, may_reset),
    MEMBER(struct sql_result, defined_resets),  MEMBER(struct sql_result, block),
    MEMBER(struct sql_result, is_single),       MEMBER(struct sql_result, ends_block),
    MEMBER(struct sql_result, rolls_back),      MEMBER(struct sql_result, may_draw),
    MEMBER(struct sql_result, may_stand_alone), MEMBER(struct sql_result, runs_no_code),
    MEMBER(struct sql_result, may_seed),        MEMBER(struct sql_result, defines_lasting),
    MEMBER(struct sql_result, may_hide_state),  { 0 },
};

static void encode_scan(struct buffer *out, const struct sql_result *scan)
{
    struct buffer fields = { 0 };
    fields_put_members(&fields, scan_members, scan);
    write_value(out, buffer_span(&fields));
    out->failed |= fields.failed;
    buffer_free(&fields);
    encode_names(out, &scan->names);
    write_u16(out, (uint16_t)scan->fact_count);
    for (uint32_t i = 0; i < scan->fact_count; i++) {
        const struct sql_fact *fact = &scan->facts[i];
        const uint16_t numbers[] = { fact->kind,
                                     fact->is_local,
                                     fact->name_parameter,
                                     fact->value_parameter,
                                     fact->local_parameter,
                                     fact->value_is_null };
        for (size_t n = 0; n < ARRAY_LENGTH(numbers); n++)
            write_u16(out, numbers[n]);
        write_text(out, fact->name);
    }
}

/* A text is scanned again, since other clients will share it. Without one, its scan goes along. */
static void encode_statement(struct buffer *out, const char *name, uint64_t key,
                             const struct statement *statement,
                             const struct description *description)
{
    write_text(out, name);
    write_u64(out, key);
    write_value(out, span_of(statement->body, statement->size));
    if (statement->size) {
        write_u16(out, statement->options.encoding);
        buffer_append_byte(out, statement->options.backslash_escapes);
    } else {
        encode_scan(out, &statement->scan);
    }
    write_u64(out, description->result_hash);
    write_value(out, atom_span(description->types));
    buffer_append_byte(out, description->has_no_result);
}

void session_encode(const struct session *session, struct buffer *out)
{
    write_u16(out, SESSION_ENCODING_VERSION);
    write_u64(out, session->id);
    write_u64(out, session->lease_count);
    write_u32(out, session->pins);
    write_value(out, atom_span(session->startup));
    write_value(out, atom_span(session->settings));
    write_value(out, atom_span(session->parameters));
    write_u32(out, (session->unnamed != NULL) + HASH_COUNT(session->prepared));
    if (session->unnamed)
        encode_statement(out, "", 0, session->unnamed, &session->unnamed_description);
    for (const struct prepared *each = session->prepared; each; each = each->hh.next)
        encode_statement(out, each->name, each->key, each->statement, &each->description);
}

static struct statement *decode_scan(struct statement_table *table, struct reader *in)
{
    struct sql_result scan = { 0 };
    fields_get_members(read_value(in), scan_members, &scan);
    for (uint32_t count = read_u32(in); count > 0 && !in->overran; count--)
        name_set_add(&scan.names, read_u32(in));
    scan.fact_count = read_u16(in);
    if (in->overran || scan.fact_count > SQL_MAX_FACTS ||
        (scan.fact_count && !(scan.facts = calloc(scan.fact_count, sizeof *scan.facts)))) {
        sql_result_free(&scan);
        return NULL;
    }
    for (uint32_t i = 0; i < scan.fact_count; i++) {
        struct sql_fact *fact = &scan.facts[i];
        fact->kind = read_u16(in);
        fact->is_local = read_u16(in);
        fact->name_parameter = read_u16(in);
        fact->value_parameter = read_u16(in);
        fact->local_parameter = read_u16(in);
        fact->value_is_null = read_u16(in);
        strncpy(fact->name, read_text(in), sizeof fact->name - 1);
    }
    return statement_of_scan(table, &scan);
}

static struct statement *decode_text(struct statement_table *table, struct reader *in)
{
    struct span body = read_value(in);
    if (!body.size)
        return decode_scan(table, in);
    struct sql_scan_options options = { .encoding = read_u16(in) };
    options.backslash_escapes = read_u8(in);
    return memchr(body.data, 0, body.size) && !in->overran ? statement_intern(table, body, &options)
                                                           : NULL;
}

static bool decode_statement(struct session *session, struct reader *in)
{
    const char *name = read_text(in);
    uint64_t key = read_u64(in);
    struct statement *statement = decode_text(session->table, in);
    struct description *description = NULL;
    if (statement && !name[0]) {
        prepared_set_unnamed(session, statement);
        description = &session->unnamed_description;
    } else if (statement) {
        struct prepared *prepared = prepared_add(session, name, statement, key);
        description = prepared ? &prepared->description : NULL;
    }
    statement_assign(&statement, NULL);
    if (!description)
        return false;
    description->result_hash = read_u64(in);
    bool has_types = atom_set(&description->types, read_value(in));
    description->has_no_result = read_u8(in);
    return has_types;
}

bool session_decode(struct session *session, struct span bytes)
{
    struct reader in = reader_over(bytes);
    bool whole = read_u16(&in) == SESSION_ENCODING_VERSION;
    session->id = read_u64(&in);
    session->lease_count = read_u64(&in);
    session->pins = read_u32(&in);
    whole = whole && session_start(session, read_value(&in)) &&
            atom_set(&session->settings, read_value(&in)) &&
            atom_set(&session->parameters, read_value(&in));
    session_note_greeting(session);
    for (uint32_t count = read_u32(&in); whole && count > 0; count--)
        whole = decode_statement(session, &in);
    return whole && reader_finished(&in);
}
