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

static bool is_in(const struct pool_record *pool, const char *database)
{
    return strncmp(pool->dbname, database, NAME_SIZE) == 0;
}

static bool has_other_client(const struct vacating *vacating, const struct pool_record *wanted)
{
    const struct shared *shared = vacating->process->shared;
    for (int32_t i = 0, used = table_used(shared->clients); i < used; i++) {
        int32_t index = shared->clients.records[i].pool;
        const struct pool_record *pool = &shared->pools.records[index < 0 ? 0 : index];
        if (i != vacating->client && shared->clients.records[i].id && index >= 0 &&
            pool->cluster == wanted->cluster && is_in(pool, wanted->dbname))
            return true;
    }
    return false;
}

/* Two routes may spell one server differently, so a database of that name is vacated on each. */
static void vacate(const struct vacating *vacating, const char *database)
{
    const struct shared *shared = vacating->process->shared;
    struct ipc_message message = { .kind = IPC_VACATE,
                                   .subject = hash_bytes(span_of_text(database)) };
    process_tell_monitor(vacating->process, message, span_of(NULL, 0));
    for (int32_t used = table_used(shared->pools); message.index < used; message.index++) {
        const struct pool_record *pool = &shared->pools.records[message.index];
        if (shared->pools.owners[message.index] && is_in(pool, database) &&
            !has_other_client(vacating, pool))
            process_wake(vacating->process, pool->process, message);
    }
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
