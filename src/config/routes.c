#include "config/routes.h"

#include "base/hash.h"
#include "config/settings_store.h"

#include <stdlib.h>

struct pool_overrides routes_no_overrides(void)
{
    struct pool_overrides overrides;
    _Static_assert(NOT_SET == -1, "every bit of it is set");
    memset(&overrides, 0xff, sizeof overrides);
    return overrides;
}

struct route_entry routes_blank_entry(struct settings *settings, const char *name)
{
    return (struct route_entry){ .name = name,
                                 .dbname = "",
                                 .cluster = &settings->numbered,
                                 .user = "",
                                 .password = "",
                                 .auth_user = "",
                                 .auth_query = "",
                                 .auth_database = "",
                                 .connect_query = "",
                                 .overrides = routes_no_overrides() };
}

struct cluster *routes_new_cluster(struct settings *settings, const struct node *nodes,
                                   size_t count, enum node_choice choice)
{
    struct cluster *cluster = settings_allocate(settings, sizeof *cluster);
    struct node *copies = settings_allocate(settings, count * sizeof *copies);
    if (!cluster || !copies)
        return NULL;
    uint64_t id = choice;
    for (size_t i = 0; i < count; i++) {
        copies[i] = nodes[i];
        id = hash_unseeded(id + (uint64_t)nodes[i].port, span_of_text(nodes[i].hostname));
    }
    *cluster = (struct cluster){ .id = id | UINT64_C(1) << 63,
                                 .nodes = copies,
                                 .node_count = count,
                                 .fixed_primary = count == 1 ? copies : NULL,
                                 .choice = count == 1 ? NODE_CHOICE_PRIMARY : choice };
    return cluster;
}

static void fill_in_nodes(const struct settings *settings, const struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->node_count; i++) {
        struct node *node = &cluster->nodes[i], given = *node;
        *node = settings->every_node;
        node->id = (int)i;
        node->cluster = cluster;
        node->hostname = given.hostname;
        node->port = given.port;
    }
}

static struct cluster *enter_cluster(struct settings *settings, struct cluster *cluster)
{
    struct routes *routes = &settings->routes;
    for (size_t i = 0; i < routes->cluster_count; i++)
        if (routes->clusters[i]->id == cluster->id)
            return routes->clusters[i];
    routes->clusters[routes->cluster_count++] = cluster;
    if (cluster != &settings->numbered)
        fill_in_nodes(settings, cluster);
    return cluster;
}

/* Both kinds of entry begin with their name. */
static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void routes_complete(struct settings *settings)
{
    struct routes *routes = &settings->routes;
    settings->numbered.id = NUMBERED_CLUSTER_ID;
    for (size_t i = 0; i < settings->numbered.node_count; i++)
        settings->numbered.nodes[i].cluster = &settings->numbered;
    if (!routes->has_section &&
        (routes->entries = settings_allocate(settings, sizeof *routes->entries)))
        routes->entries[routes->entry_count++] = routes_blank_entry(settings, ANY_DATABASE);
    routes->home = routes_blank_entry(settings, HOME_ROUTE);
    routes->home.dbname = "postgres";
    struct cluster *first_in_file = NULL;
    if (routes->entries && routes->entry_count) {
        first_in_file = routes->entries[0].cluster;
        qsort(routes->entries, routes->entry_count, sizeof *routes->entries, compare_names);
    }
    if (routes->user_count)
        qsort(routes->users, routes->user_count, sizeof *routes->users, compare_names);

    routes->clusters = (struct cluster **)settings_allocate(settings, (routes->entry_count + 1) *
                                                                          sizeof(struct cluster *));
    if (!routes->clusters || !routes->entries)
        return;
    for (size_t i = 0; i < routes->entry_count; i++)
        if (routes->entries[i].cluster == &settings->numbered)
            enter_cluster(settings, &settings->numbered);
    for (struct route_entry *entry = routes->entries; entry < routes->entries + routes->entry_count;
         entry++) {
        entry->cluster = enter_cluster(settings, entry->cluster);
        if (*entry->user && !entry->cluster->forced && entry->cluster != &settings->numbered)
            entry->cluster->forced = entry;
    }
    if (first_in_file && routes->clusters[0] != &settings->numbered)
        routes->home.cluster = enter_cluster(settings, first_in_file);
}

static bool needs_workers(const struct pool_overrides *overrides)
{
    return overrides->pool_mode > POOL_MODE_SESSION || overrides->pool_size != NOT_SET ||
           overrides->min_pool_size > 0 || overrides->reserve_pool_size > 0 ||
           overrides->max_connections > 0 || overrides->max_client_connections > 0;
}

bool routes_need_workers(const struct routes *routes)
{
    bool needs = false;
    for (size_t i = 0; i < routes->entry_count; i++)
        needs |= needs_workers(&routes->entries[i].overrides);
    for (size_t i = 0; i < routes->user_count; i++)
        needs |= needs_workers(&routes->users[i].overrides);
    return needs;
}

static const void *find(const char *name, const void *entries, size_t count, size_t size)
{
    return count ? bsearch((const void *)&name, entries, count, size, compare_names) : NULL;
}

const struct route_entry *settings_find_route(const struct settings *settings, const char *name)
{
    const struct routes *routes = &settings->routes;
    if (strcmp(name, HOME_ROUTE) == 0)
        return &routes->home;
    const struct route_entry *entry =
        find(name, routes->entries, routes->entry_count, sizeof *entry);
    return entry ? entry : find(ANY_DATABASE, routes->entries, routes->entry_count, sizeof *entry);
}

const struct user_entry *settings_find_user(const struct settings *settings, const char *name)
{
    const struct routes *routes = &settings->routes;
    return find(name, routes->users, routes->user_count, sizeof *routes->users);
}

const struct node *cluster_node(const struct cluster *cluster, int id)
{
    for (size_t i = 0; i < cluster->node_count; i++)
        if (cluster->nodes[i].id == id)
            return &cluster->nodes[i];
    return NULL;
}

bool cluster_has_standbys(const struct settings *settings, const struct cluster *cluster)
{
    return cluster->node_count > 1 && cluster->choice == NODE_CHOICE_PRIMARY &&
           (cluster != &settings->numbered ||
            settings->backend_clustering_mode == CLUSTERING_STREAMING);
}
