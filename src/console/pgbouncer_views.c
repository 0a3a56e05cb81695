/* pgbouncer_views.c - the list of PgBouncer's views, and the small ones among them. */
#include "console/pgbouncer_views.h"

#include "relay/client.h"

#include <arpa/inet.h>

static void fill_help(const struct question *question, struct answer *answer)
{
    (void)question;
    answer_notice(answer, "Console usage");
    answer->detail =
        "\n\tSHOW DATABASES|POOLS|CLIENTS|SERVERS|USERS"
        "\n\tSHOW STATS|STATS_TOTALS|STATS_AVERAGES|TOTALS"
        "\n\tSHOW HELP|CONFIG|VERSION|STATE|LISTS|MEM"
        "\n\tSHOW SOCKETS|ACTIVE_SOCKETS|FDS"
        "\n\tSHOW PEERS|PEER_POOLS|DNS_HOSTS|DNS_ZONES"
        "\n\tSET key = value"
        "\n\tRELOAD"
        "\n\tPAUSE|RESUME|RECONNECT|WAIT_CLOSE|KILL [database]"
        "\n\tDISABLE|ENABLE database"
        "\n\tKILL_CLIENT id"
        "\n\tSUSPEND"
        "\n\tSHUTDOWN [WAIT_FOR_CLIENTS|WAIT_FOR_SERVERS]"
        "\n\tThis is droverd " DROVER_VERSION ". Its own console is the database drover.";
}

static const struct view help = { .fill = fill_help };

static void fill_version(const struct question *question, struct answer *answer)
{
    (void)question;
    answer_text(answer, "PgBouncer " PGBOUNCER_VERSION);
}

static const struct view version = { fill_version, { TEXT("version") } };

static void answer_yes_or_no(struct answer *answer, bool value)
{
    answer_text(answer, value ? "yes" : "no");
}

static void fill_state(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    answer_text(answer, "active");
    answer_yes_or_no(answer, !snapshot->paused);
    answer_text(answer, "paused");
    answer_yes_or_no(answer, snapshot->paused && !snapshot->suspended);
    answer_text(answer, "suspended");
    answer_yes_or_no(answer, snapshot->suspended);
}

static const struct view state = { fill_state, { TEXT("key"), TEXT("value") } };

static void answer_setting(const struct setting_view *setting, void *answer)
{
    answer_text(answer, setting->name);
    answer_text_or_null(answer, setting->value ? name_show(setting->value).text : NULL);
    answer_text_or_null(answer, setting->default_value);
    answer_yes_or_no(answer, !setting->needs_restart);
}

/* This console runs in a worker, which has the settings in force. */
static void fill_config(const struct question *question, struct answer *answer)
{
    settings_each_pgbouncer(question->process->settings, answer_setting, answer);
}

static const struct view config = {
    fill_config, { TEXT("key"), TEXT("value"), TEXT("default"), TEXT("changeable") }
};

static void fill_peers(const struct question *question, struct answer *answer)
{
    const struct settings *settings = question->process->settings;
    for (const struct peer *peer = settings->peers;
         peer && peer < settings->peers + settings->peer_count; peer++) {
        answer_int(answer, peer->id);
        answer_name(answer, peer->host);
        answer_int(answer, peer->port);
        answer_int(answer, peer->pool_size);
    }
}

static const struct view peers = {
    fill_peers, { INT4("peer_id"), TEXT("host"), INT4("port"), INT4("pool_size") }
};

/* droverd keeps no pools of connections to peers, and polls no zones. */
static void fill_nothing(const struct question *question, struct answer *answer)
{
    (void)question, (void)answer;
}

static const struct view peer_pools = {
    fill_nothing,
    { INT4("peer_id"), INT4("cl_active_cancel_req"), INT4("cl_waiting_cancel_req"),
      INT4("sv_active_cancel"), INT4("sv_login") },
};

static const struct view dns_zones = { fill_nothing,
                                       { TEXT("zonename"), INTEGER("serial"), INT4("count") } };

/* Whether the node is the first that has its host name, and that is no address or directory. */
static bool brings_host_name(const struct snapshot *snapshot, size_t index)
{
    const char *host = snapshot->nodes[index].posted->hostname;
    struct in6_addr address;
    if (host[0] == '/' || host[0] == '@' || inet_pton(AF_INET, host, &address) == 1 ||
        inet_pton(AF_INET6, host, &address) == 1)
        return false;
    for (size_t i = 0; i < index; i++)
        if (strcmp(snapshot->nodes[i].posted->hostname, host) == 0)
            return false;
    return true;
}

static void list_addresses_in_use(const struct snapshot *snapshot, const char *host,
                                  struct buffer *list)
{
    for (size_t i = 0; i < snapshot->backend_count; i++) {
        const struct node_view *node = backend_node(&snapshot->backends[i]);
        char text[ADDRESS_TEXT_SIZE], item[ADDRESS_TEXT_SIZE + sizeof ",:0"];
        if (!node || strcmp(node->posted->hostname, host) != 0)
            continue;
        stpcpy(stpcpy(stpcpy(item, ","), address_host(&snapshot->backends[i].socket.peer, text)),
               ":0");
        if (!strstr(buffer_text(list), item))
            buffer_append_text(list, item);
    }
}

/* No answer is cached, so the addresses are those that open backends have. */
static void fill_dns_hosts(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    for (size_t i = 0; i < snapshot->node_count; i++) {
        if (!brings_host_name(snapshot, i))
            continue;
        struct buffer list = { 0 };
        list_addresses_in_use(snapshot, snapshot->nodes[i].posted->hostname, &list);
        answer_name(answer, snapshot->nodes[i].posted->hostname);
        answer_int(answer, 0);
        answer_text(answer, buffer_size(&list) ? buffer_text(&list) + 1 : "");
        buffer_free(&list);
    }
}

static const struct view dns_hosts = { fill_dns_hosts,
                                       { TEXT("hostname"), INTEGER("ttl"), TEXT("addrs") } };

/* Records that have been in use, and are not now. */
static int64_t count_free(int32_t ever_used, size_t in_use)
{
    return ever_used > (int64_t)in_use ? ever_used - (int64_t)in_use : 0;
}

static void fill_lists(const struct question *question, struct answer *answer)
{
    const struct snapshot *snapshot = question->snapshot;
    const struct shared *shared = question->process->shared;
    int64_t logins = 0, host_names = 0, users = pgbouncer_count_users(question);
    for (size_t i = 0; i < snapshot->client_count; i++)
        logins += snapshot->clients[i].activity == CLIENT_LOGGING_IN;
    for (size_t i = 0; i < snapshot->node_count; i++)
        host_names += brings_host_name(snapshot, i);
    const struct {
        const char *name;
        int64_t count;
    } lists[] = {
        { "databases", pgbouncer_count_databases(snapshot) },
        { "users", users },
        { "peers", (int64_t)question->process->settings->peer_count },
        { "pools", pgbouncer_count_pools(snapshot) },
        { "peer_pools", 0 },
        { "free_clients", count_free(table_used(shared->clients), snapshot->client_count) },
        { "used_clients", (int64_t)snapshot->client_count },
        { "login_clients", logins },
        { "free_servers", count_free(table_used(shared->backends), snapshot->backend_count) },
        { "used_servers", (int64_t)snapshot->backend_count },
        { "dns_names", host_names },
        { "dns_zones", 0 },
        { "dns_queries", 0 },
        { "dns_pending", 0 },
    };
    answer->values.failed |= users < 0;
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        answer_text(answer, lists[i].name);
        answer_int(answer, lists[i].count);
    }
}

static const struct view lists = { fill_lists, { TEXT("list"), INT4("items") } };

static void answer_table(struct answer *answer, const char *name, size_t size, int32_t ever_used,
                         size_t in_use)
{
    int64_t unused = count_free(ever_used, in_use);
    answer_text(answer, name);
    answer_int(answer, (int64_t)size);
    answer_int(answer, (int64_t)in_use);
    answer_int(answer, unused);
    answer_int(answer, (int64_t)size * ((int64_t)in_use + unused));
}

/* What droverd has in place of PgBouncer's caches are its tables in shared memory. */
static void fill_mem(const struct question *question, struct answer *answer)
{
    const struct shared *shared = question->process->shared;
    answer_table(answer, "client_records", sizeof(struct client_record),
                 table_used(shared->clients), question->snapshot->client_count);
    answer_table(answer, "server_records", sizeof(struct backend_record),
                 table_used(shared->backends), question->snapshot->backend_count);
}

static const struct view mem = {
    fill_mem, { TEXT("name"), INT4("size"), INT4("used"), INT4("free"), INT4("memtotal") }
};

const char *pgbouncer_fixed_parameter(const char *name)
{
    static const char *const parameters[][2] = {
        { "client_encoding", "UTF-8" },
        { "datestyle", "ISO" },
        { "default_transaction_isolation", "read committed" },
        { "standard_conforming_strings", "on" },
        { "timezone", "GMT" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(parameters); i++)
        if (strcasecmp(parameters[i][0], name) == 0)
            return parameters[i][1];
    return NULL;
}

static void fill_parameter(const struct question *question, struct answer *answer)
{
    answer_text(answer, pgbouncer_fixed_parameter(question->argument));
}

static const struct view parameter = { fill_parameter, { TEXT(NULL) } };

const struct view *pgbouncer_view(const char *name)
{
    static const struct {
        const char *name;
        const struct view *view;
    } views[] = {
        { "active_sockets", &pgbouncer_active_sockets_view },
        { "clients", &pgbouncer_clients_view },
        { "config", &config },
        { "databases", &pgbouncer_databases_view },
        { "dns_hosts", &dns_hosts },
        { "dns_zones", &dns_zones },
        { "fds", &pgbouncer_fds_view },
        { "help", &help },
        { "lists", &lists },
        { "mem", &mem },
        { "peer_pools", &peer_pools },
        { "peers", &peers },
        { "pools", &pgbouncer_pools_view },
        { "servers", &pgbouncer_servers_view },
        { "sockets", &pgbouncer_sockets_view },
        { "state", &state },
        { "stats", &pgbouncer_stats_view },
        { "stats_averages", &pgbouncer_stats_averages_view },
        { "stats_totals", &pgbouncer_stats_totals_view },
        { "totals", &pgbouncer_totals_view },
        { "users", &pgbouncer_users_view },
        { "version", &version },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(views); i++)
        if (strcasecmp(views[i].name, name) == 0)
            return views[i].view;
    return pgbouncer_fixed_parameter(name) ? &parameter : NULL;
}
