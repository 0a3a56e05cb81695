#include "backend_pool/vacate.h"

#include "backend_pool/maintenance.h"

/* The last client may be leaving just now, and a message may be lost. */
#define REPEAT_US (50 * US_PER_MS)
enum { MAX_NAME_BYTES = 64 * NAME_SIZE };

struct vacating {
    struct process *process;
    int32_t client;
    struct buffer databases; /* names, each with its terminator */
    struct event *timer;
};

static bool is_in(const struct shared *shared, int32_t pool, const char *database)
{
    return pool >= 0 && strncmp(shared->pools.records[pool].database, database, NAME_SIZE) == 0;
}

static void vacate(const struct vacating *vacating, const char *database)
{
    const struct shared *shared = vacating->process->shared;
    for (int32_t i = 0, used = table_used(shared->clients); i < used; i++)
        if (i != vacating->client && shared->clients.records[i].id &&
            is_in(shared, shared->clients.records[i].pool, database))
            return;
    struct ipc_message message = { .kind = IPC_VACATE,
                                   .subject = hash_bytes(span_of_text(database)) };
    process_tell_monitor(vacating->process, message, span_of(NULL, 0));
    for (int32_t used = table_used(shared->pools); message.index < used; message.index++)
        if (shared->pools.owners[message.index] && is_in(shared, message.index, database))
            process_wake(vacating->process, shared->pools.records[message.index].process, message);
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct vacating *vacating = context;
    for (struct reader names = reader_over(buffer_span(&vacating->databases)); names.rest.size;)
        vacate(vacating, read_text(&names));
    loop_set_timer(&vacating->process->loop, &vacating->timer, REPEAT_US, on_timer, vacating);
}

void vacating_add(struct vacating **vacating, struct process *process, int32_t client,
                  const char *database)
{
    if (!*vacating && (*vacating = calloc(1, sizeof **vacating))) {
        **vacating = (struct vacating){ .process = process, .client = client };
        loop_set_timer(&process->loop, &(*vacating)->timer, 0, on_timer, *vacating);
    }
    if (!*vacating)
        return;
    if (buffer_size(&(*vacating)->databases) < MAX_NAME_BYTES)
        buffer_append(&(*vacating)->databases, database, strlen(database) + 1);
}

void vacating_end(struct vacating **vacating)
{
    if (!*vacating)
        return;
    loop_drop_event(&(*vacating)->timer);
    buffer_free(&(*vacating)->databases);
    free(*vacating);
    *vacating = NULL;
}

void vacate_pool(struct pool *pool)
{
    pool->keeps_warm = false; /* until its next login */
    backend_for_each (backend, &pool->owner)
        if (backend->activity == BACKEND_IDLE || backend->activity == BACKEND_CLEANING)
            backend_close_on_release(backend, "a statement needs its database to be unused");
    maintenance_soon(pool);
}
