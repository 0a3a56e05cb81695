#include "ipc/shared.h"

#include "base/clock.h"

#include "wire/crypto.h"

#include <stdio.h>

/* Past this many, the records of pools that nobody uses are reused, and their counters lost. */
enum { POOL_RECORDS_TO_KEEP = 8192 };

bool shared_init(struct shared *shared)
{
    shared->started_at = clock_wall_us();

    return crypto_random(shared->secret, sizeof shared->secret) &&
           crypto_random(&shared->hash_seed, sizeof shared->hash_seed);
}

static bool claim_at(struct table_head *head, _Atomic pid_t *owners, uint32_t index, pid_t pid)
{
    pid_t nobody = 0;
    if (shared_get(owners[index]) != 0)
        return false;
    /* First, so that the record is found should this process die with it. */
    uint32_t used = atomic_load(&head->used);
    while (used <= index && !atomic_compare_exchange_weak(&head->used, &used, index + 1))
        continue;
    return atomic_compare_exchange_strong(&owners[index], &nobody, pid);
}

int32_t table_claim_in(struct table_head *head, _Atomic pid_t *owners, size_t capacity, pid_t pid)
{
    uint32_t start = shared_get(head->hint);
    for (size_t step = 0; step < capacity; step++) {
        uint32_t index = (uint32_t)((start + step) % capacity);
        if (claim_at(head, owners, index, pid)) {
            /* Unless a record was freed meanwhile, which must not be forgotten. */
            atomic_compare_exchange_strong(&head->hint, &start, index + 1);
            return (int32_t)index;
        }
    }
    return -1;
}

void table_release_in(struct table_head *head, _Atomic pid_t *owners, int32_t index)
{
    atomic_store(&owners[index], 0);
    uint32_t hint = atomic_load(&head->hint);
    while ((uint32_t)index < hint &&
           !atomic_compare_exchange_weak(&head->hint, &hint, (uint32_t)index))
        continue;
}

static int32_t claim_pool_record(struct shared *shared, pid_t pid, uint64_t hash)
{
    int32_t used = table_used(shared->pools);
    for (int32_t i = 0; i < used; i++)
        if (shared_get(shared->pools.owners[i]) == 0 && shared->pools.records[i].hash == hash &&
            claim_at(&shared->pools.head, shared->pools.owners, (uint32_t)i, pid))
            return i;
    for (int32_t i = used; i < POOL_RECORDS_TO_KEEP; i++)
        if (claim_at(&shared->pools.head, shared->pools.owners, (uint32_t)i, pid))
            return i;
    return table_claim(shared->pools, pid);
}

int32_t shared_claim_pool(struct shared *shared, pid_t pid, uint64_t hash, const char *user,
                          const char *database)
{
    int32_t index = claim_pool_record(shared, pid, hash);
    if (index < 0)
        return -1;
    struct pool_record *record = &shared->pools.records[index];
    if (record->hash != hash) {
        memset(record, 0, sizeof *record);
        name_copy(record->user, user);
        name_copy(record->database, database);
        record->hash = hash;
    }
    return index;
}

void shared_release_process(struct shared *shared, int32_t index)
{
    memset(&shared->processes.records[index], 0, sizeof(struct process_record));
    table_release(shared->processes, index);
}

void shared_release_client(struct shared *shared, int32_t index)
{
    shared_set(shared->cancel_keys[index], 0);
    shared_set(shared->clients.records[index].id, 0);
    table_release(shared->clients, index);
}

void shared_release_backend(struct shared *shared, int32_t index)
{
    shared->backends.records[index].slot = SLOT_NONE;
    table_release(shared->backends, index);
}

void shared_release_pool(struct shared *shared, int32_t index)
{
    struct pool_record *record = &shared->pools.records[index];
    record->waiting = record->idle = record->open = record->opening = 0;
    record->incoming = 0;
    _Atomic uint32_t *epoch = shared_pool_epoch(shared, record->hash);
    table_release(shared->pools, index);
    (*epoch)++;
}

static void release_owned(struct shared *shared, const _Atomic pid_t *owners, int32_t used,
                          pid_t pid, void (*release)(struct shared *, int32_t))
{
    for (int32_t i = 0; i < used; i++)
        if (shared_get(owners[i]) == pid)
            release(shared, i);
}

void shared_forget_process(struct shared *shared, pid_t pid)
{
    release_owned(shared, shared->pools.owners, table_used(shared->pools), pid,
                  shared_release_pool);
    release_owned(shared, shared->clients.owners, table_used(shared->clients), pid,
                  shared_release_client);
    release_owned(shared, shared->processes.owners, table_used(shared->processes), pid,
                  shared_release_process);
    release_owned(shared, shared->backends.owners, table_used(shared->backends), pid,
                  shared_release_backend);
}

void shared_note_refusal(struct shared *shared, const char *text)
{
    (void)snprintf(shared->refusal, sizeof shared->refusal, "%s", text);
    shared->refused_at = clock_now_us();
    shared->refusals++;
}

uint64_t shared_count_clients(const struct shared *shared)
{
    uint64_t total = 0;
    for (int32_t i = 0, used = table_used(shared->processes); i < used; i++)
        total += shared->processes.records[i].clients;
    return total;
}

uint64_t shared_count_statement_bytes(const struct shared *shared)
{
    uint64_t total = 0;
    for (int32_t i = 0, used = table_used(shared->processes); i < used; i++)
        total += shared->processes.records[i].statement_bytes;
    return total;
}
