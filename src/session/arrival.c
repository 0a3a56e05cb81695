#include "session/arrival.h"

#include "backend_pool/pool.h"

void session_note_arrival(struct session *session, struct backend *backend)
{
    struct backend_state *state = &backend->state;
    if (state->last_client != session->id || state->last_lease != session->lease_count) {
        state->unnamed_is_clients = false;
        /* A backend that a client has kept has been reset since. */
        state->sequences_are_stale |=
            state->last_client != 0 && pool_of(backend)->settings.policy.releases_after_transaction;
    }
    state->last_client = session->id;
    state->last_lease = ++session->lease_count;
    session_keep_parameters(session, backend);
}

static void keep_setting(struct session *session, struct backend *backend, struct pair pair)
{
    struct buffer settings = { 0 };
    buffer_append_span(&settings, atom_span(session->settings));
    pairs_set(&settings, pair.name, pair.value);
    if (!atom_take(&session->settings, &settings))
        backend_out_of_memory(backend);
}

/* SET fills in a DateStyle from the backend's, which may not be what the client has. */
static void keep_date_style(struct session *session, struct backend *backend)
{
    const char *own = pairs_find(atom_span(session->settings), "datestyle");
    const char *told = own ? pairs_find(atom_span(session->parameters), "DateStyle") : NULL;
    const char *usual = told ? pairs_find(atom_span(backend->login.parameters), "DateStyle") : NULL;
    if (usual && strcmp(told, usual) != 0 && strcmp(told, own) != 0)
        keep_setting(session, backend, (struct pair){ "datestyle", told });
}

void session_keep_parameters(struct session *session, struct backend *backend)
{
    static const char *const names[] = { "standard_conforming_strings", "client_encoding" };
    if (backend->parameters == session->parameters && backend->state.settings == session->settings)
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        bool is_set = pairs_find(atom_span(backend->state.settings), names[i]);
        const char *usual = pairs_find(
            atom_span(is_set ? backend->login.parameters : backend->parameters), names[i]);
        const char *told = pairs_find(atom_span(session->parameters), names[i]);
        if (usual && told && strcmp(usual, told) != 0 &&
            !pairs_find(atom_span(session->settings), names[i]))
            keep_setting(session, backend, (struct pair){ names[i], told });
    }
    keep_date_style(session, backend);
}
