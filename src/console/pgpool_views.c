/*
 * pgpool_views.c - pgpool-II's SHOW commands, with its columns and words, for existing monitoring.
 * Every column is text, and what is not known is "" or 0, as there.
 */
#include "console/view.h"

#include <stdio.h>
#include <strings.h>
#include <sys/param.h>

/* So that a large max_pool cannot make millions of rows that say nothing. */
enum { MAX_EMPTY_SLOTS = 16 };

static bool may_see(const struct question *question, const char *user)
{
    return !question->only_user || strcmp(question->only_user, user) == 0;
}

static void answer_time(struct answer *answer, int64_t wall_us)
{
    answer_local_time(answer, wall_us, TIME_PLAIN);
}

static void answer_weight(struct answer *answer, const struct node_view *node)
{
    double sum = 0;
    char text[32];
    for (size_t i = 0; i < node->cluster->node_count; i++)
        sum += node->cluster->nodes[i].posted->weight;
    (void)snprintf(text, sizeof text, "%f", sum > 0 ? node->posted->weight / sum : 0);
    answer_text(answer, text);
}

static const char *role_name(const struct snapshot *snapshot, bool is_primary)
{
    if (snapshot->settings.streaming)
        return is_primary ? "primary" : "standby";
    return is_primary ? "main" : "replica";
}

/* A client sees the servers of its own database, as it would with one pgpool-II for each cluster.
 */
static bool shows_node(const struct question *question, const struct node_view *node)
{
    const struct posted_routes *posted = &question->snapshot->posted;
    const struct posted_route *route =
        question->database ? posted_routes_find(posted, question->database) : NULL;
    return !question->database ||
           (route && node->cluster->posted == &posted->clusters[route->cluster]);
}

static int64_t count_transactions(const struct snapshot *snapshot,
                                  const struct cluster_view *cluster)
{
    int64_t count = 0;
    for (size_t i = 0; i < snapshot->route_count; i++)
        if (snapshot->routes[i].cluster == cluster)
            count += snapshot->routes[i].tally.transactions.count;
    return count;
}

/* Without balancing, statements are not looked at for this. */
static int64_t count_selects(const struct snapshot *snapshot, const struct node_view *node)
{
    if (node->read_state)
        return node->reads;
    return node == node->cluster->chosen ? count_transactions(snapshot, node->cluster) : 0;
}

static const char *replication_state(const struct node_view *node)
{
    if (!node->read_state || node->is_used)
        return "";
    return node->takes_reads ? "streaming" : node->read_state;
}

static void fill_nodes(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    for (size_t i = 0; i < snapshot->node_count; i++) {
        const struct node_view *node = &snapshot->nodes[i];
        if (!shows_node(question, node))
            continue;
        const char *status = node_status_name(node->status);
        answer_int(answer, node->posted->id);
        answer_name(answer, node->posted->hostname);
        answer_int(answer, node->posted->port);
        answer_text(answer, node->is_detached                     ? "down"
                            : node->status == NODE_STATUS_UNKNOWN ? "waiting"
                                                                  : status);
        answer_text(answer, status);
        answer_weight(answer, node);
        answer_text(answer, role_name(snapshot, node->is_used && node->role != NODE_ROLE_STANDBY));
        answer_text(answer, node_role_name(node));
        answer_int(answer, count_selects(snapshot, node));
        bool is_drawn =
            node->read_state ? node->takes_reads && node->posted->weight > 0 : node->is_used;
        answer_text(answer, is_drawn ? "true" : "false");
        answer_int(answer, MAX(node->delay_bytes, 0));
        answer_text(answer, replication_state(node));
        answer_text(answer, "");
        answer_time(answer, node->changed_at);
    }
}

const struct view pool_nodes_view = {
    fill_nodes,
    { TEXT("node_id"), TEXT("hostname"), TEXT("port"), TEXT("status"), TEXT("pg_status"),
      TEXT("lb_weight"), TEXT("role"), TEXT("pg_role"), TEXT("select_cnt"),
      TEXT("load_balance_node"), TEXT("replication_delay"), TEXT("replication_state"),
      TEXT("replication_sync_state"), TEXT("last_status_change") },
};

static const char *client_status(const struct client_view *client)
{
    static const char *const names[] = {
        [CLIENT_LOGGING_IN] = "Connecting",
        [CLIENT_IDLE] = "Idle",
        [CLIENT_WAITING] = "Connecting",
        [CLIENT_ACTIVE] = "Execute command",
        [CLIENT_IDLE_IN_TRANSACTION] = "Idle in transaction",
    };
    return client ? names[client->activity] : "Wait for connection";
}

static const char *worker_status(const struct child_view *worker)
{
    if (worker->clients == 0)
        return client_status(NULL);
    return worker->state >= CHILD_ACTIVE ? "Execute command" : "Idle";
}

static void answer_child(struct answer *answer, const struct child_view *child)
{
    answer_int(answer, child->pid);
    answer_time(answer, child->started_at);
    answer_int(answer, child->served);
}

static void answer_blanks(struct answer *answer, int count)
{
    while (count-- > 0)
        answer_text(answer, "");
}

static void fill_processes(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    for (size_t i = 0; i < snapshot->child_count; i++) {
        const struct child_view *child = &snapshot->children[i];
        const struct client_view *client = child->client;
        if (client && client->user[0] && !may_see(question, client->user))
            continue;
        answer_child(answer, child);
        answer_name(answer, client ? client_database(client) : "");
        answer_name(answer, client ? client->user : "");
        if (client && client->backend) {
            answer_time(answer, snapshot->taken_at - client->backend->age);
            answer_int(answer, client->backend->uses);
        } else {
            answer_blanks(answer, 2);
        }
        answer_text(answer, client ? client_status(client) : worker_status(child));
    }
}

const struct view pool_processes_view = {
    fill_processes,
    { TEXT("pool_pid"), TEXT("start_time"), TEXT("client_connection_count"), TEXT("database"),
      TEXT("username"), TEXT("backend_connection_time"), TEXT("pool_counter"), TEXT("status") },
};

static void answer_client_times(struct answer *answer, int64_t now,
                                const struct backend_view *backend)
{
    const struct client_view *client = backend->client;
    if (client)
        answer_time(answer, now - client->age);
    else
        answer_blanks(answer, 1);
    if (backend->activity == BACKEND_IDLE)
        answer_time(answer, now - backend->activity_age);
    else
        answer_blanks(answer, 1);
    bool idle = client &&
                (client->activity == CLIENT_IDLE || client->activity == CLIENT_IDLE_IN_TRANSACTION);
    answer_int(answer, idle ? client->activity_age / US_PER_S : 0);
}

static void answer_used_slot(struct answer *answer, int64_t now, const struct backend_view *backend)
{
    const struct client_view *client = backend->client;
    char host[ADDRESS_TEXT_SIZE];
    answer_int(answer, backend->node);
    answer_name(answer, backend->pool->name.database);
    answer_name(answer, backend->pool->name.user);
    answer_time(answer, now - backend->age);
    answer_client_times(answer, now, backend);
    answer_int(answer, 3); /* the protocol's version */
    answer_int(answer, 0);
    answer_int(answer, backend->uses);
    answer_int(answer, backend->server_pid);
    answer_int(answer, client != NULL);
    answer_text(answer, client_status(client));
    answer_int(answer, client != NULL);
    answer_text(answer, client ? address_host(&client->address, host) : "");
    if (client)
        answer_int(answer, address_port(&client->address));
    answer_blanks(answer, client ? 1 : 2);
}

static void answer_empty_slot(struct answer *answer, const struct snapshot *snapshot)
{
    static const char *const rest[] = {
        "", "", "", "", "", "0", "0", "0", "0", "0", "0", "Wait for connection", "0", "", "", "",
    };
    const struct node_view *primary = snapshot->cluster_count ? snapshot->clusters[0].chosen : NULL;
    answer_int(answer, primary ? primary->posted->id : 0);
    for (size_t i = 0; i < ARRAY_LENGTH(rest); i++)
        answer_text(answer, rest[i]);
}

static void fill_slots_of(const struct question *question, struct answer *answer,
                          const struct child_view *child)
{
    const struct snapshot *snapshot = question->snapshot;
    int slot = 0;
    for (const struct backend_view *at = child->backend; at; at = at->sibling, slot++) {
        if (!may_see(question, at->pool->name.user))
            continue;
        answer_child(answer, child);
        answer_int(answer, slot);
        answer_used_slot(answer, snapshot->taken_at, at);
    }
    int slots = snapshot->settings.has_workers ? 1 : snapshot->settings.max_pool;
    for (slots = MIN(slots, slot + MAX_EMPTY_SLOTS); slot < slots; slot++) {
        answer_child(answer, child);
        answer_int(answer, slot);
        answer_empty_slot(answer, snapshot);
    }
}

static void fill_slots(const struct question *question, struct answer *answer)
{
    for (size_t i = 0; i < question->snapshot->child_count; i++)
        fill_slots_of(question, answer, &question->snapshot->children[i]);
}

const struct view pool_pools_view = {
    fill_slots,
    { TEXT("pool_pid"),
      TEXT("start_time"),
      TEXT("client_connection_count"),
      TEXT("pool_id"),
      TEXT("backend_id"),
      TEXT("database"),
      TEXT("username"),
      TEXT("backend_connection_time"),
      TEXT("client_connection_time"),
      TEXT("client_disconnection_time"),
      TEXT("client_idle_duration"),
      TEXT("majorversion"),
      TEXT("minorversion"),
      TEXT("pool_counter"),
      TEXT("pool_backendpid"),
      TEXT("pool_connected"),
      TEXT("status"),
      TEXT("load_balance_node"),
      TEXT("client_host"),
      TEXT("client_port"),
      TEXT("statement") },
};

struct search {
    const char *name;
    struct answer *answer;
};

static void answer_if_in_group(const struct setting_view *setting, void *context)
{
    const struct search *search = context;
    if (strncmp(setting->name, search->name, strlen(search->name)) != 0)
        return;
    answer_text(search->answer, setting->name);
    answer_text(search->answer, setting->value);
    answer_text(search->answer, setting->description);
}

static void fill_status(const struct question *question, struct answer *answer)
{
    struct search search = { strcmp(question->argument, "all") == 0 ? "" : question->argument,
                             answer };
    answer->values.failed |=
        !shared_settings_each_setting(question->posted, answer_if_in_group, &search);
}

const struct view pool_status_view = { fill_status,
                                       { TEXT("item"), TEXT("value"), TEXT("description") } };

static void answer_if_named(const struct setting_view *setting, void *context)
{
    const struct search *search = context;
    if (strcasecmp(setting->name, search->name) == 0)
        answer_text(search->answer, setting->value);
}

static void fill_setting(const struct question *question, struct answer *answer)
{
    struct search search = { question->argument, answer };
    if (!shared_settings_each_setting(question->posted, answer_if_named, &search))
        answer->values.failed = true;
    else if (buffer_size(&answer->values) == 0)
        answer_fail(answer, "42704", "droverd has no setting \"%s\"",
                    name_show(question->argument).text);
}

const struct view pgpool_show_view = { fill_setting, { TEXT(NULL) } };

static void fill_version(const struct question *question, struct answer *answer)
{
    (void)question;
    answer_text(answer, DROVER_VERSION " (drover)");
}

const struct view pool_version_view = { fill_version, { TEXT("pool_version") } };
