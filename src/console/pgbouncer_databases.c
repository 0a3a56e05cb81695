/*
 * pgbouncer_databases.c - PgBouncer's views of databases, pools and users, and its statistics. The
 * rows are sorted by name, and the console itself has one in each.
 */
#include "config/passwd.h"
#include "console/pgbouncer_views.h"
#include "relay/client.h"

#include <stdio.h>

/* A row is a pointer to a view that starts with its name, or with its database's and its user's. */
static int compare_routes(const void *one, const void *other)
{
    return strcmp((*(const struct route_view *const *)one)->name,
                  (*(const struct route_view *const *)other)->name);
}

static int compare_pools(const void *one, const void *other)
{
    return memcmp(&(*(const struct pool_view *const *)one)->name,
                  &(*(const struct pool_view *const *)other)->name, sizeof(struct pool_names));
}

static int64_t count_console_clients(const struct snapshot *snapshot)
{
    int64_t count = 0;
    for (size_t i = 0; i < snapshot->client_count; i++)
        count += snapshot->clients[i].console == CONSOLE_PGBOUNCER;
    return count;
}

typedef void route_writer(const struct question *question, struct answer *answer,
                          const struct route_view *route);

static void each_route(const struct question *question, struct answer *answer, route_writer *write)
{
    const struct snapshot *snapshot = question->snapshot;
    struct posted_route posted = { .user = PGBOUNCER_DATABASE,
                                   .overrides.pool_mode = POOL_MODE_STATEMENT };
    struct route_view console = { .name = PGBOUNCER_DATABASE,
                                  .dbname = PGBOUNCER_DATABASE,
                                  .posted = &posted,
                                  .settings = snapshot->settings.defaults,
                                  .pool_count = 1 };
    console.settings.pool_size = 2;
    console.tally.figures[FIGURE_CLIENTS_IDLE] = count_console_clients(snapshot);
    const struct route_view **rows = calloc(snapshot->route_count + 1, sizeof(struct route_view *));
    answer->values.failed |= !rows;
    if (!rows)
        return;
    size_t count = 0;
    rows[count++] = &console;
    for (size_t i = 0; i < snapshot->route_count; i++)
        if (!route_is_wildcard(&snapshot->routes[i]))
            rows[count++] = &snapshot->routes[i];
    qsort(rows, count, sizeof(struct route_view *), compare_routes);
    for (size_t i = 0; i < count; i++)
        write(question, answer, rows[i]);
    free(rows);
}

int64_t pgbouncer_count_databases(const struct snapshot *snapshot)
{
    int64_t count = 1;
    for (size_t i = 0; i < snapshot->route_count; i++)
        count += !route_is_wildcard(&snapshot->routes[i]);
    return count;
}

/* SHOW DATABASES */

static void answer_own_mode(struct answer *answer, int64_t mode)
{
    answer_text_or_null(answer, mode == NOT_SET ? NULL : pool_mode_name((enum pool_mode)mode));
}

static void answer_host_choice(struct answer *answer, const struct route_view *route)
{
    if (!route || !route->cluster || route->cluster->node_count == 1)
        answer_null(answer);
    else
        answer_text(answer,
                    route->cluster->posted->choice == NODE_CHOICE_STAY ? "disable" : "round-robin");
}

/* A pgbouncer.ini says 0 for no limit. */
static int64_t as_in_file(int64_t pool_size)
{
    return pool_size == MAX_BACKEND_CONNECTIONS ? 0 : pool_size;
}

static void write_database(const struct question *question, struct answer *answer,
                           const struct route_view *route)
{
    const struct cluster_view *cluster = route->cluster;
    struct buffer hosts = { 0 };
    for (size_t i = 0; cluster && i < cluster->node_count; i++)
        buffer_printf(&hosts, "%s%s", i ? "," : "",
                      name_show(cluster->nodes[i].posted->hostname).text);
    answer_name(answer, route->name);
    answer_text_or_null(answer, cluster ? buffer_text(&hosts) : NULL);
    buffer_free(&hosts);
    answer_int(answer,
               cluster ? cluster->nodes[0].posted->port : question->process->settings->port);
    answer_name(answer, route->dbname);
    answer_text_or_null(answer,
                        route->posted->user[0] ? name_show(route->posted->user).text : NULL);
    answer_int(answer, as_in_file(route->settings.pool_size));
    answer_int(answer, route->settings.min_pool_size);
    answer_int(answer, route->settings.reserve_pool_size);
    answer_int(answer, route->settings.backend_life_time / US_PER_S);
    answer_own_mode(answer, route->posted->overrides.pool_mode);
    answer_host_choice(answer, route);
    answer_int(answer, route->settings.max_connections);
    answer_int(answer,
               tally_backends(&route->tally) + route->tally.figures[FIGURE_BACKENDS_OPENING]);
    answer_int(answer, route->settings.max_client_connections);
    answer_int(answer, tally_clients(&route->tally));
    answer_int(answer, route->paused);
    answer_int(answer, route->disabled);
}

static void fill_databases(const struct question *question, struct answer *answer)
{
    each_route(question, answer, write_database);
}

const struct view pgbouncer_databases_view = {
    fill_databases,
    { TEXT("name"), TEXT("host"), INT4("port"), TEXT("database"), TEXT("force_user"),
      INT4("pool_size"), INT4("min_pool_size"), INT4("reserve_pool_size"), INT4("server_lifetime"),
      TEXT("pool_mode"), TEXT("load_balance_hosts"), INT4("max_connections"),
      INT4("current_connections"), INT4("max_client_connections"),
      INT4("current_client_connections"), INT4("paused"), INT4("disabled") },
};

/* SHOW POOLS */

struct server_counts {
    int64_t by_state[SERVER_GONE + 1], cancels;
};

/* A cancel request needs no place in a pool, so none ever waits; and no backend waits for a test.
 */
static void write_pool(struct answer *answer, const struct pool_view *pool,
                       const struct server_counts *servers)
{
    const struct tally *tally = &pool->tally;
    int64_t waiting = tally->figures[FIGURE_CLIENTS_WAITING];
    const int64_t figures[] = {
        tally_clients(tally) - waiting,
        waiting,
        servers->cancels,
        0,
        servers->by_state[SERVER_ACTIVE],
        servers->cancels,
        servers->by_state[SERVER_BEING_CANCELED],
        servers->by_state[SERVER_IDLE],
        0,
        servers->by_state[SERVER_TESTED],
        servers->by_state[SERVER_NEW],
        tally->oldest_wait_us / US_PER_S,
        tally->oldest_wait_us % US_PER_S,
    };
    answer_name(answer, pool->name.database);
    answer_name(answer, pool->name.user);
    for (size_t i = 0; i < ARRAY_LENGTH(figures); i++)
        answer_int(answer, figures[i]);
    answer_text(answer, pool_mode_name(pool->mode));
    answer_host_choice(answer, pool->route);
}

static void write_pools(const struct snapshot *snapshot, struct answer *answer,
                        const struct pool_view **rows, struct server_counts *servers)
{
    struct pool_view console = { .name = { PGBOUNCER_DATABASE, PGBOUNCER_DATABASE },
                                 .mode = POOL_MODE_STATEMENT };
    console.tally.figures[FIGURE_CLIENTS_IDLE] = count_console_clients(snapshot);
    for (size_t i = 0; i < snapshot->backend_count; i++) {
        const struct backend_view *backend = &snapshot->backends[i];
        struct server_counts *counts = &servers[backend->pool - snapshot->pools];
        counts->by_state[pgbouncer_server_state(backend)]++;
        counts->cancels += backend->is_cancelled;
    }
    size_t count = 0;
    rows[count++] = &console;
    for (size_t i = 0; i < snapshot->pool_count; i++)
        if (snapshot->pools[i].route)
            rows[count++] = &snapshot->pools[i];
    qsort(rows, count, sizeof(struct pool_view *), compare_pools);
    for (size_t i = 0; i < count; i++)
        write_pool(answer, rows[i],
                   &servers[rows[i] == &console ? snapshot->pool_count
                                                : (size_t)(rows[i] - snapshot->pools)]);
}

static void fill_pools(const struct question *question, struct answer *answer)
{
    size_t room = question->snapshot->pool_count + 1;
    const struct pool_view **rows = calloc(room, sizeof(struct pool_view *));
    struct server_counts *servers = calloc(room, sizeof *servers);
    if (rows && servers)
        write_pools(question->snapshot, answer, rows, servers);
    else
        answer->values.failed = true;
    free(rows);
    free(servers);
}

int64_t pgbouncer_count_pools(const struct snapshot *snapshot)
{
    int64_t count = 1;
    for (size_t i = 0; i < snapshot->pool_count; i++)
        count += snapshot->pools[i].route != NULL;
    return count;
}

const struct view pgbouncer_pools_view = {
    fill_pools,
    { TEXT("database"), TEXT("user"), INT4("cl_active"), INT4("cl_waiting"),
      INT4("cl_active_cancel_req"), INT4("cl_waiting_cancel_req"), INT4("sv_active"),
      INT4("sv_active_cancel"), INT4("sv_being_canceled"), INT4("sv_idle"), INT4("sv_used"),
      INT4("sv_tested"), INT4("sv_login"), INT4("maxwait"), INT4("maxwait_us"), TEXT("pool_mode"),
      TEXT("load_balance_hosts") },
};

/* SHOW USERS */

struct user_row {
    const char *name;
    int64_t backends, clients;
};

static void mention(struct buffer *mentions, struct user_row row)
{
    if (row.name[0])
        buffer_append(mentions, &row, sizeof row);
}

static void mention_name(const char *name, void *mentions)
{
    mention(mentions, (struct user_row){ .name = name });
}

static int compare_users(const void *one, const void *other)
{
    return strcmp(((const struct user_row *)one)->name, ((const struct user_row *)other)->name);
}

/* Everybody whom the files name or who is connected. Returns how many rows `mentions` starts with.
 */
static size_t gather_users(const struct question *question, struct buffer *mentions)
{
    const struct snapshot *snapshot = question->snapshot;
    mention_name(PGBOUNCER_DATABASE, mentions);
    mention_name(question->process->settings->auth_user, mentions);
    passwd_each_user(question->process->config->passwords, mention_name, mentions);
    for (size_t i = 0; i < snapshot->posted.count.users; i++)
        mention_name(snapshot->posted.users[i].name, mentions);
    for (size_t i = 0; i < snapshot->posted.count.routes; i++)
        mention_name(snapshot->posted.routes[i].user, mentions);
    for (const struct pool_view *pool = snapshot->pools;
         pool < snapshot->pools + snapshot->pool_count; pool++)
        mention(mentions,
                (struct user_row){ pool->name.user,
                                   .backends = tally_backends(&pool->tally) +
                                               pool->tally.figures[FIGURE_BACKENDS_OPENING] });
    for (size_t i = 0; i < snapshot->client_count; i++)
        if (snapshot->clients[i].activity != CLIENT_LOGGING_IN)
            mention(mentions, (struct user_row){ snapshot->clients[i].user, .clients = 1 });
    if (mentions->failed)
        return 0;

    struct user_row *rows = (void *)mentions->data;
    size_t total = buffer_size(mentions) / sizeof *rows, last = 0;
    qsort(rows, total, sizeof *rows, compare_users);
    for (size_t i = 1; i < total; i++) {
        if (strcmp(rows[i].name, rows[last].name) != 0) {
            rows[++last] = rows[i];
        } else {
            rows[last].backends += rows[i].backends;
            rows[last].clients += rows[i].clients;
        }
    }
    return last + 1;
}

int64_t pgbouncer_count_users(const struct question *question)
{
    struct buffer mentions = { 0 };
    size_t count = gather_users(question, &mentions);
    buffer_free(&mentions);
    return count ? (int64_t)count : -1;
}

static void answer_own_size(struct answer *answer, int64_t size)
{
    char text[24] = "";
    if (size != NOT_SET)
        (void)snprintf(text, sizeof text, "%9d", (int)as_in_file(size));
    answer_text(answer, text);
}

static void fill_users(const struct question *question, struct answer *answer)
{
    const struct settings *settings = question->process->settings;
    struct buffer mentions = { 0 };
    size_t count = gather_users(question, &mentions);
    const struct user_row *rows = (void *)mentions.data;
    answer->values.failed |= !count;
    for (size_t i = 0; i < count; i++) {
        const struct user_entry *entry = settings_find_user(settings, rows[i].name);
        struct pool_overrides own = entry ? entry->overrides : routes_no_overrides();
        answer_name(answer, rows[i].name);
        answer_own_size(answer, own.pool_size);
        answer_own_size(answer, own.reserve_pool_size);
        answer_own_mode(answer, own.pool_mode);
        answer_int(answer, own.max_connections != NOT_SET ? own.max_connections
                                                          : settings->max_user_connections);
        answer_int(answer, rows[i].backends);
        answer_int(answer, max_clients_of_user(settings, rows[i].name));
        answer_int(answer, rows[i].clients);
    }
    buffer_free(&mentions);
}

const struct view pgbouncer_users_view = {
    fill_users,
    { TEXT("name"), TEXT("pool_size"), TEXT("reserve_pool_size"), TEXT("pool_mode"),
      INT4("max_user_connections"), INT4("current_connections"),
      INT4("max_user_client_connections"), INT4("current_client_connections") },
};

/* The statistics. Their columns are in the order of enum traffic. */

static void write_traffic(const struct question *question, struct answer *answer,
                          const struct route_view *route, bool totals, bool averages)
{
    const struct traffic_counts *counts = &route->tally.traffic;
    if (!route->pool_count)
        return;
    answer_name(answer, route->name);
    for (int kind = 0; totals && kind < TRAFFIC_KINDS; kind++)
        answer_int(answer, counts->total[kind]);
    for (int kind = 0; averages && kind < TRAFFIC_KINDS; kind++)
        answer_int(answer, traffic_average(counts, kind, question->snapshot->stats_span_us));
}

static void write_stats(const struct question *question, struct answer *answer,
                        const struct route_view *route)
{
    write_traffic(question, answer, route, strcasecmp(question->argument, "stats_averages") != 0,
                  strcasecmp(question->argument, "stats_totals") != 0);
}

static void fill_stats(const struct question *question, struct answer *answer)
{
    each_route(question, answer, write_stats);
}

const struct view pgbouncer_stats_view = {
    fill_stats,
    { TEXT("database"),
      NUMERIC("total_server_assignment_count"),
      NUMERIC("total_xact_count"),
      NUMERIC("total_query_count"),
      NUMERIC("total_received"),
      NUMERIC("total_sent"),
      NUMERIC("total_xact_time"),
      NUMERIC("total_query_time"),
      NUMERIC("total_wait_time"),
      NUMERIC("total_client_parse_count"),
      NUMERIC("total_server_parse_count"),
      NUMERIC("total_bind_count"),
      NUMERIC("avg_server_assignment_count"),
      NUMERIC("avg_xact_count"),
      NUMERIC("avg_query_count"),
      NUMERIC("avg_recv"),
      NUMERIC("avg_sent"),
      NUMERIC("avg_xact_time"),
      NUMERIC("avg_query_time"),
      NUMERIC("avg_wait_time"),
      NUMERIC("avg_client_parse_count"),
      NUMERIC("avg_server_parse_count"),
      NUMERIC("avg_bind_count") },
};

const struct view pgbouncer_stats_totals_view = {
    fill_stats,
    { TEXT("database"), NUMERIC("server_assignment_count"), NUMERIC("xact_count"),
      NUMERIC("query_count"), NUMERIC("bytes_received"), NUMERIC("bytes_sent"),
      NUMERIC("xact_time"), NUMERIC("query_time"), NUMERIC("wait_time"),
      NUMERIC("client_parse_count"), NUMERIC("server_parse_count"), NUMERIC("bind_count") },
};

const struct view pgbouncer_stats_averages_view = {
    fill_stats,
    { TEXT("database"), NUMERIC("server_assignment_count"), NUMERIC("xact_count"),
      NUMERIC("query_count"), NUMERIC("bytes_received"), NUMERIC("bytes_sent"),
      NUMERIC("xact_time"), NUMERIC("query_time"), NUMERIC("wait_time"),
      NUMERIC("avg_client_parse_count"), NUMERIC("avg_server_parse_count"),
      NUMERIC("avg_bind_count") },
};

static void fill_totals(const struct question *question, struct answer *answer)
{
    static const char *const names[TRAFFIC_KINDS] = {
        "server_assignment_count",
        "xact_count",
        "query_count",
        "client_bytes",
        "server_bytes",
        "xact_time",
        "query_time",
        "wait_time",
        "ps_client_parse_count",
        "ps_server_parse_count",
        "ps_bind_count",
    };
    const struct snapshot *snapshot = question->snapshot;
    const struct traffic_counts *counts = &snapshot->total.traffic;
    for (int row = 0; row < 2 * TRAFFIC_KINDS; row++) {
        enum traffic kind = row % TRAFFIC_KINDS;
        bool is_total = row < TRAFFIC_KINDS;
        char name[NAME_SIZE];
        (void)snprintf(name, sizeof name, "%s_%s", is_total ? "total" : "avg", names[kind]);
        answer_text(answer, name);
        answer_int(answer, is_total ? counts->total[kind]
                                    : traffic_average(counts, kind, snapshot->stats_span_us));
    }
}

const struct view pgbouncer_totals_view = { fill_totals, { TEXT("name"), NUMERIC("value") } };
