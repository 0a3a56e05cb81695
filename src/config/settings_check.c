#include "config/settings_check.h"

#include "base/network.h"
#include "config/settings.h"
#include "config/settings_table.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/un.h>

struct checker {
    const struct settings *settings;
    const struct origin *origins;
    struct problems *problems;
};

static struct origin origin_of(const struct checker *checker, const char *name)
{
    return checker->origins[setting_row(name)];
}

/* The message follows the name of the setting, and points at its line. */
__attribute__((format(printf, 3, 4))) static void refuse(const struct checker *checker,
                                                         const char *name, const char *format, ...)
{
    char message[512];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    struct origin origin = origin_of(checker, name);
    problems_error(checker->problems, origin.file, origin.line, "%s %s",
                   settings_name(checker->settings, name), message);
}

static void check_listeners(const struct checker *checker)
{
    const struct settings *settings = checker->settings;
    const struct string_list *directories = &settings->unix_socket_directories;
    if (settings->listen_addresses.count == 0 && directories->count == 0)
        refuse(checker, "listen_addresses", "and %s are both empty, so no client could connect",
               settings_name(settings, "unix_socket_directories"));
    size_t longest = sizeof((struct sockaddr_un){ 0 }.sun_path) - sizeof "/.s.PGSQL.65535";
    for (size_t i = 0; i < directories->count; i++)
        if (strlen(directories->items[i]) > longest)
            refuse(checker, "unix_socket_directories", "allows paths of up to %zu bytes, not %s",
                   longest, directories->items[i]);
    if (settings->http_port == settings->port)
        refuse(checker, "http_port", "must differ from port (%d)", settings->port);
}

static void check_balancing(const struct checker *checker)
{
    const struct settings *settings = checker->settings;
    const struct string_list *networks = &settings->proxy_protocol_networks;
    for (size_t i = 0; i < networks->count; i++)
        if (!network_is_valid(networks->items[i]))
            refuse(checker, "proxy_protocol_networks",
                   "takes addresses and networks such as 10.0.0.0/24 or fd00::/8, separated by "
                   "commas, not '%.100s'",
                   networks->items[i]);
    if (settings->peer_count > 0 && settings->peer_id == 0)
        problems_warning(checker->problems, NULL, 0,
                         "[peers] is ignored, since peer_id is not set: give each droverd its own");
}

static void check_nodes(const struct checker *checker)
{
    const struct settings *settings = checker->settings;
    size_t always_primary = 0;
    for (size_t i = 0; i < settings->numbered.node_count; i++) {
        const struct node *node = &settings->numbered.nodes[i];
        always_primary += (node->flags & NODE_ALWAYS_PRIMARY) != 0;
        if (node->port == settings->port &&
            (string_list_has(&settings->listen_addresses, node->hostname) ||
             string_list_has(&settings->unix_socket_directories, node->hostname)))
            problems_warning(checker->problems, NULL, 0,
                             "backend_hostname%d and backend_port%d name droverd's own address",
                             node->id, node->id);
    }
    if (always_primary > 1)
        refuse(checker, "backend_flag", "may be ALWAYS_PRIMARY for one node only");
    if (settings->backend_clustering_mode == CLUSTERING_NATIVE)
        refuse(checker, "backend_clustering_mode",
               "= native_replication or snapshot_isolation is not supported: droverd writes to one "
               "node only, so the others' data would diverge. Move to streaming replication");
}

static void check_clusters(const struct checker *checker)
{
    const struct routes *routes = &checker->settings->routes;
    size_t nodes = 0;
    for (size_t i = 0; i < routes->cluster_count; i++)
        nodes += routes->clusters[i]->node_count;
    if (routes->cluster_count > MAX_CLUSTERS || nodes > MAX_ROUTE_NODES)
        problems_error(checker->problems, NULL, 0,
                       "[databases] leads to %zu servers in %zu different lists; the most is %d "
                       "in %d",
                       nodes, routes->cluster_count, MAX_ROUTE_NODES, MAX_CLUSTERS);
}

static void check_sizes(const struct checker *checker)
{
    const struct settings *settings = checker->settings;
    if (settings->process_model == PROCESS_MODEL_WORKERS) {
        if (settings->min_pool_size > settings->pool_size)
            refuse(checker, "min_pool_size", "must be at most pool_size (%d)", settings->pool_size);
        return;
    }
    if (settings->reserved_connections >= settings->num_init_children)
        refuse(checker, "reserved_connections", "must be less than num_init_children (%d)",
               settings->num_init_children);
    if (settings->process_management_mode == PROCESSES_DYNAMIC &&
        settings->min_spare_children > settings->max_spare_children)
        refuse(checker,
               origin_of(checker, "min_spare_children").file ? "min_spare_children"
                                                             : "max_spare_children",
               "is out of order: min_spare_children (%d) must be at most max_spare_children (%d)",
               settings->min_spare_children, settings->max_spare_children);
}

static void check_pgbouncer_logins(const struct checker *checker)
{
    const struct settings *settings = checker->settings;
    if (settings->auth_type == AUTH_TYPE_HBA && !*settings->auth_hba_file)
        refuse(checker, "enable_pool_hba", "= hba needs auth_hba_file");
    if (settings->auth_type == AUTH_TYPE_CERT && settings->client_tls_sslmode < SSLMODE_VERIFY_CA)
        refuse(checker, "enable_pool_hba", "= cert needs client_tls_sslmode = verify-full");
    if (settings->client_tls_sslmode >= SSLMODE_VERIFY_CA && !*settings->ssl_ca_cert)
        refuse(checker, "ssl", "demands certificates, so it needs client_tls_ca_file");
    if (strcmp(settings->auth_database, "pgbouncer") == 0)
        refuse(checker, "auth_database", "cannot be the console");
    if (settings->auth_type == AUTH_TYPE_HBA || !*settings->auth_hba_file)
        return;
    struct origin origin = origin_of(checker, "enable_pool_hba");
    problems_warning(checker->problems, origin.file, origin.line,
                     "auth_hba_file is unused, as in PgBouncer, since auth_type is not hba");
}

static void check_pgbouncer_routes(const struct checker *checker)
{
    const struct settings *settings = checker->settings;
    const char *file = origin_of(checker, "enable_pool_hba").file;
    for (size_t i = 0; i < settings->routes.entry_count; i++) {
        const struct route_entry *route = &settings->routes.entries[i];
        const char *name = *route->auth_database ? route->auth_database : settings->auth_database;
        if (settings->auth_type == AUTH_TYPE_ANY && !*route->user)
            problems_warning(checker->problems, file, 0,
                             "[databases] %s: nobody can log in, since auth_type = any needs a "
                             "forced user",
                             route->name);
        if ((*route->auth_user || *settings->auth_user) && *name &&
            !settings_find_route(settings, name))
            problems_warning(checker->problems, file, 0,
                             "[databases] %s: auth_query cannot run, since auth_dbname %s has no "
                             "entry",
                             route->name, name);
    }
}

static void check_prewarm(const struct checker *checker)
{
    const struct string_list *pools = &checker->settings->prewarm;
    for (size_t i = 0; i < pools->count; i++) {
        const char *slash = strchr(pools->items[i], '/');
        if (!slash || slash == pools->items[i] || slash[1] == '\0')
            refuse(checker, "prewarm", "takes items of the form user/database, not '%s'",
                   pools->items[i]);
    }
}

/* NULL if a function may have that name. A schema is ignored, so only what follows it counts. */
static const char *flaw_in_function_name(const char *entry)
{
    const char *dot = strrchr(entry, '.'), *name = dot ? dot + 1 : entry;
    if (strpbrk(entry, "()"))
        return "write the name alone, without parentheses or arguments";
    if (!name[0])
        return "there is no name after the dot";
    if (strpbrk(name, "\"'`"))
        return "write the name without quotes; letter case is ignored";
    if (strpbrk(name, "*%?[]^|\\"))
        return "wildcards and patterns are not understood, so list each name";
    if (strpbrk(name, " \t\r\n;"))
        return "separate names with commas, and put no space within one";
    if (isdigit((unsigned char)name[0]) || name[0] == '$')
        return "a name starts with a letter or an underscore";
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        if (*at < 0x80 && !isalnum(*at) && *at != '_' && *at != '$')
            return "a name has only letters, digits, underscores and dollar signs";
    return NULL;
}

/* Only a warning, since a name that was created in quotes can hold anything. */
static void check_suspect_functions(const struct checker *checker)
{
    const struct string_list *entries = &checker->settings->suspect_functions;
    struct origin origin = origin_of(checker, "suspect_functions");
    for (size_t i = 0; i < entries->count; i++) {
        const char *flaw = flaw_in_function_name(entries->items[i]);
        if (flaw)
            problems_warning(checker->problems, origin.file, origin.line,
                             "the entry '%s' of suspect_functions matches no ordinary name: %s",
                             entries->items[i], flaw);
    }
}

/* Settings that load, but no longer do what they did under pgpool-II. */
static void check_changed_meanings(const struct checker *checker)
{
    const struct settings *settings = checker->settings;
    struct origin roots =
        origin_of(checker, settings->ssl_ca_cert[0] ? "ssl_ca_cert" : "ssl_ca_cert_dir");
    if (settings->ssl && (settings->ssl_ca_cert[0] || settings->ssl_ca_cert_dir[0]) &&
        !origin_of(checker, "backend_sslmode").file)
        problems_warning(
            checker->problems, roots.file, roots.line,
            "the backends' certificates are not checked against these roots, as "
            "pgpool-II would: set backend_sslmode to verify-ca, or to prefer if that is "
            "what you want");
}

static void check_standbys(const struct checker *checker)
{
    const struct settings *settings = checker->settings;
    const struct routes *routes = &settings->routes;
    struct origin mode = origin_of(checker, "load_balance_mode");
    bool is_undecided = false;
    for (const struct route_entry *entry = routes->entries;
         entry < routes->entries + routes->entry_count; entry++)
        is_undecided |= cluster_has_standbys(settings, entry->cluster) &&
                        entry->overrides.load_balance_mode == NOT_SET;
    if (is_undecided && !mode.file && !settings->is_pgbouncer)
        problems_warning(checker->problems, NULL, 0,
                         "load_balance_mode is off by default, so the primary takes all reads: "
                         "set it to on to use the standbys, or to off to keep it so");
    if (settings->load_balance_mode && settings->numbered.node_count > 1 &&
        !cluster_has_standbys(settings, &settings->numbered))
        problems_warning(checker->problems, mode.file, mode.line,
                         "load_balance_mode does nothing for the numbered nodes unless "
                         "backend_clustering_mode is streaming_replication");
}

void settings_check(const struct settings *settings, const struct origin *origins,
                    struct problems *problems)
{
    struct checker checker = { settings, origins, problems };
    check_listeners(&checker);
    check_balancing(&checker);
    check_nodes(&checker);
    check_clusters(&checker);
    check_sizes(&checker);
    check_changed_meanings(&checker);
    check_standbys(&checker);
    if (settings->is_pgbouncer) {
        check_pgbouncer_logins(&checker);
        check_pgbouncer_routes(&checker);
    }
    check_prewarm(&checker);
    check_suspect_functions(&checker);
}
