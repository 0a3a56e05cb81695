#include "backend_pool/stale_name.h"

#include "backend/internal_query.h"
#include "wire/pairs.h"

#define SETTING "application_name"

static const char *name_of(const struct backend *backend)
{
    const char *name = pairs_find(atom_span(backend->state.settings), SETTING);
    return name ? name : "";
}

int64_t stale_name_due_at(const struct backend *backend)
{
    return name_of(backend)[0] ? backend->free_since + STALE_NAME_AFTER_US : INT64_MAX;
}

bool stale_name_is_unused(const struct backend *backend)
{
    const struct shared *shared = backend->process->shared;
    const char *name = name_of(backend);
    for (int32_t i = 0, used = table_used(shared->clients); i < used; i++) {
        const struct client_record *client = &shared->clients.records[i];
        if (shared_get(shared->clients.owners[i]) == backend->process->pid &&
            client->pool == backend->owner->index &&
            strncmp(client->application, name, NAME_SIZE - 1) == 0)
            return false;
    }
    return true;
}

static void on_reset(void *backend, struct span rows, struct span error)
{
    (void)rows;
    if (error.size)
        backend_close_on_release(backend, "it would not reset its " SETTING);
}

void stale_name_reset(struct backend *backend)
{
    struct buffer pairs = { 0 };
    buffer_append_span(&pairs, atom_span(backend->state.settings));
    pairs_set(&pairs, SETTING, NULL);
    if (!atom_take(&backend->state.settings, &pairs))
        backend_out_of_memory(backend);
    internal_query_simple(backend, "RESET " SETTING, on_reset);
}
