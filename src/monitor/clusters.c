#include "monitor/clusters.h"

#include "base/hash.h"
#include "monitor/primary.h"

#include <stdlib.h>

struct cluster_watch {
    uint64_t id;
    struct primary_watch *primary;
    UT_hash_handle hh;
};

static struct cluster_watch *find(const struct cluster_watches *watches, uint64_t id)
{
    struct cluster_watch *watch;
    HASH_FIND(hh, watches->by_id, &id, sizeof id, watch);
    return watch;
}

static void free_watch(struct cluster_watch *watch)
{
    primary_watch_free(watch->primary);
    free(watch);
}

/* Moves the cluster's watch over from `old`, or makes one. */
static bool keep_watching(struct cluster_watches *watches, struct cluster_watches *old,
                          struct process *monitor, const struct cluster *cluster)
{
    struct cluster_watch *watch = find(old, cluster->id);
    bool is_current = true;
    if (watch) {
        HASH_DEL(old->by_id, watch);
        is_current = primary_watch_configure(watch->primary, cluster);
    } else if ((watch = calloc(1, sizeof *watch))) {
        watch->id = cluster->id;
        watch->primary = primary_watch_new(monitor, cluster);
    } else {
        return false;
    }
    if (watch->primary)
        HASH_ADD(hh, watches->by_id, id, sizeof watch->id, watch);
    if (watch->hh.tbl)
        return is_current;
    free_watch(watch);
    return false;
}

bool cluster_watches_configure(struct cluster_watches *watches, struct process *monitor)
{
    const struct routes *routes = &monitor->settings->routes;
    struct cluster_watches old = *watches;
    bool is_whole = true;
    *watches = (struct cluster_watches){ 0 };
    for (size_t i = 0; i < routes->cluster_count; i++)
        if (routes->clusters[i]->choice == NODE_CHOICE_PRIMARY)
            is_whole &= keep_watching(watches, &old, monitor, routes->clusters[i]);
    cluster_watches_clear(&old);
    return is_whole;
}

void cluster_watches_check_now(const struct cluster_watches *watches, uint64_t id)
{
    const struct cluster_watch *watch = find(watches, id);
    if (watch)
        primary_watch_check_now(watch->primary);
}

void cluster_watches_clear(struct cluster_watches *watches)
{
    struct cluster_watch *watch = watches->by_id, *next;
    HASH_CLEAR(hh, watches->by_id);
    for (; watch; watch = next) {
        next = watch->hh.next;
        free_watch(watch);
    }
}
