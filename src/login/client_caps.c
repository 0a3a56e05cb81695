#include "login/client_caps.h"

#include <stdio.h>

static bool refuse(struct client *client, const char *setting, const char *name, uint32_t cap)
{
    char text[256];
    (void)snprintf(text, sizeof text, "sorry, too many clients already (%s is %u for \"%s\")",
                   setting, cap, name);
    shared_note_refusal(client->process->shared, text);
    client_fail(client, "53300", "%s", text);
    return false;
}

/* It is in its pool before it counts, so two that take the last place cannot both stay. */
bool client_caps_admit(struct client *client)
{
    const struct shared *shared = client->process->shared;
    const char *database = client->pool->owner.key.database, *user = client->record->user;
    uint32_t database_cap = max_clients_of_route(client->process->settings, database),
             user_cap = max_clients_of_user(client->process->settings, user);
    uint32_t of_database = 0, of_user = 0;
    if (!database_cap && !user_cap)
        return true;
    atomic_thread_fence(memory_order_seq_cst);
    for (int32_t i = 0, used = table_used(shared->clients); i < used; i++) {
        const struct client_record *record = &shared->clients.records[i];
        int32_t pool = record->pool;
        if (!record->id || pool < 0)
            continue;
        of_database += strncmp(shared->pools.records[pool].database, database, NAME_SIZE) == 0;
        of_user += strncmp(record->user, user, NAME_SIZE) == 0;
    }
    if (database_cap && of_database > database_cap)
        return refuse(client, "max_db_client_connections", database, database_cap);
    if (user_cap && of_user > user_cap)
        return refuse(client, "max_user_client_connections", user, user_cap);
    return true;
}
