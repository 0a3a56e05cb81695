#include "monitor/dns_watch.h"

#include "base/clock.h"
#include "cluster/nodes.h"
#include "io/endpoint.h"

#include <stdio.h>

struct name_lookup {
    struct endpoints endpoints; /* first, for endpoints_resolve() */
    uint64_t address;
    int64_t began_at;
};

static bool leads_to(const struct backend_record *backend, uint64_t address)
{
    return backend->slot >= SLOT_HELD && backend->address == address;
}

static bool has_backends(const struct shared *shared, uint64_t address)
{
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++)
        if (leads_to(&shared->backends.records[i], address))
            return true;
    return false;
}

static void evict_strays(const struct dns_watch *watch, const struct name_lookup *lookup)
{
    const struct process *process = watch->process;
    struct shared *shared = process->shared;
    int count = user_lookup_close_strays(watch->users, lookup->address, &lookup->endpoints);
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        struct backend_record *backend = &shared->backends.records[i];
        if (leads_to(backend, lookup->address) && backend->dialed_at < lookup->began_at &&
            !backend->evicted_at && !endpoints_have(&lookup->endpoints, backend->endpoint_hash)) {
            process_evict_backend(process, backend, clock_now_us());
            count++;
        }
    }
    if (!count)
        return;
    /* What the old server said of logins is no word of the new one's. */
    shared->logins_changed_at = clock_now_us();
    log_message(LEVEL_LOG,
                "the host name %s has another address now: %d backend%s will be replaced",
                lookup->endpoints.host, count, count == 1 ? "" : "s");
}

static void go_on(struct dns_watch *watch);

static void on_resolved(void *job, void *context)
{
    const struct name_lookup *lookup = job;
    struct dns_watch *watch = context;
    watch->lookup = NULL;
    if (lookup->endpoints.count)
        evict_strays(watch, lookup);
    go_on(watch);
}

static void look_up(struct dns_watch *watch, const struct node *node)
{
    struct name_lookup lookup = { .endpoints.port = node->port,
                                  .address = node_address(node),
                                  .began_at = clock_now_us() };
    (void)snprintf(lookup.endpoints.host, sizeof lookup.endpoints.host, "%s", node->hostname);
    if (!endpoints_parse(&lookup.endpoints) &&
        (has_backends(watch->process->shared, lookup.address) ||
         user_lookup_uses(watch->users, lookup.address)))
        watch->lookup = offload_start(&watch->process->loop, &lookup, sizeof lookup,
                                      endpoints_resolve, on_resolved, watch);
}

static void on_timer(evutil_socket_t fd, short what, void *watch)
{
    (void)fd, (void)what;
    go_on(watch);
}

static bool await_next_round(struct dns_watch *watch)
{
    int64_t period = watch->process->settings->dns_max_ttl;
    watch->cluster = watch->node = 0;
    return !period || loop_set_timer(&watch->process->loop, &watch->timer, period, on_timer, watch);
}

/* One name at a time, so that a resolver that hangs takes one thread. */
static void go_on(struct dns_watch *watch)
{
    const struct routes *routes = &watch->process->settings->routes;
    while (!watch->lookup && watch->cluster < routes->cluster_count) {
        const struct cluster *cluster = routes->clusters[watch->cluster];
        look_up(watch, &cluster->nodes[watch->node]);
        watch->node = (watch->node + 1) % cluster->node_count;
        watch->cluster += watch->node == 0;
    }
    if (!watch->lookup)
        await_next_round(watch);
}

bool dns_watch_start(struct dns_watch *watch, struct process *monitor, struct user_lookup *users)
{
    dns_watch_stop(watch);
    watch->process = monitor;
    watch->users = users;
    return await_next_round(watch);
}

void dns_watch_stop(struct dns_watch *watch)
{
    offload_abandon(&watch->lookup);
    loop_drop_event(&watch->timer);
}
