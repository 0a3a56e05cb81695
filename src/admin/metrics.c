#include "admin/metrics.h"

#include "admin/diagnosis.h"
#include "admin/names.h"
#include "admin/state_names.h"
#include "base/clock.h"
#include "cluster/standbys.h"

#include <inttypes.h>
#include <sys/param.h>

/* A pool is some seventy series. Those that came later than this many share one empty name. */
enum { MAX_NAMED_POOLS = 500 };
/* Clients choose the names that `*` serves, so beyond this many only the entries have series. */
enum { MAX_IMPLIED_ROUTES = 500 };

struct labelled_pool {
    struct buffer labels;
    const struct tally *tally;
};

struct exposition {
    struct buffer *out;
    const char *family; /* the metric whose samples are being written */
    struct labelled_pool pools[MAX_NAMED_POOLS + 1];
    size_t pool_count;
    struct tally others;
};

static void write_label(struct buffer *out, const char *label, const char *name)
{
    struct shown_name shown = name_show(name);
    buffer_printf(out, "%s=\"", label);
    for (const char *at = shown.text; *at; at++) {
        if (strchr("\\\"\n", *at))
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, *at == '\n' ? 'n' : (uint8_t)*at);
    }
    buffer_append_byte(out, '"');
}

static void add_pool(struct exposition *text, const struct pool_names *name,
                     const struct tally *tally)
{
    struct labelled_pool *pool = &text->pools[text->pool_count++];
    pool->tally = tally;
    write_label(&pool->labels, "database", name->database);
    buffer_append_byte(&pool->labels, ',');
    write_label(&pool->labels, "user", name->user);
    text->out->failed |= pool->labels.failed;
}

static void label_pools(struct exposition *text, const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->pool_count; i++) {
        if (i < MAX_NAMED_POOLS)
            add_pool(text, &snapshot->pools[i].name, &snapshot->pools[i].tally);
        else
            tally_add(&text->others, &snapshot->pools[i].tally);
    }
    if (snapshot->pool_count > MAX_NAMED_POOLS)
        add_pool(text, &(struct pool_names){ 0 }, &text->others);
}

static void begin(struct exposition *text, const char *type, const char *family, const char *help)
{
    text->family = family;
    buffer_printf(text->out, "# HELP drover_%s %s\n# TYPE drover_%s %s\n", family, help, family,
                  type);
}

static double seconds(int64_t us)
{
    return (double)us / US_PER_S;
}

static void write_gauge(struct exposition *text, const char *family, double value, const char *help)
{
    begin(text, "gauge", family, help);
    buffer_printf(text->out, "drover_%s %.15g\n", family, value);
}

static void write_counter(struct exposition *text, const char *family, int64_t value,
                          const char *help)
{
    begin(text, "counter", family, help);
    buffer_printf(text->out, "drover_%s %" PRId64 "\n", family, value);
}

/* One sample for each pool. `state` may be NULL. */
static void write_figure(struct exposition *text, enum figure figure, const char *state)
{
    for (struct labelled_pool *pool = text->pools; pool < text->pools + text->pool_count; pool++) {
        buffer_printf(text->out, "drover_%s{%s", text->family, buffer_text(&pool->labels));
        if (state)
            buffer_printf(text->out, ",state=\"%s\"", state);
        buffer_printf(text->out, "} %" PRId64 "\n", pool->tally->figures[figure]);
    }
}

static void write_connections(struct exposition *text)
{
    begin(text, "gauge", "pool_clients", "Logical connections. Active ones are in a transaction.");
    write_figure(text, FIGURE_CLIENTS_ACTIVE, "active");
    write_figure(text, FIGURE_CLIENTS_WAITING, "waiting");
    write_figure(text, FIGURE_CLIENTS_IDLE, "idle");
    begin(text, "gauge", "pool_clients_idle_in_transaction", "Active clients that run nothing.");
    write_figure(text, FIGURE_CLIENTS_IDLE_IN_TRANSACTION, NULL);
    begin(text, "gauge", "pool_backends", "Physical connections.");
    write_figure(text, FIGURE_BACKENDS_ACTIVE, "active");
    write_figure(text, FIGURE_BACKENDS_IDLE, "idle");
    write_figure(text, FIGURE_BACKENDS_PINNED, "pinned");
    write_figure(text, FIGURE_BACKENDS_OPENING, "opening");

    struct labelled_pool *end = text->pools + text->pool_count;
    begin(text, "gauge", "pool_pins", "Pinned backends, by reason. One may have several.");
    for (struct labelled_pool *pool = text->pools; pool < end; pool++)
        for (int bit = 0; bit < PIN_REASONS; bit++)
            if (pool->tally->pins[bit])
                buffer_printf(text->out, "drover_%s{%s,reason=\"%s\"} %" PRId64 "\n", text->family,
                              buffer_text(&pool->labels), pin_name(bit), pool->tally->pins[bit]);
    begin(text, "gauge", "pool_oldest_wait_seconds", "How long the first in line has waited.");
    for (struct labelled_pool *pool = text->pools; pool < end; pool++)
        buffer_printf(text->out, "drover_%s{%s} %.6f\n", text->family, buffer_text(&pool->labels),
                      seconds(pool->tally->oldest_wait_us));
}

static void write_pool_limits(struct exposition *text, const struct snapshot *snapshot)
{
    begin(text, "gauge", "pool_max_backends",
          "The pool's own pool_size; or the number of children.");
    for (size_t i = 0; i < MIN(snapshot->pool_count, MAX_NAMED_POOLS); i++)
        buffer_printf(text->out, "drover_%s{%s,pool_mode=\"%s\"} %" PRId64 "\n", text->family,
                      buffer_text(&text->pools[i].labels), pool_mode_name(snapshot->pools[i].mode),
                      snapshot->pools[i].size);
    begin(text, "gauge", "pool_wait_cause", "Why a pool's clients wait, while they do.");
    for (size_t i = 0; i < MIN(snapshot->pool_count, MAX_NAMED_POOLS); i++)
        if (wait_cause_name(&snapshot->pools[i]))
            buffer_printf(text->out, "drover_%s{%s,cause=\"%s\"} 1\n", text->family,
                          buffer_text(&text->pools[i].labels),
                          wait_cause_name(&snapshot->pools[i]));
}

static void write_traffic(struct exposition *text)
{
    static const struct {
        enum traffic kind;
        const char *family, *help;
    } counters[] = {
        { TRAFFIC_QUERIES, "pool_queries_total",
          "Requests that were answered with ReadyForQuery." },
        { TRAFFIC_BYTES_RECEIVED, "pool_received_bytes_total", "What clients have sent." },
        { TRAFFIC_BYTES_SENT, "pool_sent_bytes_total",
          "What they have been sent of the servers' replies." },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(counters); i++) {
        begin(text, "counter", counters[i].family, counters[i].help);
        for (struct labelled_pool *pool = text->pools; pool < text->pools + text->pool_count;
             pool++)
            buffer_printf(text->out, "drover_%s{%s} %" PRId64 "\n", text->family,
                          buffer_text(&pool->labels), pool->tally->traffic.total[counters[i].kind]);
    }
}

static void write_pool_counters(struct exposition *text)
{
    static const struct {
        enum figure figure;
        const char *family, *help;
    } counters[] = {
        { FIGURE_LOGINS, "pool_logins_total", "Clients that were let in." },
        { FIGURE_OPENED, "pool_backends_opened_total", "Connections made to PostgreSQL." },
        { FIGURE_MOVED, "pool_backends_moved_total", "Backends passed between workers." },
        { FIGURE_BATCHED, "pool_batched_statements_total", "Statements sent by batch_reads." },
        { FIGURE_WAIT_TIMEOUTS, "pool_wait_timeouts_total", "Waits ended by pool_wait_timeout." },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(counters); i++) {
        begin(text, "counter", counters[i].family, counters[i].help);
        write_figure(text, counters[i].figure, NULL);
    }
}

static void write_histogram(struct exposition *text, const char *labels,
                            const struct durations *durations)
{
    int64_t count = 0;
    for (int i = 0; i < HISTOGRAM_BUCKETS - 1; i++) {
        count += durations->buckets[i];
        buffer_printf(text->out, "drover_%s_bucket{%s,le=\"%.9g\"} %" PRId64 "\n", text->family,
                      labels, seconds(bucket_limit_us(i)), count);
    }
    buffer_printf(text->out, "drover_%s_bucket{%s,le=\"+Inf\"} %" PRId64 "\n", text->family, labels,
                  durations->count);
    buffer_printf(text->out, "drover_%s_sum{%s} %.6f\n", text->family, labels,
                  seconds(durations->total_us));
    buffer_printf(text->out, "drover_%s_count{%s} %" PRId64 "\n", text->family, labels,
                  durations->count);
}

static void write_histograms(struct exposition *text)
{
    struct labelled_pool *end = text->pools + text->pool_count;
    begin(text, "histogram", "pool_wait_seconds", "From asking for a backend to having one.");
    for (struct labelled_pool *pool = text->pools; pool < end; pool++)
        write_histogram(text, buffer_text(&pool->labels), &pool->tally->waits);
    begin(text, "histogram", "pool_transaction_seconds", "From the first statement to the end.");
    for (struct labelled_pool *pool = text->pools; pool < end; pool++)
        write_histogram(text, buffer_text(&pool->labels), &pool->tally->transactions);
}

static void open_node_labels(struct exposition *text, const struct node_view *node)
{
    buffer_printf(text->out, "drover_%s{", text->family);
    if (node->cluster->posted->name[0]) {
        write_label(text->out, "cluster", node->cluster->posted->name);
        buffer_append_byte(text->out, ',');
    }
    buffer_printf(text->out, "node=\"%d\",", node->posted->id);
    write_label(text->out, "host", node->posted->hostname);
    buffer_printf(text->out, ",port=\"%d\"", node->posted->port);
}

static void write_node_labels(struct exposition *text, const struct node_view *node)
{
    open_node_labels(text, node);
    buffer_append_text(text->out, "} ");
}

/* A negative value is none. */
static void write_node_figure(struct exposition *text, const struct node_view *node, double value)
{
    if (value < 0)
        return;
    write_node_labels(text, node);
    buffer_printf(text->out, "%.15g\n", value);
}

static void write_reads(struct exposition *text, const struct snapshot *snapshot)
{
    const struct node_view *end = snapshot->nodes + snapshot->node_count;
    begin(text, "counter", "node_reads_total",
          "Reads that this server has run, with balancing on.");
    for (const struct node_view *node = snapshot->nodes; node < end; node++)
        write_node_figure(text, node, node->read_state ? (double)node->reads : -1);
    begin(text, "gauge", "node_takes_reads", "Whether it is fit for reads, and is not detached.");
    for (const struct node_view *node = snapshot->nodes; node < end; node++)
        write_node_figure(text, node, node->read_state ? node->takes_reads : -1);
    begin(text, "gauge", "node_lag_bytes", "How much WAL it has yet to replay.");
    for (const struct node_view *node = snapshot->nodes; node < end; node++)
        write_node_figure(text, node, (double)node->delay_bytes);
    begin(text, "gauge", "node_lag_seconds", "The age of the oldest commit that it lacks.");
    for (const struct node_view *node = snapshot->nodes; node < end; node++)
        write_node_figure(text, node, seconds(node->delay_us));
    begin(text, "counter", "read_fallbacks_total",
          "Reads that were meant for a standby, and ran on this primary.");
    for (const struct node_view *node = snapshot->nodes; node < end; node++) {
        for (enum fallback reason = 0; node->read_state && reason < FALLBACKS; reason++) {
            open_node_labels(text, node);
            buffer_printf(text->out, ",reason=\"%s\"} %" PRId64 "\n", fallback_name(reason),
                          node->fallbacks[reason]);
        }
    }
}

static void write_nodes(struct exposition *text, const struct snapshot *snapshot)
{
    const struct node_view *end = snapshot->nodes + snapshot->node_count;
    begin(text, "gauge", "node_up",
          "Whether a server answered the last attempt, if there was one.");
    for (const struct node_view *node = snapshot->nodes; node < end; node++) {
        if (node->status == NODE_STATUS_UNKNOWN)
            continue;
        write_node_labels(text, node);
        buffer_printf(text->out, "%d\n", node->status == NODE_STATUS_UP);
    }
    begin(text, "gauge", "node_primary", "Whether this server is the primary that clients go to.");
    for (const struct node_view *node = snapshot->nodes; node < end; node++) {
        write_node_labels(text, node);
        buffer_printf(text->out, "%d\n", node->is_primary);
    }
    begin(text, "gauge", "node_standby", "Whether this server is a standby, if it has said.");
    for (const struct node_view *node = snapshot->nodes; node < end; node++) {
        if (node->role == NODE_ROLE_UNKNOWN)
            continue;
        write_node_labels(text, node);
        buffer_printf(text->out, "%d\n", node->role == NODE_ROLE_STANDBY);
    }
}

static void write_clusters(struct exposition *text, const struct snapshot *snapshot)
{
    begin(text, "gauge", "cluster_serving", "Whether it has a node that is fit for its clients.");
    for (size_t i = 0; i < snapshot->cluster_count; i++) {
        buffer_printf(text->out, "drover_%s{", text->family);
        write_label(text->out, "cluster", snapshot->clusters[i].posted->name);
        buffer_printf(text->out, "} %d\n",
                      cluster_fault_of(&snapshot->clusters[i]) == CLUSTER_FINE);
    }
}

static void begin_route_sample(struct exposition *text, const struct route_view *route)
{
    buffer_printf(text->out, "drover_%s{", text->family);
    write_label(text->out, "database", route->name);
}

static void write_route_info(struct exposition *text, const struct route_view *route)
{
    const char *const labels[][2] = {
        { "dbname", route->dbname },
        { "cluster", route->cluster->posted->name },
        { "forced_user", route->posted->user },
        { "pool_mode", pool_mode_name((enum pool_mode)route->settings.pool_mode) },
    };
    begin_route_sample(text, route);
    for (size_t i = 0; i < ARRAY_LENGTH(labels); i++) {
        buffer_append_byte(text->out, ',');
        write_label(text->out, labels[i][0], labels[i][1]);
    }
    buffer_append_text(text->out, "} 1\n");
}

static void write_routes(struct exposition *text, const struct snapshot *snapshot)
{
    const struct route_view *end =
        snapshot->routes +
        MIN(snapshot->route_count, snapshot->posted.count.routes + MAX_IMPLIED_ROUTES);
    begin(text, "gauge", "route_info", "Where a name that clients ask for leads.");
    for (const struct route_view *route = snapshot->routes; route < end; route++)
        write_route_info(text, route);
    begin(text, "gauge", "route_paused", "Whether PAUSE or KILL is in force for this name.");
    for (const struct route_view *route = snapshot->routes; route < end; route++) {
        begin_route_sample(text, route);
        buffer_printf(text->out, "} %d\n", route->paused);
    }
    begin(text, "gauge", "route_disabled", "Whether DISABLE is in force for this name.");
    for (const struct route_view *route = snapshot->routes; route < end; route++) {
        begin_route_sample(text, route);
        buffer_printf(text->out, "} %d\n", route->disabled);
    }
}

static void write_state(struct exposition *text, const struct snapshot *snapshot)
{
    const struct posted_settings *settings = &snapshot->settings;
    begin(text, "gauge", "info", "The version and the pool mode.");
    buffer_printf(text->out, "drover_info{version=\"%s\",pool_mode=\"%s\"} 1\n", DROVER_VERSION,
                  pool_mode_name(settings->pool_mode));
    write_gauge(text, "start_time_seconds", seconds(snapshot->started_at),
                "When the daemon started. An upgrade is no start.");
    write_gauge(text, "paused", snapshot->paused, "Whether PAUSE is in force.");
    write_gauge(text, "stopping", snapshot->stopping, "Whether a stop waits for clients.");
    begin(text, "gauge", "children", "Child processes, by the state of their busiest client.");
    for (int state = 0; state < CHILD_STATES; state++)
        buffer_printf(text->out, "drover_children{state=\"%s\"} %" PRId64 "\n",
                      child_state_name(state), snapshot->children_by_state[state]);
    write_gauge(text, "max_children", settings->max_children, "The most children there may be.");
    if (settings->has_workers) {
        write_gauge(text, "pool_size", settings->pool_size, "The setting of that name.");
        write_gauge(text, "max_client_conn", settings->max_client_conn,
                    "The setting of that name.");
    }
    write_gauge(text, "lobby_clients", (double)snapshot->lobby_waiting,
                "Clients that wait for a free child.");
    write_gauge(text, "lobby_oldest_wait_seconds", seconds(snapshot->lobby_oldest_wait_us),
                "How long the first of those has waited.");
}

static void write_counters(struct exposition *text, const struct snapshot *snapshot)
{
    write_counter(text, "accepts_total", snapshot->accepts, "Connections accepted.");
    write_counter(text, "wasted_wakeups_total", snapshot->wasted_wakeups,
                  "Times that a child woke for a client and found none.");
    write_counter(text, "children_recycled_total", snapshot->recycled,
                  "Children replaced for their age or their number of clients.");
    write_counter(text, "children_crashed_total", snapshot->crashed, "Children that died.");
    write_counter(text, "lobby_queued_total", snapshot->lobby_queued,
                  "Clients that have had to wait for a child.");
    write_counter(text, "refusals_total", snapshot->refusals,
                  "Clients turned away for want of room.");
    write_counter(text, "login_failures_total", snapshot->login_failures, "Logins that failed.");
    write_counter(text, "log_lines_dropped_total", (int64_t)log_dropped_lines(),
                  "Log lines that were dropped because nobody read them.");
    write_counter(text, "cancels_total", snapshot->cancels, "Cancel requests with a valid key.");
}

bool metrics_write(const struct snapshot *snapshot, struct buffer *out)
{
    struct exposition text = { .out = out };
    label_pools(&text, snapshot);
    write_state(&text, snapshot);
    write_counters(&text, snapshot);
    write_nodes(&text, snapshot);
    write_reads(&text, snapshot);
    write_clusters(&text, snapshot);
    write_routes(&text, snapshot);
    write_connections(&text);
    write_pool_limits(&text, snapshot);
    write_traffic(&text);
    write_pool_counters(&text);
    write_histograms(&text);
    for (size_t i = 0; i < text.pool_count; i++)
        buffer_free(&text.pools[i].labels);
    return !out->failed;
}
