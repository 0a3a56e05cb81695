#include "backend/encoding.h"

enum { BACKEND_ENCODING_VERSION = 5 };

void backend_encode(const struct backend *backend, struct buffer *out)
{
    const struct backend_login *login = &backend->login;
    const struct backend_state *state = &backend->state;
    assert(pending_count(&backend->pending) == 0);
    write_u16(out, BACKEND_ENCODING_VERSION);
    write_text(out, backend->owner->key.user);
    write_text(out, backend->owner->key.database);
    write_value(out, span_of(&login->endpoint.any, login->endpoint.size));
    write_u64(out, login->destination.address);
    write_u64(out, login->destination.cluster);
    write_u64(out, (uint64_t)login->destination.dialed_at);
    write_u64(out, (uint64_t)login->destination.configured_at);
    write_u16(out, login->destination.server.role);
    write_u64(out, login->destination.server.instance);
    write_u64(out, login->destination.server.system_id);
    write_u32(out, login->destination.server.timeline);
    write_u64(out, login->cancel_key);
    write_u64(out, login->target);
    write_u16(out, login->method);
    buffer_append_byte(out, login->has_login_trigger);
    buffer_append_byte(out, login->has_strict_isolation);
    buffer_append_byte(out, login->overrides_date_style);
    buffer_append_byte(out, login->has_role);
    write_u64(out, (uint64_t)login->idle_session_timeout);
    write_value(out, atom_span(login->parameters));
    write_u64(out, (uint64_t)backend->free_since);
    write_u64(out, state->last_client);
    write_u64(out, state->last_lease);
    write_u64(out, state->dirtied_by);
    write_u64(out, state->seeded_by);
    buffer_append_byte(out, state->unnamed_is_clients);
    buffer_append_byte(out, state->sequences_are_stale);
    buffer_append_byte(out, state->has_used_temp);
    buffer_append_byte(out, state->may_defer);
    write_value(out, atom_span(backend->defaults));
    write_value(out, atom_span(state->settings));
    write_value(out, atom_span(backend->parameters));
    list_for_each (link, &backend->statements.by_use) {
        const struct server_statement *each = container_of(link, struct server_statement, by_use);
        write_u64(out, each->key);
        write_u64(out, each->result_hash);
    }
}

static bool decode_login(struct backend_login *login, struct reader *in)
{
    struct span address = read_value(in);
    if (!address.size || address.size > sizeof login->endpoint.local)
        return false;
    memcpy(&login->endpoint.local, address.data, address.size);
    login->endpoint.size = (socklen_t)address.size;
    login->destination.address = read_u64(in);
    login->destination.cluster = read_u64(in);
    login->destination.dialed_at = (int64_t)read_u64(in);
    login->destination.configured_at = (int64_t)read_u64(in);
    login->destination.server.role = read_u16(in);
    login->destination.server.instance = read_u64(in);
    login->destination.server.system_id = read_u64(in);
    login->destination.server.timeline = read_u32(in);
    login->cancel_key = read_u64(in);
    login->target = read_u64(in);
    login->method = read_u16(in);
    login->has_login_trigger = read_u8(in);
    login->has_strict_isolation = read_u8(in);
    login->overrides_date_style = read_u8(in);
    login->has_role = read_u8(in);
    login->idle_session_timeout = (int64_t)read_u64(in);
    return atom_set(&login->parameters, read_value(in));
}

bool backend_decode(struct backend *backend, struct span bytes)
{
    struct reader in = reader_over(bytes);
    struct backend_state *state = &backend->state;
    /* By name, not by hash: a backend must never reach another user. */
    if (read_u16(&in) != BACKEND_ENCODING_VERSION ||
        strcmp(read_text(&in), backend->owner->key.user) != 0 ||
        strcmp(read_text(&in), backend->owner->key.database) != 0 ||
        !decode_login(&backend->login, &in))
        return false;
    backend->free_since = (int64_t)read_u64(&in);
    state->last_client = read_u64(&in);
    state->last_lease = read_u64(&in);
    state->dirtied_by = read_u64(&in);
    state->seeded_by = read_u64(&in);
    state->unnamed_is_clients = read_u8(&in);
    state->sequences_are_stale = read_u8(&in);
    state->has_used_temp = read_u8(&in);
    state->may_defer = read_u8(&in);

    struct atom *parameters = NULL;
    bool whole = atom_set(&backend->defaults, read_value(&in)) &&
                 atom_set(&state->settings, read_value(&in)) &&
                 atom_set(&parameters, read_value(&in));
    backend_set_parameters(backend, parameters);
    atom_assign(&parameters, NULL);
    while (whole && in.rest.size && !in.overran) {
        uint64_t key = read_u64(&in);
        whole = server_statements_add(&backend->statements, key, read_u64(&in));
    }
    return whole && reader_finished(&in);
}
