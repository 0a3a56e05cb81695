#include "monitor/lookup_place.h"

static const char *first_set(const char *text, const char *otherwise)
{
    return *text ? text : otherwise;
}

/*
 * For PgBouncer auth_dbname is a name as clients ask for it, and the default is the client's own.
 * In drover.conf it is a database on the route's own servers, unless the route names another entry.
 */
static const struct route_entry *find_database(const struct settings *settings, const char *route,
                                               const struct route_entry *entry,
                                               struct lookup_place *place)
{
    const char *name = first_set(entry->auth_database, settings->auth_database);
    if (settings->is_pgbouncer)
        name = first_set(name, route);
    const struct route_entry *named = *name ? settings_find_route(settings, name) : NULL;
    bool leads_there = settings->is_pgbouncer ||
                       (*entry->auth_database && named && strcmp(named->name, name) == 0);
    name_copy(place->route, leads_there ? name : route);
    name_copy(place->database, leads_there ? route_entry_dbname(named, name) : name);
    return leads_there ? named : entry;
}

bool lookup_place_find(const struct settings *settings, const char *route,
                       struct lookup_place *place)
{
    const struct route_entry *entry = settings_find_route(settings, route);
    if (!entry)
        return false;
    place->user = first_set(entry->auth_user, settings->auth_user);
    place->query = first_set(entry->auth_query, settings->auth_query);
    if (!*place->user || !(entry = find_database(settings, route, entry, place)))
        return false;
    place->cluster = entry->cluster->id;
    place->key =
        CACHE_KEY(span_of(&place->cluster, sizeof place->cluster), span_of_text(place->database),
                  span_of_text(place->user), span_of_text(place->query));
    return place->key.valid;
}
