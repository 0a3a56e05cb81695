#include "admin/posted_routes.h"

#include "cluster/standbys.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static void post_cluster(struct route_tables *tables, const struct settings *settings,
                         const struct cluster *cluster)
{
    tables->clusters[tables->count.clusters++] = (struct posted_cluster){
        .id = cluster->id,
        .first_node = tables->count.nodes,
        .node_count = cluster->node_count,
        .fixed_primary = cluster->fixed_primary ? cluster->fixed_primary->id : NO_NODE,
        .choice = cluster->choice,
        .is_watched = nodes_are_watched(cluster),
        .balances_reads = standbys_are_used(settings, cluster),
    };
    for (size_t i = 0; i < cluster->node_count; i++) {
        const struct node *node = &cluster->nodes[i];
        assert(tables->count.nodes < ARRAY_LENGTH(tables->nodes));
        struct posted_node *posted = &tables->nodes[tables->count.nodes++];
        *posted = (struct posted_node){ .id = node->id,
                                        .port = node->port,
                                        .address = node_address(node),
                                        .weight = node->weight };
        (void)snprintf(posted->hostname, HOST_SIZE, "%s", node->hostname);
    }
}

static void post_route(struct route_tables *tables, const struct route_entry *entry)
{
    struct posted_route *route = &tables->routes[tables->count.routes++];
    *route = (struct posted_route){ .overrides = entry->overrides };
    name_copy(route->name, entry->name);
    name_copy(route->dbname, entry->dbname);
    name_copy(route->user, entry->user);
    while (route->cluster + 1 < tables->count.clusters &&
           tables->clusters[route->cluster].id != entry->cluster->id)
        route->cluster++;
    struct posted_cluster *cluster = &tables->clusters[route->cluster];
    if (cluster->id != NUMBERED_CLUSTER_ID && !cluster->name[0])
        name_copy(cluster->name, entry->name);
}

void route_tables_fill(struct route_tables *tables, const struct settings *settings)
{
    const struct routes *routes = &settings->routes;
    tables->count = (struct posted_counts){ 0 };
    for (size_t i = 0; i < MIN(routes->cluster_count, ARRAY_LENGTH(tables->clusters)); i++)
        post_cluster(tables, settings, routes->clusters[i]);
    for (size_t i = 0; i < MIN(routes->entry_count, ARRAY_LENGTH(tables->routes)); i++)
        post_route(tables, &routes->entries[i]);
    for (size_t i = 0; i < MIN(routes->user_count, ARRAY_LENGTH(tables->users)); i++) {
        struct posted_user *user = &tables->users[tables->count.users++];
        name_copy(user->name, routes->users[i].name);
        user->overrides = routes->users[i].overrides;
    }
}

/* Never NULL for want of elements. */
static void *copy_array(const void *from, size_t count, size_t size)
{
    void *copy = malloc((count + 1) * size);
    return copy ? memcpy(copy, from, count * size) : NULL;
}

#define COPY(field) \
    (copy->field = copy_array(tables->field, copy->count.field, sizeof tables->field[0]))

bool posted_routes_copy(struct posted_routes *copy, const struct route_tables *tables)
{
    posted_routes_free(copy);
    copy->count = tables->count;
    return COPY(nodes) && COPY(clusters) && COPY(routes) && COPY(users);
}

void posted_routes_free(struct posted_routes *copy)
{
    free(copy->nodes);
    free(copy->clusters);
    free(copy->routes);
    free(copy->users);
    *copy = (struct posted_routes){ 0 };
}

/* A route and a user both start with their name. */
static int compare_names(const void *name, const void *element)
{
    return strcmp(name, element);
}

const struct posted_route *posted_routes_find(const struct posted_routes *posted, const char *name)
{
    size_t count = posted->count.routes, size = sizeof *posted->routes;
    const struct posted_route *own = bsearch(name, posted->routes, count, size, compare_names);
    return own ? own : bsearch(ANY_DATABASE, posted->routes, count, size, compare_names);
}

const struct posted_user *posted_routes_find_user(const struct posted_routes *posted,
                                                  const char *name)
{
    return bsearch(name, posted->users, posted->count.users, sizeof *posted->users, compare_names);
}

struct pool_overrides overrides_over(struct pool_overrides own, struct pool_overrides inherited)
{
    union {
        struct pool_overrides all;
        int64_t each[sizeof own / sizeof(int64_t)];
    } result = { own }, others = { inherited };
    for (size_t i = 0; i < ARRAY_LENGTH(result.each); i++)
        if (result.each[i] == NOT_SET)
            result.each[i] = others.each[i];
    return result.all;
}
