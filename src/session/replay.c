#include "session/replay.h"

#include "base/utf8.h"

#include "backend/internal_query.h"
#include "session/learned.h"
#include "wire/crypto.h"
#include "wire/pairs.h"

#include <inttypes.h>
#include <stdio.h>

/*
 * These come last, in this order: what the login user may set, the role may not, and a short
 * timeout must not strike the replay itself.
 */
static const char *const late_names[] = { "session_authorization", "role", "statement_timeout" };

/* SET would take a value of these for one item of the list. */
static const char *const list_names[] = { "search_path", "temp_tablespaces",
                                          "local_preload_libraries", "session_preload_libraries" };

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static bool suits_set_command(const char *name)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_.");
    return size > 0 && size < NAME_SIZE && !name[size] &&
           !is_among(name, list_names, ARRAY_LENGTH(list_names));
}

/* What the scanner has made of a list: quoted items with commas between, and nothing else. */
static bool is_marked_list(struct pair pair)
{
    if (!pair.value || pair.value[0] != SQL_LIST_MARK[0] || strcmp(pair.name, "search_path") != 0)
        return false;
    const char *at = pair.value;
    do {
        at = at[1] == '\'' ? at + 2 + strcspn(at + 2, "'\\") : "";
        at = at[0] == '\'' ? at + 1 : "?";
    } while (at[0] == ',');
    return !at[0];
}

/* With its terminator. NULL is the default. Only set_config takes a snapshot. */
static void write_setting(struct buffer *sql, struct pair pair, bool local)
{
    bool is_list = is_marked_list(pair);
    bool is_command = is_list || suits_set_command(pair.name) ||
                      (!pair.value && is_among(pair.name, list_names, ARRAY_LENGTH(list_names)));
    if (is_command) {
        buffer_append_text(sql, local ? "SET LOCAL \"" : "SET \"");
        buffer_append_text(sql, pair.name);
        buffer_append_text(sql, "\" TO ");
    } else {
        buffer_append_text(sql, "SELECT pg_catalog.set_config(");
        write_sql_literal(sql, pair.name);
        buffer_append_text(sql, ", ");
    }
    if (is_list)
        buffer_append_text(sql, pair.value + 1);
    else if (pair.value)
        write_sql_literal(sql, pair.value);
    else
        buffer_append_text(sql, is_command ? "DEFAULT" : "NULL");
    if (!is_command)
        buffer_append_text(sql, local ? ", true) IS NULL" : ", false) IS NULL");
    buffer_append_byte(sql, '\0');
}

/* Likewise, with the rights of the login user. The role is put back, for as long as it would last.
 */
static void write_setting_as_login_user(struct buffer *sql, struct pair pair)
{
    buffer_append_text(sql,
                       "SELECT pg_catalog.set_config('session_authorization', a, true) IS NULL,"
                       " pg_catalog.set_config('role', r, true) IS NULL FROM (SELECT"
                       " pg_catalog.current_setting('session_authorization'),"
                       " pg_catalog.current_setting('role'),"
                       " pg_catalog.set_config('session_authorization', NULL, true),"
                       " pg_catalog.set_config('role', 'none', true), pg_catalog.set_config(");
    write_sql_literal(sql, pair.name);
    buffer_append_text(sql, ", ");
    write_sql_literal(sql, pair.value);
    write_text(sql, ", false)) was(a, r)");
}

static bool may_need_login_user(const char *name)
{
    return !setting_is_role(name) && !sql_setting_needs_no_right(name);
}

/* Goes through settings in the order in which they must be made. */
struct walk {
    struct span all, rest;
    size_t next_late;
};

static bool is_setter(const char *name)
{
    const char *space = strchr(name, ' ');
    return space && strcmp(space, SETTER_SUFFIX) == 0;
}

static bool walk_next(struct walk *walk, struct pair *pair)
{
    while (pairs_next(&walk->rest, pair))
        if (!is_among(pair->name, late_names, ARRAY_LENGTH(late_names)) && !is_setter(pair->name))
            return true;
    while (walk->next_late < ARRAY_LENGTH(late_names)) {
        pair->name = late_names[walk->next_late++];
        pair->value = pairs_find(walk->all, pair->name);
        if (pair->value)
            return true;
    }
    return false;
}

static bool has_pair(struct span pairs, struct pair pair)
{
    const char *value = pairs_find(pairs, pair.name);
    return value && strcmp(value, pair.value) == 0;
}

/* Whether a role is in force that may lack the right to one of `changed` that is not in `kept`. */
static bool role_is_in_the_way(const struct backend *backend, struct span changed, struct span kept)
{
    bool is_named = settings_name_a_role(kept);
    if (!backend->login.has_role && !is_named)
        return false;
    for (struct pair pair; pairs_next(&changed, &pair);)
        if (!has_pair(kept, pair) && may_need_login_user(pair.name) &&
            (is_named || !learned_is_custom(pool_of(backend), pair.name)))
            return true;
    return false;
}

/* All of `wanted` that is not in `kept`. */
static void list_missing(struct buffer *statements, const struct backend *backend,
                         struct span wanted, struct span kept)
{
    bool has_setters = settings_depend_on_role(wanted);
    bool leaves_role = role_is_in_the_way(backend, wanted, kept);
    if (leaves_role) {
        write_text(statements, "RESET SESSION AUTHORIZATION");
        write_text(statements, "SET ROLE NONE");
    }
    struct walk walk = { .all = wanted, .rest = wanted };
    for (struct pair pair; walk_next(&walk, &pair);) {
        if (has_pair(kept, pair) && !(leaves_role && setting_is_role(pair.name)))
            continue;
        char name[SQL_MAX_TEXT + sizeof SETTER_SUFFIX];
        const char *setter =
            has_setters && snprintf(name, sizeof name, "%s" SETTER_SUFFIX, pair.name) > 0
                ? pairs_find(wanted, name)
                : NULL;
        if (setter)
            write_setting(statements, (struct pair){ "role", setter }, false);
        write_setting(statements, pair, false);
        if (setter)
            write_text(statements, "SET ROLE NONE");
    }
    if (leaves_role && backend->login.has_role && !settings_name_a_role(wanted))
        write_text(statements, "RESET ROLE");
}

void replay_write_script(struct buffer *sql, const struct backend *backend, struct span settings)
{
    static const char snapshot[] = "SELECT ";
    struct buffer statements = { 0 };
    list_missing(&statements, backend, settings, span_of(NULL, 0));
    struct span all = buffer_span(&statements);
    if (all.size && memmem(all.data, all.size, snapshot, sizeof snapshot - 1))
        buffer_append_text(sql, INTERNAL_ISOLATION ";");
    for (struct reader reader = reader_over(all); reader.rest.size;) {
        buffer_append_text(sql, read_text(&reader));
        buffer_append_byte(sql, ';');
    }
    sql->failed |= statements.failed;
    buffer_free(&statements);
}

static bool is_restored_as_login_user(struct pair reset)
{
    return strcmp(reset.value, RESET_WITH_ALL) == 0 && may_need_login_user(reset.name);
}

bool replay_restores_by_query(struct pair reset)
{
    return is_restored_as_login_user(reset) || !suits_set_command(reset.name);
}

uint32_t replay_list_startup(struct buffer *statements, const struct session *session,
                             struct span resets)
{
    struct walk walk = { .all = resets, .rest = resets };
    uint32_t count = 0;
    for (struct pair reset; walk_next(&walk, &reset); count++) {
        struct pair pair = { reset.name, pairs_find(atom_span(session->startup), reset.name) };
        if (is_restored_as_login_user(reset))
            write_setting_as_login_user(statements, pair);
        else
            write_setting(statements, pair, strcmp(reset.value, RESET_LOCALLY) == 0);
    }
    return count;
}

/* Whether nothing changes but settings that any role may make. */
static bool keeps_role(struct span now, struct span wanted)
{
    struct span sides[] = { now, wanted };
    for (size_t i = 0; i < ARRAY_LENGTH(sides); i++)
        for (struct pair pair; pairs_next(&sides[i], &pair);)
            if (!has_pair(i ? now : wanted, pair) && strcmp(pair.name, "application_name") != 0 &&
                strcmp(pair.name, "search_path") != 0)
                return false;
    return true;
}

/* The server takes a number between -1 and 1, and uses 52 bits of it. */
static void list_new_seed(struct buffer *statements)
{
    uint64_t bits = 0;
    statements->failed |= !crypto_random(&bits, sizeof bits);
    buffer_printf(statements, "SET seed TO %s0.%018" PRIu64, bits >> 63 ? "-" : "",
                  bits % UINT64_C(1000000000000000000));
    buffer_append_byte(statements, '\0');
}

void replay_reseed(struct backend *backend, internal_query_handler *done)
{
    struct buffer statements = { 0 };
    list_new_seed(&statements);
    internal_query_add_all(backend, &statements);
    internal_query_send(backend, done, backend);
    backend->state.seeded_by = 0;
}

/* Resets what must go, and returns the settings that are still in force after that. */
static struct span list_resets(const struct tracker *tracker, struct span wanted, bool same_client,
                               struct buffer *statements)
{
    struct span now = atom_span(tracker->backend->state.settings);
    bool is_dirty = replay_is_dirty(tracker->backend, tracker->session);
    bool changes_rights = settings_depend_on_role(now) && !keeps_role(now, wanted);
    if (replay_must_reseed(tracker))
        list_new_seed(statements);
    /* RESET ALL needs no right. */
    if (!same_client &&
        ((tracker_tracks_state(tracker) && (is_dirty || changes_rights)) ||
         (tracker->backend->login.has_role && role_is_in_the_way(tracker->backend, now, wanted)))) {
        write_text(statements, "RESET ALL");
        write_text(statements, "RESET SESSION AUTHORIZATION");
        write_text(statements, "RESET ROLE");
        return span_of(NULL, 0);
    }
    /* Where state is not tracked, the rest is reset_query_list's business. */
    bool drops_role = !same_client && !tracker_tracks_state(tracker) && pairs_find(now, "role");
    if (drops_role)
        write_text(statements, "RESET ROLE");
    struct walk walk = { .all = now, .rest = now };
    for (struct pair pair; walk_next(&walk, &pair);) {
        /* A new DateStyle may leave a part as it was, and a short timeout would strike the rest. */
        bool is_in_the_way = strcmp(pair.name, "datestyle") == 0 ||
                             strcmp(pair.name, "statement_timeout") == 0 ||
                             strcmp(pair.name, "client_encoding") == 0;
        if (is_in_the_way ? !has_pair(wanted, pair) : !pairs_find(wanted, pair.name))
            write_setting(statements, (struct pair){ pair.name, NULL }, false);
    }
    return drops_role || is_dirty ? span_of(NULL, 0) : now;
}

/* From here on they count as the backend's, although the server has yet to answer. */
static void assume_settings(struct backend *backend, struct atom *settings)
{
    atom_assign(&backend->state.settings_before, backend->state.settings);
    atom_assign(&backend->state.settings, settings);
}

void replay_after_reset(struct backend *backend, struct atom *settings,
                        internal_query_handler *done)
{
    struct buffer statements = { 0 };
    write_text(&statements, INTERNAL_ISOLATION);
    list_missing(&statements, backend, atom_span(settings), span_of(NULL, 0));
    assume_settings(backend, settings);
    internal_query_add_all(backend, &statements);
    internal_query_send(backend, done, backend);
}

/* Ahead of a request */

/* Under a second. */
static bool has_short_timeout(struct span settings)
{
    const char *value = pairs_find(settings, "statement_timeout");
    char *unit;
    double number = strtod(value ? value : "0", &unit);
    if (number <= 0)
        return false;
    unit += strspn(unit, " ");
    if (strcmp(unit, "us") == 0)
        return true;
    return number < (!unit[0] || strcmp(unit, "ms") == 0 ? 1000 : 1);
}

static bool may_be_refused(const struct backend *backend, struct span wanted)
{
    for (struct pair pair; pairs_next(&wanted, &pair);)
        if (learned_may_be_unchecked(pool_of(backend), pair.name) &&
            !has_pair(atom_span(backend->state.settings), pair))
            return true;
    return false;
}

bool replay_drop_refused(struct tracker *tracker, struct span error)
{
    const struct pool *pool = pool_of(tracker->backend);
    struct span rest = atom_span(tracker->session->settings);
    for (struct pair pair; pairs_next(&rest, &pair);) {
        const char *startup = pairs_find(atom_span(tracker->session->startup), pair.name);
        if (!strchr(pair.name, '.') || !strcasestr(error_field(error, 'M'), pair.name) ||
            (startup && strcmp(startup, pair.value) == 0) ||
            !learned_has(pool, LESSON_IS_CUSTOM, span_of_text(pair.name)))
            continue;
        struct buffer settings = { 0 };
        learned_add(pool, LESSON_IS_MODULE, prefix_of_setting(pair.name));
        buffer_append_span(&settings, atom_span(tracker->session->settings));
        pairs_set(&settings, pair.name, startup);
        return atom_take(&tracker->session->settings, &settings);
    }
    return false;
}

bool replay_can_go_ahead(const struct tracker *tracker)
{
    const struct backend *backend = tracker->backend;
    struct span now = atom_span(backend->state.settings),
                wanted = atom_span(tracker->session->settings);
    struct span told = atom_span(tracker->session->parameters);
    const char *encoding = pairs_find(told, "client_encoding");
    /* The request may choose an encoding in which the server cannot report what was replayed. */
    bool keeps_encoding =
        backend->parameters == tracker->session->parameters || !encoding ||
        (has_pair(atom_span(backend->parameters), (struct pair){ "client_encoding", encoding }) &&
         utf8_is_ascii((const char *)told.data, told.size));
    /* temp_buffers is fixed once it is in use. */
    return keeps_encoding && !may_be_refused(backend, wanted) && !has_short_timeout(now) &&
           !has_short_timeout(wanted) &&
           !(backend->state.has_used_temp &&
             (pairs_find(now, "temp_buffers") || pairs_find(wanted, "temp_buffers")));
}

/* The server reports them only after the request, which must be read and keyed by them now. */
static void assume_parameters(struct backend *backend, const struct session *session)
{
    struct span now = atom_span(backend->state.settings), wanted = atom_span(session->settings);
    struct span told = atom_span(session->parameters);
    bool has_role = settings_name_a_role(now) || settings_name_a_role(wanted);
    struct buffer pairs = { 0 };
    struct atom *parameters = NULL;
    buffer_append_span(&pairs, atom_span(backend->parameters));
    for (struct pair pair; pairs_next(&told, &pair);)
        if (!has_pair(atom_span(backend->parameters), pair) &&
            (pairs_find(now, pair.name) || pairs_find(wanted, pair.name) ||
             (has_role && strcmp(pair.name, "is_superuser") == 0)))
            pairs_set(&pairs, pair.name, pair.value);
    atom_assign(&backend->reported, backend->parameters);
    if (atom_take(&parameters, &pairs))
        backend_set_parameters(backend, parameters);
    else
        backend_out_of_memory(backend);
    atom_assign(&parameters, NULL);
}

void replay_list_ahead(struct tracker *tracker, struct buffer *statements)
{
    struct backend *backend = tracker->backend;
    struct span wanted = atom_span(tracker->session->settings);
    list_missing(statements, backend, wanted, list_resets(tracker, wanted, false, statements));
    if (backend->parameters != tracker->session->parameters)
        assume_parameters(backend, tracker->session);
    atom_assign(&backend->state.settings, tracker->session->settings);
    replay_finish(tracker, span_of(NULL, 0));
}

/* While the client waits */

/* Whether the client was told of a value before it chose an encoding that may lack its letters. */
static bool chose_encoding_last(const struct session *session)
{
    struct span rest = atom_span(session->settings), told = atom_span(session->parameters);
    const char *encoding = pairs_find(rest, "client_encoding");
    if (!encoding || has_pair(told, (struct pair){ "server_encoding", encoding }))
        return false;
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (!utf8_is_ascii(pair.value, strlen(pair.value)) && has_pair(told, pair))
            return true;
    return false;
}

void replay_start(struct tracker *tracker, bool same_client, internal_query_handler *done,
                  void *context)
{
    struct backend *backend = tracker->backend;
    struct atom *target = tracker->session->settings, *without_encoding = NULL;

    /* A server hangs if it must report a changed value that the client's encoding cannot show. */
    if (chose_encoding_last(tracker->session)) {
        struct buffer pairs = { 0 };
        buffer_append_span(&pairs, atom_span(target));
        pairs_set(&pairs, "client_encoding", NULL);
        if (!atom_take(&without_encoding, &pairs))
            backend_out_of_memory(backend);
        if (backend->state.settings != without_encoding ||
            replay_is_dirty(backend, tracker->session))
            target = without_encoding;
    }
    struct buffer statements = { 0 };
    write_text(&statements, INTERNAL_ISOLATION);
    list_missing(&statements, backend, atom_span(target),
                 list_resets(tracker, atom_span(target), same_client, &statements));
    assume_settings(backend, target);
    internal_query_add_all(backend, &statements);
    internal_query_send(backend, done, context);
    atom_assign(&without_encoding, NULL);
}

void replay_finish(struct tracker *tracker, struct span error)
{
    struct backend_state *state = &tracker->backend->state;
    if (error.size) {
        atom_assign(&state->settings, state->settings_before);
        return;
    }
    if (replay_is_dirty(tracker->backend, tracker->session))
        state->dirtied_by = 0;
    if (replay_must_reseed(tracker))
        state->seeded_by = 0;
}
