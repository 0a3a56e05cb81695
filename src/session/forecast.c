#include "session/forecast.h"

#include "session/bind_message.h"
#include "session/learned.h"
#include "wire/pairs.h"

#include <ctype.h>

enum { MAX_SETTINGS_BYTES = 16 * 1024, MAX_DEFERRED_BYTES = 512 };
enum { OF_SETTINGS = SQL_SETTINGS | SQL_RESETS, OF_LOCKS = SQL_ADVISORY | SQL_RELEASES };

/* Settings */

static bool takes_any_value(const struct pool *pool, const char *name)
{
    return strcmp(name, "search_path") == 0 || learned_is_custom(pool, name);
}

static bool is_special(const char *name)
{
    /* These depend on what they were, are quoted by SET, are aliases, or last one transaction. */
    static const char special[] = " client_encoding datestyle role session_authorization seed"
                                  " local_preload_libraries session_preload_libraries"
                                  " temp_tablespaces sort_mem vacuum_mem transaction_isolation"
                                  " default_text_search_config"
                                  " transaction_read_only transaction_deferrable ";
    size_t length = strlen(name);
    for (const char *at = special; length && (at = strstr(at, name)); at++)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

/* Whether setting it again to the same text, as the login user, is sure to do the same. */
static bool can_be_replayed(const struct pool *pool, const char *name)
{
    return takes_any_value(pool, name) ||
           (!is_special(name) && learned_has(pool, LESSON_NEEDS_NO_ROLE, span_of_text(name)));
}

/* Only such text is the same in the client's encoding and in the server's. */
static bool copy_plain_text(struct span text, struct buffer *out)
{
    if (!text.data || text.size > MAX_SETTINGS_BYTES)
        return false;
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] < ' ' || text.data[i] > '~')
            return false;
    buffer_append_span(out, text);
    return !out->failed;
}

static bool copy_bound_text(const struct message *bind, uint16_t number, struct buffer *out)
{
    struct span text;
    return bind_find_value(bind, number, &text) && copy_plain_text(text, out);
}

/* Whatever its type, its cast to text leaves it as it is. */
static bool is_plain_integer(const struct message *bind, uint16_t number)
{
    struct span text;
    if (!bind_find_value(bind, number, &text) || !text.size || text.size >= 7 ||
        text.data[0] == '0')
        return false;
    for (size_t i = 0; i < text.size; i++)
        if (!isdigit(text.data[i]))
            return false;
    return bind_is_text(bind, number);
}

/* The parameter's value, between the literals that it is joined to. */
static bool copy_bound_value(const struct forecast_input *input, const struct sql_fact *fact,
                             struct buffer *out)
{
    buffer_append(out, fact->value, fact->parameter_at);
    if (!copy_bound_text(input->bind, fact->value_parameter, out) ||
        (fact->value_is_cast && !input->binds_text &&
         !is_plain_integer(input->bind, fact->value_parameter)))
        return false;
    buffer_append_text(out, fact->value + fact->parameter_at);
    return !out->failed;
}

static bool apply_set(const struct forecast_input *input, const struct sql_fact *fact,
                      struct buffer *settings)
{
    struct buffer bound_name = { 0 }, bound_value = { 0 };
    const struct message *bind = input->bind;
    enum bound_truth is_local =
        fact->local_parameter ? bind_find_truth(bind, fact->local_parameter) : BOUND_FALSE;
    if (is_local != BOUND_FALSE)
        return is_local == BOUND_TRUE;
    bool is_known =
        fact->has_value &&
        (!fact->name_parameter || copy_bound_text(bind, fact->name_parameter, &bound_name)) &&
        (!fact->value_parameter || copy_bound_value(input, fact, &bound_value));
    const char *name = fact->name_parameter ? buffer_text(&bound_name) : fact->name;
    const char *value = fact->value_parameter ? buffer_text(&bound_value) : fact->value;
    is_known = is_known && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_.")] &&
               can_be_replayed(input->pool, name);
    if (is_known)
        pairs_set(settings, name, value);
    buffer_free(&bound_name);
    buffer_free(&bound_value);
    return is_known;
}

/* The startup settings are put back along with the RESET: see startup_resets.h. */
static void apply_reset_all(const struct session *session, bool role_too, struct buffer *settings)
{
    struct buffer old = *settings;
    *settings = (struct buffer){ .failed = old.failed };
    buffer_append_span(settings, atom_span(session->startup));
    for (size_t i = 0; !role_too && i < ARRAY_LENGTH(role_settings); i++)
        pairs_set(settings, role_settings[i], pairs_find(buffer_span(&old), role_settings[i]));
    buffer_free(&old);
}

static bool apply_to_settings(const struct forecast_input *input, const struct sql_fact *fact,
                              struct buffer *settings)
{
    switch (fact->kind) {
    case SQL_FACT_SET:
    case SQL_FACT_SET_CONFIG:
        return fact->is_local || apply_set(input, fact, settings);
    case SQL_FACT_RESET:
        if (fact->is_local || is_special(fact->name) ||
            (settings_depend_on_role(buffer_span(settings)) &&
             !can_be_replayed(input->pool, fact->name)))
            return fact->is_local;
        pairs_set(settings, fact->name, pairs_find(atom_span(input->session->startup), fact->name));
        return true;
    case SQL_FACT_RESET_ALL:
    case SQL_FACT_DISCARD_ALL:
        apply_reset_all(input->session, fact->kind == SQL_FACT_DISCARD_ALL, settings);
        return true;
    default:
        return fact->kind != SQL_FACT_EXECUTE && fact->kind != SQL_FACT_PREPARE;
    }
}

/* A lone set_config of a computed value. Were that NULL, a startup setting would have to return. */
static bool shows_its_value(const struct forecast_input *input)
{
    const struct sql_fact *fact = input->scan->facts;
    return input->is_next && input->scan->is_single && input->scan->fact_count == 1 &&
           fact->is_call && !fact->name_parameter && !fact->local_parameter &&
           !(input->scan->flags & SQL_RESETS) && takes_any_value(input->pool, fact->name) &&
           !pairs_find(atom_span(input->session->startup), fact->name);
}

bool forecast_take_rows(struct forecast *forecast, struct span rows)
{
    struct message row;
    struct buffer value = { 0 }, settings = { 0 };
    bool is_shown = message_peek(rows, &row) == FRAMING_OK && message_is_whole(&row);
    struct reader reader = reader_over(is_shown ? row.body : span_of(NULL, 0));
    is_shown = is_shown && read_u16(&reader) == 1 && copy_plain_text(read_value(&reader), &value);
    buffer_append_span(&settings, atom_span(forecast->settings));
    pairs_set(&settings, buffer_text(&forecast->awaited), buffer_text(&value));
    settings.failed |= !is_shown || forecast->awaited.failed;
    buffer_free(&value);
    buffer_free(&forecast->awaited);
    return atom_take(&forecast->settings, &settings);
}

static bool foresee_settings(struct forecast *forecast, const struct forecast_input *input)
{
    const struct sql_result *scan = input->scan;
    struct buffer settings = { 0 };
    bool is_known = scan->fact_count > 0;
    buffer_append_span(
        &settings,
        atom_span(forecast->flags & OF_SETTINGS ? forecast->settings : input->session->settings));
    for (uint32_t i = 0; is_known && i < scan->fact_count; i++)
        is_known = apply_to_settings(input, &scan->facts[i], &settings);
    if (!is_known && (is_known = shows_its_value(input)))
        buffer_append_text(&forecast->awaited, scan->facts[0].name);
    settings.failed |= !is_known || buffer_size(&settings) > MAX_SETTINGS_BYTES;
    forecast->has_called = is_known && scan->facts[0].is_call;
    forecast->shape = scan->is_single && !input->bind ? scan->fingerprint : 0;
    return atom_take(&forecast->settings, &settings);
}

/* Advisory locks */

/* 0 if the key is NULL, or out of sight. */
static uint64_t key_of_lock(const struct sql_fact *fact, const struct message *bind)
{
    const uint16_t parameters[] = { fact->name_parameter, fact->value_parameter };
    uint64_t key = hash_bytes(span_of_text(fact->name));
    for (size_t i = 0; i < ARRAY_LENGTH(parameters); i++) {
        struct span value = span_of_text("");
        if (parameters[i] && (!bind_find_value(bind, parameters[i], &value) || !value.data))
            return 0;
        key = hash_more(key, value);
    }
    return key | 1;
}

static bool apply_to_locks(struct forecast *forecast, const struct sql_fact *fact,
                           const struct message *bind)
{
    if (fact->kind == SQL_FACT_UNLOCK_ALL || fact->kind == SQL_FACT_DISCARD_ALL)
        forecast->lock_count = 0;
    if (fact->kind != SQL_FACT_LOCK && fact->kind != SQL_FACT_UNLOCK)
        return fact->kind != SQL_FACT_EXECUTE;
    uint64_t key = key_of_lock(fact, bind);
    if (key && fact->kind == SQL_FACT_LOCK && forecast->lock_count < FORECAST_MAX_LOCKS) {
        forecast->locks[forecast->lock_count++] = key;
        return true;
    }
    for (uint32_t i = 0; fact->kind == SQL_FACT_UNLOCK && i < forecast->lock_count; i++) {
        if (forecast->locks[i] == key) {
            forecast->locks[i] = forecast->locks[--forecast->lock_count];
            return true;
        }
    }
    return false;
}

/* SQL_RELEASES stands for the end of any pin, so there must be no other. */
static bool foresee_locks(struct forecast *forecast, const struct forecast_input *input)
{
    uint32_t pins = input->session->pins;
    bool is_known = !(input->in_doubt & (OF_LOCKS | SQL_OPAQUE)) &&
                    (!pins || (pins == PIN_ADVISORY_LOCK && forecast->lock_count));
    for (uint32_t i = 0; is_known && i < input->scan->fact_count; i++)
        is_known = apply_to_locks(forecast, &input->scan->facts[i], input->bind);
    return is_known;
}

uint32_t forecast_add(struct forecast *forecast, const struct forecast_input *input)
{
    const struct sql_result *scan = input->scan;
    bool may_hold = scan->is_exact && !scan->rolls_back;
    uint32_t known = 0;
    if (scan->flags & OF_SETTINGS && may_hold && !(input->in_doubt & OF_SETTINGS) &&
        foresee_settings(forecast, input))
        known |= scan->flags & OF_SETTINGS;
    if (scan->flags & OF_LOCKS && may_hold && foresee_locks(forecast, input))
        known |= scan->flags & OF_LOCKS;
    forecast->flags |= known;
    return known;
}

uint32_t forecast_void(struct forecast *forecast)
{
    uint32_t flags = forecast->flags;
    atom_assign(&forecast->settings, NULL);
    if (forecast->awaited.data || forecast->awaited.failed)
        buffer_free(&forecast->awaited);
    forecast->flags = 0;
    forecast->shape = 0;
    forecast->has_called = false;
    return flags;
}

uint32_t forecast_fulfil(struct forecast *forecast, struct session *session,
                         struct backend *backend)
{
    uint32_t pins = session->pins;
    if (forecast->has_called && !settings_name_a_role(atom_span(session->settings)))
        pool_of(backend)->set_config_called_at = clock_now_us();
    if (forecast->flags & OF_SETTINGS) {
        atom_assign(&session->settings, forecast->settings);
        atom_assign(&backend->state.settings, forecast->settings);
    }
    if (forecast->shape)
        learned_add(pool_of(backend), LESSON_SET_IS_VALID,
                    span_of(&forecast->shape, sizeof forecast->shape));
    if (forecast->flags & OF_LOCKS)
        pins =
            forecast->lock_count ? pins | PIN_ADVISORY_LOCK : pins & ~(uint32_t)PIN_ADVISORY_LOCK;
    forecast_void(forecast);
    return pins;
}

/* Deferring */

/* A fingerprint does not tell one kind of literal from another, nor a whole one from a broken one.
 */
static bool has_only_plain_literals(struct span text)
{
    bool in_string = false;
    for (size_t i = 0; i + 1 < text.size; i++) {
        uint8_t c = text.data[i];
        bool has_prefix = i > 0 && (isalnum(text.data[i - 1]) || text.data[i - 1] == '&');
        if (c > '~' || c == '\\' || !c ||
            (!in_string && (c == '\'' ? has_prefix : !isalnum(c) && !strchr(" \n\t_.,=;\"", c))))
            return false;
        in_string ^= c == '\'';
    }
    return !in_string && text.data[text.size - 1] == '\0';
}

static bool may_be_deferred(const struct pool *pool, const struct session *session,
                            const char *name)
{
    return takes_any_value(pool, name) && !pairs_find(atom_span(session->parameters), name);
}

bool forecast_defer_set(const struct pool *pool, struct session *session, struct span query)
{
    static const struct sql_scan_options any = { 0 };
    if (query.size > MAX_DEFERRED_BYTES || !has_only_plain_literals(query))
        return false;
    struct sql_result scan = sql_scan_text(query, &any);
    const struct sql_fact *fact = scan.facts;
    struct forecast forecast = { 0 };
    bool is_deferred =
        scan.flags == SQL_SETTINGS && scan.fact_count == 1 && fact->kind == SQL_FACT_SET &&
        may_be_deferred(pool, session, fact->name) &&
        learned_has(pool, LESSON_SET_IS_VALID,
                    span_of(&scan.fingerprint, sizeof scan.fingerprint)) &&
        forecast_add(&forecast,
                     &(struct forecast_input){ .pool = pool, .session = session, .scan = &scan });
    if (is_deferred)
        atom_assign(&session->settings, forecast.settings);
    forecast_void(&forecast);
    sql_result_free(&scan);
    return is_deferred;
}

/* The server refuses a search_path that is no list. This knows only the usual kinds of list. */
static bool is_plain_list(const char *at)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$";
    for (;; at++) {
        at += strspn(at, " ");
        bool is_quoted = *at == '"';
        size_t size = strspn(at + is_quoted, plain);
        if (!size || (is_quoted && at[size + 1] != '"'))
            return false;
        at += size + (is_quoted ? 2 : 0);
        if (*at != ',')
            return !*at;
    }
}

const char *forecast_defer_call(const struct pool *pool, struct session *session,
                                const struct sql_result *scan, const struct message *bind)
{
    const struct sql_fact *fact = scan->facts;
    /* Another role may lack the right to call it. */
    if (scan->flags != SQL_SETTINGS || scan->fact_count != 1 || !fact->is_call ||
        fact->name_parameter || fact->local_parameter ||
        !may_be_deferred(pool, session, fact->name) ||
        settings_name_a_role(atom_span(session->settings)))
        return NULL;
    struct forecast forecast = { 0 };
    struct forecast_input input = {
        .pool = pool, .session = session, .scan = scan, .bind = bind, .binds_text = true
    };
    const char *value = forecast_add(&forecast, &input)
                            ? pairs_find(atom_span(forecast.settings), fact->name)
                            : NULL;
    if (value && strcmp(fact->name, "search_path") == 0 && !is_plain_list(value))
        value = NULL;
    if (value)
        atom_assign(&session->settings, forecast.settings);
    forecast_void(&forecast);
    return value;
}
