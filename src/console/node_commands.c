#include "console/node_commands.h"

#include "admin/names.h"
#include "admin/snapshot.h"
#include "cluster/standbys.h"

#include <stdlib.h>

/* That of the database; or with none, the only cluster or else the numbered nodes. */
static const struct cluster_view *find_cluster(const struct task *task,
                                               const struct snapshot *snapshot)
{
    const char *name = task->argument;
    const struct posted_route *route = name[0] ? posted_routes_find(&snapshot->posted, name) : NULL;
    if (route)
        return &snapshot->clusters[route->cluster];
    if (name[0])
        answer_fail(task->answer, "3D000", "no such database: %s", name_show(name).text);
    else if (snapshot->cluster_count == 1 ||
             (snapshot->cluster_count && !snapshot->clusters[0].posted->name[0]))
        return snapshot->clusters;
    else
        answer_fail(task->answer, "42725", "name a database before the node's number");
    return NULL;
}

static const struct node_view *find_node(const struct task *task, const struct snapshot *snapshot)
{
    const struct cluster_view *cluster = find_cluster(task, snapshot);
    char *end;
    long number = strtol(task->value, &end, 10);
    for (size_t i = 0; cluster && end > task->value && !*end && i < cluster->node_count; i++)
        if (cluster->nodes[i].posted->id == number)
            return &cluster->nodes[i];
    if (cluster)
        answer_fail(task->answer, "42704", "no such node: %s; SHOW POOL_NODES has the numbers",
                    name_show(task->value).text);
    return NULL;
}

static bool set_detached(const struct task *task, bool is_detached)
{
    struct snapshot *snapshot = snapshot_take(task->admin);
    const struct node_view *node = snapshot ? find_node(task, snapshot) : NULL;
    if (!snapshot) {
        answer_fail(task->answer, "53200", "out of memory");
    } else if (node && node->is_used && is_detached) {
        answer_fail(task->answer, "55000",
                    "node %d takes the writes, and only a standby can be detached",
                    node->posted->id);
    } else if (node) {
        standby_set_detached(task->admin->process, node->posted->address, is_detached);
        client_log(task->client, LEVEL_LOG, "node %d (%s:%d) is %s, at the request of %s",
                   node->posted->id, node->posted->hostname, node->posted->port,
                   is_detached ? "detached" : "attached", task->client->record->user);
    }
    snapshot_free(snapshot);
    return true;
}

bool node_detach(const struct task *task)
{
    return set_detached(task, true);
}

bool node_attach(const struct task *task)
{
    return set_detached(task, false);
}
