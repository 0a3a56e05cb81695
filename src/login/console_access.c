#include "login/console_access.h"

#include "login/login.h"

#include <unistd.h>

static const char drover_parameters[] = "client_encoding\0UTF8\0"
                                        "DateStyle\0ISO, MDY\0"
                                        "integer_datetimes\0on\0"
                                        "is_superuser\0off\0"
                                        "server_encoding\0UTF8\0"
                                        "server_version\0"
                                        "15.0 (droverd)\0"
                                        "standard_conforming_strings\0on\0"
                                        "TimeZone\0UTC";

static const char pgbouncer_parameters[] = "client_encoding\0UTF8\0"
                                           "DateStyle\0ISO\0"
                                           "is_superuser\0on\0"
                                           "server_encoding\0UTF8\0"
                                           "server_version\0" PGBOUNCER_VERSION "/bouncer\0"
                                           "standard_conforming_strings\0on\0"
                                           "TimeZone\0GMT";

bool console_access_is_own_user(const struct client *client)
{
    const struct login *login = login_of(client);
    return login->config->settings->is_pgbouncer && strcmp(login->startup.user, "pgbouncer") == 0 &&
           client->record->address.any.sa_family == AF_UNIX &&
           login_system_user(client) == geteuid();
}

static bool is_listed(const struct client *client)
{
    const struct login *login = login_of(client);
    return string_list_has(&login->config->settings->stats_users, login->startup.user) ||
           string_list_has(&login->config->settings->admin_users, login->startup.user) ||
           console_access_is_own_user(client);
}

static enum console_kind console_asked_for(const struct client *client)
{
    const struct login *login = login_of(client);
    const struct settings *settings = login->config->settings;
    const char *database = login->startup.database;
    if (settings->is_pgbouncer && strcmp(database, PGBOUNCER_DATABASE) == 0)
        return CONSOLE_PGBOUNCER;
    if (login->startup.replication || strcmp(database, CONSOLE_DATABASE) != 0)
        return CONSOLE_NONE;
    /* A file that was written for PgBouncer may have given that name to a database of its own. */
    const struct route_entry *entry = settings_find_route(settings, database);
    bool is_taken = settings->is_pgbouncer && entry && strcmp(entry->name, database) == 0;
    return !is_taken && is_listed(client) ? CONSOLE_DROVER : CONSOLE_NONE;
}

void console_access_note_request(struct client *client)
{
    client->record->console = (uint8_t)console_asked_for(client);
    login_of(client)->is_console = client->record->console != CONSOLE_NONE;
}

struct span console_access_admit(struct client *client)
{
    const struct login *login = login_of(client);
    struct client_record *record = client->record;
    if (login->startup.replication ||
        !(is_listed(client) || login->config->settings->auth_type == AUTH_TYPE_ANY)) {
        client->process->shared->login_failures++;
        client_fail(client, "08P01", "not allowed");
        return span_of(NULL, 0);
    }
    client->database = console_database(record->console);
    record->is_own_user = console_access_is_own_user(client);
    record->is_console = true;
    return record->console == CONSOLE_PGBOUNCER
               ? span_of(pgbouncer_parameters, sizeof pgbouncer_parameters)
               : span_of(drover_parameters, sizeof drover_parameters);
}
