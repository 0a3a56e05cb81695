#include "balance/node_draw.h"

#include "base/clock.h"

#include <stdlib.h>

struct candidates {
    const struct cluster *cluster;
    const struct node *primary;
    /* By a node's place in the cluster: FALLBACKS if it may have the read, or else why not. */
    uint8_t flaws[MAX_NODES];
};

/* From 0 up to 1. */
static double random_share(void)
{
    static unsigned short state[3];
    if (!state[0] && !state[1])
        memcpy(state, &(int64_t){ clock_now_us() | 1 }, sizeof state);
    return erand48(state);
}

struct pool_key standby_pool_key(const struct pool *pool, const struct node *standby)
{
    struct pool_key key = pool->owner.key;
    key.standby = (uint8_t)(standby->id + 1);
    return key;
}

static enum fallback flaw_of(struct pool *pool, const struct node *node, uint64_t primary,
                             const struct freshness *needed)
{
    const struct process *process = pool->owner.process;
    const struct read_record *record = standbys_record(process->shared, node_address(node));
    if (!standby_is_usable(record, primary))
        return FALLBACK_UNAVAILABLE;
    if (standby_lags(record, needed, process->settings->standby_wait_timeout))
        return FALLBACK_LAG;
    struct pool_key key = standby_pool_key(pool, node);
    const struct pool *there = pool_find(pool->pools, &key);
    return there && there->shunned_until > needed->known_at ? there->shunned_for : FALLBACKS;
}

/* Which nodes a draw is among. */
struct field {
    bool has_primary, has_standbys, has_flawed;
    int except; /* a node's number, or NO_NODE */
};

static double weight_in(const struct candidates *all, struct field field, size_t place)
{
    const struct node *node = &all->cluster->nodes[place];
    bool is_in = node == all->primary
                     ? field.has_primary
                     : field.has_standbys && (field.has_flawed || all->flaws[place] == FALLBACKS);
    return is_in && node->id != field.except ? node->weight : 0;
}

/* NULL if none of them has any weight. */
static const struct node *draw_by_weight(const struct candidates *all, struct field field)
{
    const struct node *drawn = NULL;
    double total = 0;
    for (size_t i = 0; i < all->cluster->node_count; i++) {
        double weight = weight_in(all, field, i);
        total += weight;
        if (weight > 0 && random_share() * total < weight)
            drawn = &all->cluster->nodes[i];
    }
    return drawn;
}

static bool is_flawed(const struct candidates *all, const struct node *node)
{
    return node && node != all->primary && all->flaws[node - all->cluster->nodes] != FALLBACKS;
}

/* The share of a standby that is left out goes to the others, by their weights. */
static struct draw draw_among(const struct candidates *all, struct field field,
                              const struct node *preferred)
{
    field.has_flawed = true;
    const struct node *first = preferred ? preferred : draw_by_weight(all, field), *node = first;
    field.has_flawed = false;
    if (is_flawed(all, first))
        node = draw_by_weight(all, field);
    if (node && node != all->primary)
        return (struct draw){ .standby = node };
    return (struct draw){ .has_fallen_back = is_flawed(all, first),
                          .reason = first ? all->flaws[first - all->cluster->nodes] : 0 };
}

struct draw node_draw(struct pool *pool, const struct redirect *redirect,
                      const struct freshness *needed)
{
    const struct route *route = route_now(&pool->owner.route);
    struct candidates all = { .cluster = route->entry->cluster, .primary = route->primary };
    uint64_t primary = node_address(all.primary);
    for (size_t i = 0; i < all.cluster->node_count; i++)
        if (&all.cluster->nodes[i] != all.primary)
            all.flaws[i] = (uint8_t)flaw_of(pool, &all.cluster->nodes[i], primary, needed);

    struct field field = { .has_primary = true, .has_standbys = true, .except = NO_NODE };
    if (!redirect || redirect->target == TARGET_ANY)
        return draw_among(&all, field, NULL);
    bool is_redirected = random_share() < redirect->ratio;
    if (redirect->target == TARGET_STANDBY) {
        field.has_standbys = is_redirected;
        field.has_primary = !is_redirected;
        return draw_among(&all, field, NULL);
    }
    field.except = redirect->target == TARGET_PRIMARY ? all.primary->id : redirect->target;
    return draw_among(&all, field, is_redirected ? cluster_node(all.cluster, field.except) : NULL);
}
