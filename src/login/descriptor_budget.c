#include "login/descriptor_budget.h"

#include <sys/param.h>
#include <sys/resource.h>

/* An operator may change the limit of a running process. */
#define LIMIT_FRESH_FOR_US (100 * US_PER_MS)
/* Listeners, the log, the mailbox, and short connections to the server. */
enum { OWN_DESCRIPTORS = 32, FEWEST_ARRIVALS = 8, MOST_ARRIVALS = 128 };

/* Each may need a second one, for a cancel request or a tunnel. */
static int64_t for_backends(const struct pools *pools)
{
    const struct settings *settings = pools->process->settings;
    /* One pool more than there are, for the next user or database. */
    int64_t backends = (int64_t)settings->pool_size * (HASH_COUNT(pools->by_key) + 1);
    if (settings->max_backend_connections)
        backends = MIN(backends, settings->max_backend_connections);
    return pools->process->role == PROCESS_WORKER ? 2 * backends + settings->num_workers : 0;
}

struct descriptor_shares descriptor_budget_shares(struct descriptor_budget *budget,
                                                  const struct pools *pools)
{
    int64_t now = clock_now_us();
    struct rlimit files;
    if (now - budget->limit_read_at > LIMIT_FRESH_FOR_US && getrlimit(RLIMIT_NOFILE, &files) == 0)
        *budget = (struct descriptor_budget){ (int64_t)MIN(files.rlim_cur, INT32_MAX), now };

    int64_t limit = budget->limit, backends = for_backends(pools);
    int64_t arrivals = MIN(MAX(limit / 16, FEWEST_ARRIVALS), MOST_ARRIVALS);
    int64_t clients = limit - OWN_DESCRIPTORS - arrivals - MIN(backends, limit / 4);
    clients = MAX(clients, limit / 8);
    /* In the lobby a TLS client has both ends of a tunnel beside its socket. */
    if (pools->process->role == PROCESS_LOBBY)
        clients -= 2 * (int64_t)pools->process->tunnel_count;
    return (struct descriptor_shares){ limit, clients, arrivals };
}
