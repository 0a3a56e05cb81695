/* console_views.c - the SHOW commands of the database `drover`. */
#include "console/view.h"

/* NULL if there are none. */
static void answer_pins(struct answer *answer, uint32_t pins)
{
    struct buffer names = { 0 };
    pins_describe(pins, &names);
    if (pins)
        answer_text(answer, buffer_text(&names));
    else
        answer_null(answer);
    buffer_free(&names);
}

static void answer_id(struct answer *answer, int64_t id)
{
    if (id)
        answer_int(answer, id);
    else
        answer_null(answer);
}

/* With its offset, which a script needs and pgpool-II's columns lack. */
static void answer_timestamp(struct answer *answer, int64_t wall_us)
{
    answer_local_time(answer, wall_us, TIME_WITH_OFFSET);
}

static void answer_pool_name(struct answer *answer, const struct pool_view *pool)
{
    answer_name(answer, pool->name.database);
    answer_name(answer, pool->name.user);
}

static void answer_figures(struct answer *answer, const struct tally *tally, enum figure first,
                           enum figure last)
{
    for (enum figure figure = first; figure <= last; figure++)
        answer_int(answer, tally->figures[figure]);
}

static void answer_node(struct answer *answer, const struct node_view *node)
{
    answer_text_or_null(answer, node ? name_show(node->posted->hostname).text : NULL);
    answer_id(answer, node ? node->posted->port : 0);
}

static void answer_hosts(struct answer *answer, const struct cluster_view *cluster)
{
    struct buffer hosts = { 0 };
    for (const struct node_view *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
         node++)
        buffer_printf(&hosts, "%s%s:%d", buffer_size(&hosts) ? "," : "",
                      name_show(node->posted->hostname).text, node->posted->port);
    answer_text(answer, buffer_text(&hosts));
    buffer_free(&hosts);
}

static void fill_databases(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    for (size_t i = 0; i < snapshot->route_count; i++) {
        const struct route_view *route = &snapshot->routes[i];
        answer_name(answer, route->name);
        answer_node(answer, route->cluster->chosen);
        answer_name(answer, route->dbname);
        answer_text_or_null(answer,
                            route->posted->user[0] ? name_show(route->posted->user).text : NULL);
        answer_text(answer, pool_mode_name((enum pool_mode)route->settings.pool_mode));
        answer_id(answer, snapshot->settings.has_workers ? route->settings.pool_size : 0);
        answer_int(answer, tally_clients(&route->tally));
        answer_int(answer, tally_backends(&route->tally));
        answer_bool(answer, route->paused || snapshot->paused);
        answer_bool(answer, route->disabled);
        answer_hosts(answer, route->cluster);
    }
}

const struct view databases_view = {
    fill_databases,
    { TEXT("database"), TEXT("host"), INTEGER("port"), TEXT("dbname"), TEXT("forced_user"),
      TEXT("pool_mode"), INTEGER("pool_size"), INTEGER("clients"), INTEGER("backends"),
      BOOLEAN("paused"), BOOLEAN("disabled"), TEXT("nodes") },
};

static void fill_pools(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    for (size_t i = 0; i < snapshot->pool_count; i++) {
        const struct pool_view *pool = &snapshot->pools[i];
        const struct tally *tally = &pool->tally;
        uint32_t pins = 0;
        for (int bit = 0; bit < PIN_REASONS; bit++)
            pins |= (uint32_t)(tally->pins[bit] > 0) << bit;
        answer_pool_name(answer, pool);
        answer_figures(answer, tally, FIGURE_CLIENTS_ACTIVE, FIGURE_BACKENDS_OPENING);
        answer_pins(answer, pins);
        answer_seconds(answer, tally->oldest_wait_us);
        answer_bool(answer, snapshot->paused || (pool->route && pool->route->paused));
        answer_text(answer, pool_mode_name(pool->mode));
        answer_id(answer, snapshot->settings.has_workers ? pool->size : 0);
        answer_node(answer, pool->route ? pool->route->cluster->chosen : NULL);
        answer_text_or_null(answer, pool->route ? name_show(pool->route->dbname).text : NULL);
        answer_text_or_null(answer, wait_cause_name(pool));
    }
    if (snapshot->lobby_waiting)
        answer_notice(answer, "waiting for a free child: %lld, the oldest for %.3f s",
                      (long long)snapshot->lobby_waiting,
                      (double)snapshot->lobby_oldest_wait_us / US_PER_S);
}

const struct view pools_view = {
    fill_pools,
    { TEXT("database"), TEXT("user"), INTEGER("clients_active"), INTEGER("clients_waiting"),
      INTEGER("clients_idle"), INTEGER("idle_in_transaction"), INTEGER("backends_active"),
      INTEGER("backends_idle"), INTEGER("backends_pinned"), INTEGER("backends_opening"),
      TEXT("pin_reasons"), REAL("oldest_wait_seconds"), BOOLEAN("paused"), TEXT("pool_mode"),
      INTEGER("pool_size"), TEXT("host"), INTEGER("port"), TEXT("dbname"), TEXT("wait_cause") },
};

static void fill_clients(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    for (size_t i = 0; i < snapshot->client_count; i++) {
        const struct client_view *client = &snapshot->clients[i];
        char host[ADDRESS_TEXT_SIZE];
        answer_int(answer, (int64_t)client->id);
        answer_name(answer, client_database(client));
        answer_name(answer, client->user);
        answer_name(answer, client->application);
        answer_text(answer, client_state_name(client));
        answer_seconds(answer, client->activity_age);
        answer_id(answer, client->backend ? client->backend->server_pid : 0);
        answer_pins(answer, client->pins);
        answer_text(answer, address_host(&client->address, host));
        answer_id(answer, address_port(&client->address));
        answer_bool(answer, client->tls);
        answer_timestamp(answer, snapshot->taken_at - client->age);
        answer_int(answer, client->pid);
    }
}

const struct view clients_view = {
    fill_clients,
    { INTEGER("id"), TEXT("database"), TEXT("user"), TEXT("application_name"), TEXT("state"),
      REAL("state_seconds"), INTEGER("backend_pid"), TEXT("pin_reasons"), TEXT("host"),
      INTEGER("port"), BOOLEAN("tls"), TEXT("connected_at"), INTEGER("child_pid") },
};

static void fill_backends(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    for (size_t i = 0; i < snapshot->backend_count; i++) {
        const struct backend_view *backend = &snapshot->backends[i];
        const struct client_view *client = backend->client;
        answer_id(answer, backend->server_pid);
        answer_pool_name(answer, backend->pool);
        answer_text(answer, backend_state_name(backend));
        answer_id(answer, client ? (int64_t)client->id : 0);
        if (client)
            answer_seconds(answer, backend->activity_age);
        else
            answer_null(answer);
        answer_pins(answer, client ? client->pins : 0);
        answer_int(answer, backend->uses);
        answer_int(answer, backend->node);
        answer_bool(answer, backend->tls);
        answer_timestamp(answer, snapshot->taken_at - backend->age);
        answer_int(answer, backend->pid);
        answer_node(answer, backend_node(backend));
    }
}

const struct view backends_view = {
    fill_backends,
    { INTEGER("backend_pid"), TEXT("database"), TEXT("user"), TEXT("state"), INTEGER("client_id"),
      REAL("held_seconds"), TEXT("pin_reasons"), INTEGER("uses"), INTEGER("node"), BOOLEAN("tls"),
      TEXT("connected_at"), INTEGER("child_pid"), TEXT("host"), INTEGER("port") },
};

static void fill_children(const struct question *question, struct answer *answer)
{
    for (size_t i = 0; i < question->snapshot->child_count; i++) {
        const struct child_view *child = &question->snapshot->children[i];
        answer_int(answer, child->pid);
        answer_text(answer, child_state_name(child->state));
        answer_int(answer, child->clients);
        answer_int(answer, child->backends);
        answer_int(answer, child->served);
        answer_int(answer, child->wasted_wakeups);
        answer_int(answer, child->generation);
        answer_timestamp(answer, child->started_at);
    }
}

const struct view children_view = {
    fill_children,
    { INTEGER("pid"), TEXT("state"), INTEGER("clients"), INTEGER("backends"), INTEGER("served"),
      INTEGER("wasted_wakeups"), INTEGER("generation"), TEXT("started_at") },
};

static void answer_counters(struct answer *answer, const struct tally *tally)
{
    answer_int(answer, tally->transactions.count);
    answer_seconds(answer, tally->transactions.total_us);
    answer_int(answer, tally->waits.count);
    answer_seconds(answer, tally->waits.total_us);
    answer_figures(answer, tally, FIGURE_LOGINS, FIGURE_WAIT_TIMEOUTS);
}

/* The first row is the whole daemon, and alone has the figures that belong to no pool. */
static void fill_stats(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    const int64_t overall[] = { snapshot->accepts,  snapshot->wasted_wakeups,
                                snapshot->recycled, snapshot->crashed,
                                snapshot->refusals, snapshot->login_failures,
                                snapshot->cancels,  snapshot->lobby_queued };
    answer_null(answer);
    answer_null(answer);
    answer_counters(answer, &snapshot->total);
    for (size_t i = 0; i < ARRAY_LENGTH(overall); i++)
        answer_int(answer, overall[i]);
    for (size_t i = 0; i < snapshot->pool_count; i++) {
        answer_pool_name(answer, &snapshot->pools[i]);
        answer_counters(answer, &snapshot->pools[i].tally);
        for (size_t blank = 0; blank < ARRAY_LENGTH(overall); blank++)
            answer_null(answer);
    }
}

const struct view stats_view = {
    fill_stats,
    { TEXT("database"), TEXT("user"), INTEGER("transactions"), REAL("transaction_seconds"),
      INTEGER("waits"), REAL("wait_seconds"), INTEGER("logins"), INTEGER("backends_opened"),
      INTEGER("backends_moved"), INTEGER("batched_statements"), INTEGER("wait_timeouts"),
      INTEGER("accepts"), INTEGER("wasted_wakeups"), INTEGER("children_recycled"),
      INTEGER("children_crashed"), INTEGER("refusals"), INTEGER("login_failures"),
      INTEGER("cancels"), INTEGER("lobby_queued") },
};

static void answer_setting(const struct setting_view *setting, void *answer)
{
    answer_text(answer, setting->name);
    answer_text(answer, setting->value);
    answer_text(answer, setting->default_value);
    answer_bool(answer, setting->needs_restart);
}

static void fill_config(const struct question *question, struct answer *answer)
{
    answer->values.failed |=
        !shared_settings_each_setting(question->posted, answer_setting, answer);
}

const struct view config_view = {
    fill_config,
    { TEXT("name"), TEXT("value"), TEXT("default"), BOOLEAN("needs_restart") },
};

static void fill_help(const struct question *question, struct answer *answer)
{
    static const char *const lines[][2] = {
        { "SHOW DATABASES", "Each name that clients may ask for, and where it leads" },
        { "SHOW POOLS", "Clients and backends of each user and database, and the oldest wait" },
        { "SHOW CLIENTS", "Each client: what it does, for how long, and on which backend" },
        { "SHOW BACKENDS", "Each backend: who holds it, for how long, and why it is pinned" },
        { "SHOW SUSPECTS",
          "Each name that leads to stored code with effects on a session, and why" },
        { "SHOW CHILDREN", "Each child process" },
        { "SHOW STATS", "Counters since the start: for the daemon, then for each pool" },
        { "SHOW CONFIG", "The settings in force" },
        { "SHOW HELP", "This list" },
        { "SHOW POOL_NODES", "Each PostgreSQL server; pgpool-II's other SHOW commands work too" },
        { "RELOAD", "Read the configuration again, and report the outcome" },
        { "RECONNECT", "Close every backend as soon as it is free. A database may follow" },
        { "WAIT_CLOSE", "Wait until that is done, also after a reload. A database may follow" },
        { "PAUSE", "Hold new transactions back, and close all backends that are not pinned. A "
                   "database may follow" },
        { "RESUME", "End a pause. A database may follow" },
        { "DISABLE database", "Refuse its new clients" },
        { "ENABLE database", "Let them in again" },
        { "DETACH node",
          "Send that standby no more reads. A database may stand before the number" },
        { "ATTACH node", "Use it again" },
        { "KILL database", "Disconnect all its clients, and pause it until RESUME" },
        { "KILL_CLIENT id", "Disconnect the client that has that id in SHOW CLIENTS" },
        { "SHUTDOWN", "Stop now; or with WAIT_FOR_SERVERS or WAIT_FOR_CLIENTS, once transactions "
                      "or sessions have ended" },
    };
    (void)question;
    for (size_t i = 0; i < ARRAY_LENGTH(lines); i++) {
        answer_text(answer, lines[i][0]);
        answer_text(answer, lines[i][1]);
    }
}

const struct view help_view = { fill_help, { TEXT("command"), TEXT("description") } };
