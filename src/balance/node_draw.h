/* node_draw.h - draws the node for one read: by weight, or as a redirect list says. */
#pragma once

#include "backend_pool/pool.h"
#include "cluster/standbys.h"
#include "config/read_rules.h"

struct draw {
    const struct node *standby; /* NULL for the primary */
    /* Then: whether a standby that is left out would have had the read, and why it is left out. */
    bool has_fallen_back;
    enum fallback reason;
};

/* `pool` is the client's own, and its route has a primary. `redirect` may be NULL. */
struct draw node_draw(struct pool *pool, const struct redirect *redirect,
                      const struct freshness *needed);

/* That of the pool's backends on a standby. */
struct pool_key standby_pool_key(const struct pool *pool, const struct node *standby);
