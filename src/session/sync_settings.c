#include "session/sync_settings.h"

#include "base/utf8.h"

#include "backend/internal_query.h"
#include "wire/pairs.h"

#include <strings.h>

/*
 * These come last, in this order: what the login user may set, the role may not, and a short
 * timeout must not strike the sync itself.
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

static void write_setting(struct buffer *sql, struct pair pair, bool local)
{
    bool command = suits_set_command(pair.name);
    if (command) {
        buffer_append_text(sql, local ? "SET LOCAL \"" : "SET \"");
        buffer_append_text(sql, pair.name);
        buffer_append_text(sql, "\" TO ");
    } else {
        buffer_append_text(sql, "SELECT pg_catalog.set_config(");
        write_sql_literal(sql, pair.name);
        buffer_append_text(sql, ", ");
    }
    if (pair.value)
        write_sql_literal(sql, pair.value);
    else
        buffer_append_text(sql, command ? "DEFAULT" : "NULL");
    if (!command)
        buffer_append_text(sql, local ? ", true) IS NULL" : ", false) IS NULL");
}

/* NULL is the default. Only the setting of a list takes a snapshot. */
static void add_setting(struct backend *backend, const char *name, const char *value, bool local)
{
    struct buffer sql = { 0 };
    write_setting(&sql, (struct pair){ name, value }, local);
    internal_query_add_buffer(backend, &sql);
}

/* Goes through settings in the order in which they must be made. */
struct walk {
    struct span all, rest;
    size_t next_late;
};

static bool walk_next(struct walk *walk, struct pair *pair)
{
    while (pairs_next(&walk->rest, pair))
        if (!is_among(pair->name, late_names, ARRAY_LENGTH(late_names)))
            return true;
    while (walk->next_late < ARRAY_LENGTH(late_names)) {
        pair->name = late_names[walk->next_late++];
        pair->value = pairs_find(walk->all, pair->name);
        if (pair->value)
            return true;
    }
    return false;
}

void sync_settings_write_script(struct buffer *sql, struct span settings)
{
    struct walk walk = { .all = settings, .rest = settings };
    for (struct pair pair; walk_next(&walk, &pair);) {
        write_setting(sql, pair, false);
        buffer_append_byte(sql, ';');
    }
}

static bool has_pair(struct span pairs, struct pair pair)
{
    const char *value = pairs_find(pairs, pair.name);
    return value && strcmp(value, pair.value) == 0;
}

/* Whether all of `some` is in `all`, whatever their application_name. */
static bool is_subset(struct span some, struct span all)
{
    for (struct pair pair; pairs_next(&some, &pair);)
        if (strcmp(pair.name, "application_name") != 0 && !has_pair(all, pair))
            return false;
    return true;
}

static bool is_harmless(const struct backend *backend, const struct atom *target)
{
    struct span now = atom_span(backend->state.settings), wanted = atom_span(target);
    return is_subset(now, wanted) && is_subset(wanted, now) &&
           !pairs_find(now, "statement_timeout");
}

bool sync_settings_is_harmless(const struct tracker *tracker)
{
    return !sync_settings_is_dirty(tracker->backend, tracker->session) &&
           is_harmless(tracker->backend, tracker->session->settings);
}

void sync_settings_forbid_deferring(struct backend *backend, struct span may_be_set)
{
    if (pairs_find(atom_span(backend->state.settings), DEFERRABLE_SETTING) ||
        pairs_find(may_be_set, DEFERRABLE_SETTING))
        internal_query_add(backend, "SET transaction_deferrable TO off");
}

/* Takes back what must go, and returns the settings that are still in force after that. */
static struct span take_back(struct tracker *tracker, const struct atom *target, bool same_client)
{
    struct backend *backend = tracker->backend;
    struct span now = atom_span(backend->state.settings), wanted = atom_span(target);
    bool is_dirty = sync_settings_is_dirty(backend, tracker->session);
    bool under_role = settings_name_a_role(now) && !is_harmless(backend, target);

    /* Between two clients whose state is tracked, nothing is left to chance. */
    if (tracker_tracks_state(tracker) && !same_client &&
        (is_dirty || under_role || !is_subset(now, wanted))) {
        internal_query_add(backend, "RESET ALL");
        if (settings_name_a_role(now) || is_dirty) {
            internal_query_add(backend, "RESET SESSION AUTHORIZATION");
            internal_query_add(backend, "RESET ROLE");
        }
        return span_of(NULL, 0);
    }
    /* Where it is not, the rest is reset_query_list's business. */
    bool drops_role = !same_client && pairs_find(now, "role");
    if (drops_role)
        internal_query_add(backend, "RESET ROLE");
    struct span rest = now;
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (!has_pair(wanted, pair))
            add_setting(backend, pair.name, NULL, false);
    return drops_role || is_dirty ? span_of(NULL, 0) : now;
}

/* From here on they count as the backend's, although the server has yet to answer. */
static void add_missing(struct backend *backend, struct atom *target, struct span kept)
{
    struct walk walk = { .all = atom_span(target), .rest = atom_span(target) };
    for (struct pair pair; walk_next(&walk, &pair);)
        if (!has_pair(kept, pair))
            add_setting(backend, pair.name, pair.value, false);
    atom_assign(&backend->state.settings_before, backend->state.settings);
    atom_assign(&backend->state.settings, target);
}

void sync_settings_after_reset(struct backend *backend, struct atom *settings,
                               internal_query_handler *done)
{
    add_missing(backend, settings, span_of(NULL, 0));
    internal_query_send(backend, done, backend);
}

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

void sync_settings_start(struct tracker *tracker, enum sync_occasion occasion,
                         internal_query_handler *done, void *context)
{
    struct backend *backend = tracker->backend;
    struct atom *target = tracker->session->settings, *without_encoding = NULL;

    /* A server hangs if it must report a changed value that the client's encoding cannot show. */
    if (occasion != SYNC_AHEAD && chose_encoding_last(tracker->session)) {
        struct buffer pairs = { 0 };
        buffer_append_span(&pairs, atom_span(target));
        pairs_set(&pairs, "client_encoding", NULL);
        if (!atom_take(&without_encoding, &pairs))
            backend_out_of_memory(backend);
        if (backend->state.settings != without_encoding ||
            sync_settings_is_dirty(backend, tracker->session))
            target = without_encoding;
    }
    sync_settings_forbid_deferring(backend, span_of(NULL, 0));
    add_missing(backend, target, take_back(tracker, target, occasion == SYNC_OWN_RESET));
    internal_query_send(backend, done, context);
    atom_assign(&without_encoding, NULL);
}

void sync_settings_finish(struct tracker *tracker, struct span error)
{
    struct backend_state *state = &tracker->backend->state;
    if (error.size)
        atom_assign(&state->settings, state->settings_before);
    else if (sync_settings_is_dirty(tracker->backend, tracker->session))
        state->dirtied_by = 0;
}

static size_t add_startup_settings(struct tracker *tracker)
{
    struct span rest = buffer_span(&tracker->changes.resets),
                startup = atom_span(tracker->session->startup);
    size_t count = 0;
    for (struct pair pair; pairs_next(&rest, &pair); count++)
        add_setting(tracker->backend, pair.name, pairs_find(startup, pair.name),
                    pair.value[0] != '\0');
    return count;
}

void sync_settings_restore_startup(struct tracker *tracker, internal_query_handler *done,
                                   void *context)
{
    add_startup_settings(tracker);
    internal_query_send(tracker->backend, done, context);
    buffer_free(&tracker->changes.resets);
}

/* The names are kept: DISCARD ALL commits by itself, and this may yet be rolled back. */
void sync_settings_restore_in_group(struct tracker *tracker, uint8_t next)
{
    if (tracker->changes.resets_have_run && next != 'S')
        internal_query_join_group(tracker->backend, tracker->session,
                                  add_startup_settings(tracker));
    tracker->changes.resets_have_run = false;
}
