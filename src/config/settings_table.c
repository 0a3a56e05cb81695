#include "config/settings_table.h"

#include "base/clock.h"

#include <assert.h>
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>
#include <syslog.h>

static void derive_connection_life_time(struct settings *settings)
{
    if (settings->pool_mode != POOL_MODE_SESSION)
        settings->connection_life_time = 600 * US_PER_S;
}

/* Whoever can make the socket can write beside it, and the port tells daemons apart. */
static void derive_pid_file(struct settings *settings)
{
    const struct string_list *directories = &settings->unix_socket_directories;
    const char *directory = directories->count > 0 ? directories->items[0] : "/tmp";
    settings->pid_file_name =
        settings_printf(settings, "%s/droverd.%d.pid", directory, settings->port);
}

/* clang-format off */
static const struct choice node_flags[] = {
    { "ALLOW_TO_FAILOVER", 0 }, { "DISALLOW_TO_FAILOVER", NODE_DISALLOW_TO_FAILOVER },
    { "ALWAYS_PRIMARY", NODE_ALWAYS_PRIMARY }, { "ALWAYS_MASTER", NODE_ALWAYS_PRIMARY }, { 0 } };
static const struct choice clustering_modes[] = {
    { "streaming_replication", CLUSTERING_STREAMING }, { "raw", CLUSTERING_RAW },
    { "logical_replication", CLUSTERING_LOGICAL }, { "slony", CLUSTERING_LOGICAL },
    { "native_replication", CLUSTERING_NATIVE }, { "snapshot_isolation", CLUSTERING_NATIVE },
    { 0 } };
static const struct choice pool_modes[] = {
    { "session", POOL_MODE_SESSION }, { "transaction", POOL_MODE_TRANSACTION },
    { "statement", POOL_MODE_STATEMENT }, { 0 } };
static const struct choice consistencies[] = {
    { "strict", READ_CONSISTENCY_STRICT }, { "eventual", READ_CONSISTENCY_EVENTUAL }, { 0 } };
static const struct choice process_models[] = {
    { "auto", PROCESS_MODEL_AUTO }, { "children", PROCESS_MODEL_CHILDREN },
    { "workers", PROCESS_MODEL_WORKERS }, { 0 } };
static const struct choice serialize_modes[] = {
    { "auto", SERIALIZE_AUTO }, { "on", SERIALIZE_ON }, { "off", SERIALIZE_OFF }, { 0 } };
static const struct choice accept_locks[] = {
    { "posix", ACCEPT_LOCK_POSIX }, { "sysv", ACCEPT_LOCK_SYSV }, { "epoll", ACCEPT_LOCK_EPOLL },
    { 0 } };
static const struct choice process_modes[] = {
    { "static", PROCESSES_STATIC }, { "dynamic", PROCESSES_DYNAMIC }, { 0 } };
static const struct choice tls_versions[] = {
    { "TLSv1.2", TLS_VERSION_1_2 }, { "TLSv1.3", TLS_VERSION_1_3 }, { 0 } };
static const struct choice sslmodes[] = {
    { "disable", SSLMODE_DISABLE }, { "allow", SSLMODE_ALLOW }, { "prefer", SSLMODE_PREFER },
    { "require", SSLMODE_REQUIRE }, { "verify-ca", SSLMODE_VERIFY_CA },
    { "verify-full", SSLMODE_VERIFY_FULL }, { 0 } };
static const struct choice log_destinations[] = {
    { "stderr", LOG_TO_STDERR }, { "syslog", LOG_TO_SYSLOG }, { 0 } };
static const struct choice log_formats[] = {
    { "text", LOG_FORMAT_TEXT }, { "json", LOG_FORMAT_JSON },
    { "pgbouncer", LOG_FORMAT_PGBOUNCER }, { 0 } };
static const struct choice log_levels[] = {
    { "debug", LEVEL_DEBUG }, { "debug1", LEVEL_DEBUG }, { "debug2", LEVEL_DEBUG },
    { "debug3", LEVEL_DEBUG }, { "debug4", LEVEL_DEBUG }, { "debug5", LEVEL_DEBUG },
    { "info", LEVEL_INFO }, { "notice", LEVEL_NOTICE }, { "warning", LEVEL_WARNING },
    { "error", LEVEL_ERROR }, { "log", LEVEL_LOG }, { "fatal", LEVEL_FATAL },
    { "panic", LEVEL_FATAL }, { 0 } };
static const struct choice syslog_facilities[] = {
    { "LOCAL0", LOG_LOCAL0 }, { "LOCAL1", LOG_LOCAL1 }, { "LOCAL2", LOG_LOCAL2 },
    { "LOCAL3", LOG_LOCAL3 }, { "LOCAL4", LOG_LOCAL4 }, { "LOCAL5", LOG_LOCAL5 },
    { "LOCAL6", LOG_LOCAL6 }, { "LOCAL7", LOG_LOCAL7 }, { "DAEMON", LOG_DAEMON },
    { "USER", LOG_USER }, { "AUTH", LOG_AUTH }, { "AUTHPRIV", LOG_AUTHPRIV }, { 0 } };

#define NAMED(text, field) .name = (text), .offset = offsetof(struct settings, field)
#define GLOBAL(field) NAMED(#field, field)
#define OF_NODE(text, field) \
    .name = (text), .offset = offsetof(struct node, field), .scope = SCOPE_NODE
#define OF_ANY_NODE(field) \
    .name = #field, .offset = offsetof(struct node, field), .scope = SCOPE_NODE_OR_EVERY

#define IS_BOOL .type = TYPE_BOOL
#define IS_INT(least, most) .type = TYPE_INT, .min = (least), .max = (most)
#define IS_MODE .type = TYPE_MODE, .max = 0777
#define IS_REAL .type = TYPE_REAL, .max = INT_MAX
#define IS_TIME(bare) .type = TYPE_TIME, .unit = (bare), .max = US_PER_S * 86400 * 25000
#define IS_WHOLE_TIME(bare, most) \
    .type = TYPE_TIME, .unit = (bare), .max = (most) * (bare), .in_whole_units = true
#define IS_BYTES .type = TYPE_BYTES, .unit = 1, .min = 1024, .max = INT64_C(1) << 40
#define IS_CHOICE(list) .type = TYPE_CHOICE, .choices = (list)
#define IS_FLAGS(list, between) .type = TYPE_FLAGS, .choices = (list), .separator = (between)
#define IS_STRING .type = TYPE_STRING
#define IS_PASSWORD .type = TYPE_PASSWORD, .is_secret = true
#define IS_LIST(between) .type = TYPE_LIST, .separator = (between)

const struct setting setting_table[] = {
    { .section = "Listening",
      GLOBAL(listen_addresses), IS_LIST(','), .default_value = "localhost", .needs_restart = true,
      .description = "Host names or addresses to listen on. '*' means all, and '' none." },
    { GLOBAL(port), IS_INT(1, 65535), .default_value = "9999", .needs_restart = true,
      .description = "The TCP port, and the number in the name of the Unix socket." },
    { GLOBAL(unix_socket_directories), IS_LIST(','), .default_value = "/tmp",
      .old_name = "socket_dir", .is_path = true, .needs_restart = true,
      .description = "Directories that each get a Unix socket. '' means none." },
    { GLOBAL(unix_socket_group), IS_STRING, .default_value = "", .needs_restart = true,
      .description = "The group, by name or number, that owns the Unix sockets. '' keeps that of "
                     "the user." },
    { GLOBAL(unix_socket_permissions), IS_MODE, .default_value = "0777", .needs_restart = true,
      .description = "The mode of the Unix sockets." },
    { GLOBAL(listen_backlog_multiplier), IS_INT(1, 10000), .default_value = "2",
      .description = "Sizes the kernel's queue of new connections, as a multiple of "
                     "num_init_children. It is never under 4096." },

    { .section = "Behind a load balancer",
      GLOBAL(proxy_protocol_networks), IS_LIST(','), .default_value = "",
      .description = "Addresses or networks, such as 10.0.0.0/24, whose connections must begin "
                     "with a header of the PROXY protocol. No others may send one." },
    { GLOBAL(peer_id), IS_INT(0, MAX_PEER_ID), .default_value = "0",
      .description = "This droverd's number in [peers], by which the others pass it its clients' "
                     "cancel requests. 0 means none." },

    { .section = "Backends",
      OF_NODE("backend_hostname", hostname), IS_STRING, .default_value = "localhost",
      .description = "A PostgreSQL server's host name, address or socket directory. '' means "
                     "/var/run/postgresql. A node exists once its host name or port is set; with "
                     "no node set, node 0 has the defaults." },
    { OF_NODE("backend_port", port), IS_INT(1, 65535), .default_value = "5432",
      .description = "The port of that PostgreSQL server." },
    { OF_NODE("backend_weight", weight), IS_REAL, .default_value = "1",
      .description = "The node's share of the reads, if load_balance_mode is on. With 0 it gets "
                     "only the statements that no other node can run." },
    { OF_NODE("backend_flag", flags), IS_FLAGS(node_flags, '|'),
      .default_value = "ALLOW_TO_FAILOVER",
      .description = "ALWAYS_PRIMARY sends all clients to this node, whatever its role. The "
                     "other flags are accepted for pgpool-II's files, and do nothing." },
    { GLOBAL(backend_clustering_mode), IS_CHOICE(clustering_modes),
      .default_value = "streaming_replication",
      .description = "With logical_replication or slony the first node is always the primary. "
                     "native_replication and snapshot_isolation are refused." },
    { OF_ANY_NODE(connect_timeout), IS_TIME(US_PER_MS), .default_value = "10s",
      .description = "The longest that connecting to a backend may take. 0 means no limit." },
    { GLOBAL(dns_max_ttl), IS_TIME(US_PER_S), .default_value = "15s",
      .description = "How often a server's host name is looked up again while backends are open to "
                     "it. Those on an address that it no longer has are replaced. 0 means never." },

    /* The upper limits are the kernel's. */
    { .section = "Dead connections",
      GLOBAL(tcp_keepalives_idle), IS_WHOLE_TIME(US_PER_S, 32767), .default_value = "1min",
      .description = "After this much silence from a client or a backend, TCP sends a keepalive. "
                     "Up to 32767s; 0 means the system's default. A reload applies this and the "
                     "next three to new connections." },
    { GLOBAL(tcp_keepalives_interval), IS_WHOLE_TIME(US_PER_S, 32767), .default_value = "10s",
      .description = "The time after which an unanswered keepalive is repeated. Up to 32767s; 0 "
                     "means the system's default." },
    { GLOBAL(tcp_keepalives_count), IS_INT(0, 127), .default_value = "6",
      .description = "How many keepalives may go unanswered before the connection is closed. 0 "
                     "means the system's default." },
    { GLOBAL(tcp_user_timeout), IS_WHOLE_TIME(US_PER_MS, INT_MAX), .default_value = "0",
      .description = "A connection whose data stays unacknowledged for this long is closed. This "
                     "also ends a live peer that does not read for that long. Up to 24 days; 0 "
                     "means the system's default." },

    { .section = "Following the primary",
      GLOBAL(sr_check_period), IS_TIME(US_PER_S), .default_value = "10s",
      .description = "How often each of several nodes is asked for its role. 0 asks only at the "
                     "start and after a failed connection." },
    { GLOBAL(sr_check_user), IS_STRING, .default_value = "",
      .description = "The user that probes log in as. '' means health_check_user, or else "
                     "auth_user, or else postgres." },
    { GLOBAL(sr_check_password), IS_PASSWORD, .default_value = "",
      .description = "The password of sr_check_user: plain, or with the prefix TEXT or AES. '' "
                     "looks in pool_passwd." },
    { GLOBAL(sr_check_database), IS_STRING, .default_value = "postgres",
      .description = "The database that sr_check_user logs in to." },
    { OF_ANY_NODE(health_check_period), IS_TIME(US_PER_S), .default_value = "0",
      .description = "How often a node is probed, even if it is the only one. A probe asks for the "
                     "role too. 0 means never." },
    { OF_ANY_NODE(health_check_timeout), IS_TIME(US_PER_S), .default_value = "20s",
      .description = "The longest that a probe may take. 0 means no limit." },
    { OF_ANY_NODE(health_check_max_retries), IS_INT(0, INT_MAX), .default_value = "0",
      .description = "How many times a failed probe is repeated before the node counts as down." },
    { OF_ANY_NODE(health_check_retry_delay), IS_TIME(US_PER_S), .default_value = "1s",
      .description = "The pause before a failed probe is repeated." },
    { OF_ANY_NODE(health_check_user), IS_STRING, .default_value = "",
      .description = "The user for probes where sr_check_user is not set." },
    { OF_ANY_NODE(health_check_password), IS_PASSWORD, .default_value = "",
      .description = "The password of health_check_user, written like sr_check_password." },
    { OF_ANY_NODE(health_check_database), IS_STRING, .default_value = "postgres",
      .description = "The database that health_check_user logs in to." },

    { .section = "Reads on standbys",
      GLOBAL(load_balance_mode), IS_BOOL, .default_value = "off",
      .description = "Whether reads are shared among the nodes, by backend_weightN. In session "
                     "mode, turning it on reaches only new clients." },
    { GLOBAL(read_consistency), IS_CHOICE(consistencies), .default_value = "strict",
      .description = "With strict, a read on a standby sees every commit that was acknowledged "
                     "before it was sent. With eventual it may lag, within delay_threshold and "
                     "delay_threshold_by_time." },
    { GLOBAL(standby_wait_timeout), IS_TIME(US_PER_MS), .default_value = "10ms",
      .description = "The longest that a read waits for a standby to catch up and to have a "
                     "backend free. It then runs on the primary. With 0, all strict reads run on "
                     "the primary." },
    { GLOBAL(delay_threshold), .type = TYPE_BYTES, .unit = 1, .max = INT64_MAX / 2,
      .default_value = "0",
      .description = "Eventual reads avoid a standby that is more than this much WAL behind. 0 "
                     "means no limit." },
    { GLOBAL(delay_threshold_by_time), IS_TIME(US_PER_MS), .default_value = "0",
      .description = "An eventual read sees every commit that is older than this. 0 means no "
                     "limit." },
    { GLOBAL(write_function_list), IS_LIST(','), .default_value = "",
      .old_name = "black_function_list",
      .description = "Regular expressions for further functions that keep a read on the primary." },
    { GLOBAL(read_only_function_list), IS_LIST(','), .default_value = "",
      .old_name = "white_function_list",
      .description = "Regular expressions for the only functions that a read on a standby may "
                     "call. droverd's own checks still apply to them. '' means no restriction." },
    { GLOBAL(primary_routing_query_pattern_list), IS_STRING, .default_value = "",
      .old_name = "black_query_pattern_list",
      .description = "Regular expressions, separated by semicolons, for whole statements that stay "
                     "on the primary." },
    { GLOBAL(user_redirect_preference_list), IS_LIST(','), .default_value = "",
      .description = "Entries such as reports.*:standby(0.8), which send that share of those "
                     "users' reads to primary, standby or a node's number." },
    { GLOBAL(database_redirect_preference_list), IS_LIST(','), .default_value = "",
      .description = "Like user_redirect_preference_list, but by database. It overrides the list "
                     "by user." },
    { GLOBAL(app_name_redirect_preference_list), IS_LIST(','), .default_value = "",
      .description = "Like user_redirect_preference_list, but by the application_name of the "
                     "login. It overrides the other two lists." },

    { .section = "Pooling",
      GLOBAL(pool_mode), IS_CHOICE(pool_modes), .default_value = "session", .needs_restart = true,
      .description = "How long a client keeps a backend: until it leaves, for one transaction, "
                     "or for one statement. Statement mode forbids transaction blocks." },
    { GLOBAL(process_model), IS_CHOICE(process_models), .default_value = "auto",
      .description = "A child serves one client at a time, in session mode only. A worker serves "
                     "thousands, in any mode. auto chooses workers if a mode, a size or a limit "
                     "needs them, or if there is a [databases] section and num_init_children is "
                     "not set. A change needs an upgrade or a restart." },
    { GLOBAL(reset_query_list), IS_LIST(';'), .default_value = "ABORT; DISCARD ALL",
      .description = "In session mode, the statements that clean a backend for its next client. "
                     "ABORT is run only inside a transaction." },
    { GLOBAL(connection_life_time), IS_TIME(US_PER_S), .default_value = "0",
      .derive_default = derive_connection_life_time,
      .derived_default = "0 in session mode, 10min in transaction mode",
      .description = "A backend that has been unused for this long is closed. 0 means never." },
    { GLOBAL(backend_life_time), IS_TIME(US_PER_S), .default_value = "1h",
      .description = "A backend that has been open for this long is replaced between uses. Each "
                     "goes up to a tenth early, so that not all go at once. 0 means never." },
    { GLOBAL(client_idle_limit), IS_TIME(US_PER_S), .default_value = "0",
      .description = "A client that has been idle for this long is disconnected. 0 means never." },
    { GLOBAL(client_idle_in_transaction_limit), IS_TIME(US_PER_S), .default_value = "0",
      .description = "A client that has been idle inside a transaction for this long is "
                     "disconnected. 0 means never." },
    { GLOBAL(query_timeout), IS_TIME(US_PER_S), .default_value = "0",
      .description = "A client whose request has run for this long is disconnected, and the "
                     "statement is cancelled. 0 means never." },
    { GLOBAL(transaction_timeout), IS_TIME(US_PER_S), .default_value = "0",
      .description = "A client whose transaction has lasted this long is disconnected. 0 means "
                     "never." },
    { GLOBAL(pool_wait_timeout), IS_TIME(US_PER_S), .default_value = "30s",
      .description = "A client that has waited this long for a child or a backend gets SQLSTATE "
                     "53300. 0 means never." },
    { GLOBAL(max_waiting_clients), IS_INT(0, 500000), .default_value = "10000",
      .description = "How many clients may wait at once. Further ones get SQLSTATE 53300." },

    { .section = "Children",
      GLOBAL(num_init_children), IS_INT(1, MAX_INIT_CHILDREN), .default_value = "32",
      .description = "The number of children, and so of clients served at once." },
    { GLOBAL(reserved_connections), IS_INT(0, MAX_INIT_CHILDREN), .default_value = "0",
      .description = "If this is above 0, clients do not wait for a child. Those beyond "
                     "num_init_children minus this number get SQLSTATE 53300." },
    { GLOBAL(max_pool), IS_INT(1, 1000), .default_value = "1",
      .description = "How many backends a child keeps, for different pairs of user and database. "
                     "The least recently used goes first." },
    { GLOBAL(connection_cache), IS_BOOL, .default_value = "on",
      .description = "Whether a backend is kept for the next client." },
    { GLOBAL(serialize_accept), IS_CHOICE(serialize_modes), .default_value = "auto",
      .takes_boolean = true,
      .description = "Whether a new client wakes one idle child instead of all of them. auto "
                     "means on if there are more children than serialize_accept_threshold." },
    { GLOBAL(serialize_accept_threshold), IS_INT(0, INT_MAX), .default_value = "32",
      .description = "The number of children above which serialize_accept = auto means on." },
    { GLOBAL(accept_lock), IS_CHOICE(accept_locks), .default_value = "posix",
      .description = "How serialize_accept works: posix has a semaphore for each child, sysv one "
                     "System V semaphore for all, and epoll uses EPOLLEXCLUSIVE." },
    { GLOBAL(process_management_mode), IS_CHOICE(process_modes), .default_value = "static",
      .description = "static starts all children at once. dynamic follows demand, up to "
                     "num_init_children." },
    { GLOBAL(min_spare_children), IS_INT(1, MAX_INIT_CHILDREN), .default_value = "5",
      .description = "In dynamic mode, children are started to keep this many idle." },
    { GLOBAL(max_spare_children), IS_INT(1, MAX_INIT_CHILDREN), .default_value = "10",
      .description = "In dynamic mode, idle children beyond this many are retired." },
    { GLOBAL(child_life_time), IS_TIME(US_PER_S), .default_value = "5min",
      .description = "A child that has served a client and then been idle for this long is "
                     "replaced. 0 means never." },
    { GLOBAL(child_max_connections), IS_INT(0, INT_MAX), .default_value = "0",
      .description = "A child or a worker is replaced after this many clients. 0 means never." },

    { .section = "Workers",
      GLOBAL(num_workers), IS_INT(0, MAX_WORKERS), .default_value = "0",
      .description = "The number of processes that serve clients. 0 means one for every two cores, "
                     "up to 4, and no more than a CPU quota has cores." },
    { GLOBAL(max_client_conn), IS_INT(1, 500000), .default_value = "10000",
      .description = "How many clients may be connected at once." },
    { GLOBAL(pool_size), IS_INT(1, MAX_BACKEND_CONNECTIONS), .default_value = "20",
      .description = "The most backends for one user and database, in the whole daemon." },
    { GLOBAL(min_pool_size), IS_INT(0, MAX_BACKEND_CONNECTIONS), .default_value = "0",
      .description = "How many backends a pool keeps open while it is not busy." },
    { GLOBAL(max_backend_connections), IS_INT(0, MAX_BACKEND_CONNECTIONS), .default_value = "0",
      .description = "The most backends for all pools together. 0 means no limit." },
    { GLOBAL(max_pinned_backends), IS_INT(0, MAX_BACKEND_CONNECTIONS), .default_value = "0",
      .description = "How many of a pool's pinned backends do not count against pool_size." },
    { GLOBAL(reserve_pool_size), IS_INT(0, MAX_BACKEND_CONNECTIONS), .default_value = "0",
      .description = "How many backends a pool may open beyond pool_size, for clients that have "
                     "waited for reserve_pool_timeout." },
    { GLOBAL(reserve_pool_timeout), IS_TIME(US_PER_S), .default_value = "5s",
      .description = "How long a client waits before a backend of reserve_pool_size is opened "
                     "for it." },
    { GLOBAL(max_db_connections), IS_INT(0, MAX_BACKEND_CONNECTIONS), .default_value = "0",
      .description = "The most backends for all the pools of one database. 0 means no limit." },
    { GLOBAL(max_user_connections), IS_INT(0, MAX_BACKEND_CONNECTIONS), .default_value = "0",
      .description = "The most backends for all the pools of one user. 0 means no limit." },
    { GLOBAL(max_db_client_connections), IS_INT(0, 500000), .default_value = "0",
      .description = "The most clients of one database. 0 means no limit." },
    { GLOBAL(max_user_client_connections), IS_INT(0, 500000), .default_value = "0",
      .description = "The most clients of one user. 0 means no limit." },
    { GLOBAL(prewarm), IS_LIST(','), .default_value = "",
      .description = "Pools to open at the start, each as user/database." },
    { GLOBAL(max_prepared_statements), IS_INT(1, 5000), .default_value = "200",
      .description = "How many protocol-level prepared statements a backend holds. The least "
                     "recently used goes first." },
    { GLOBAL(max_prepared_bytes_per_client), IS_BYTES, .default_value = "64MB",
      .description = "The most text that one client's prepared statements may take." },
    { GLOBAL(max_prepared_bytes), IS_BYTES, .default_value = "1GB",
      .description = "The most text that all clients' prepared statements may take." },
    { GLOBAL(suspect_functions), IS_LIST(','), .default_value = "",
      .description = "Functions in C that change session state, although they are not volatile. "
                     "All other stored code is found in the catalog." },
    { GLOBAL(harmless_functions), IS_LIST(','), .default_value = "",
      .description = "Functions that leave nothing in a session, although SHOW SUSPECTS lists "
                     "them, as it does for dynamic SQL. A wrong entry lets state reach other "
                     "clients." },
    { GLOBAL(batch_reads), IS_BOOL, .default_value = "off",
      .description = "Whether the simple SELECTs of waiting clients may go to one backend in one "
                     "write." },
    { GLOBAL(use_io_uring), IS_BOOL, .default_value = "on",
      .description = "Whether a worker gathers its writes into one io_uring call, where the kernel "
                     "allows that." },

    { .section = "Logins",
      GLOBAL(enable_pool_hba), IS_BOOL, .default_value = "off",
      .description = "Whether pool_hba.conf decides how a client logs in. If not, the client "
                     "must pass the method that PostgreSQL demands of droverd." },
    { GLOBAL(pool_passwd), IS_STRING, .default_value = "pool_passwd", .is_path = true,
      .description = "The file of users' secrets. '' means none. The default file need not "
                     "exist." },
    { GLOBAL(auth_ident_file), IS_STRING, .default_value = "", .is_path = true,
      .description = "The file of user maps, for rules with cert or peer and map=NAME. '' means "
                     "none." },
    { GLOBAL(ignore_startup_parameters), IS_LIST(','), .default_value = "",
      .description = "Settings that are dropped from a client's startup packet. The name options "
                     "drops all that are given in options." },
    { GLOBAL(allow_clear_text_frontend_auth), IS_BOOL, .default_value = "off",
      .description = "Whether, with enable_pool_hba off, a user with no stored secret is asked for "
                     "the password in clear text." },
    { GLOBAL(authentication_timeout), IS_TIME(US_PER_S), .default_value = "1min",
      .description = "The longest that a whole login may take. 0 means no limit." },
    { GLOBAL(auth_user), IS_STRING, .default_value = "",
      .description = "The user that runs auth_query for users missing from pool_passwd. '' means no"
                     " lookup." },
    { GLOBAL(auth_query), IS_STRING,
      .default_value = "SELECT rolname, rolpassword, extract(epoch FROM rolvaliduntil) FROM "
                       "pg_catalog.pg_authid WHERE rolname = $1 AND rolcanlogin",
      .description = "Takes the user's name as $1, and gives the name, the secret and, optionally, "
                     "the expiry in seconds since 1970." },
    { GLOBAL(auth_database), IS_STRING, .default_value = "postgres",
      .description = "The database in which auth_query runs." },
    { GLOBAL(auth_cache_ttl), IS_TIME(US_PER_S), .default_value = "5s",
      .description = "How often droverd checks with PostgreSQL that a user may still log in to a "
                     "database; 0 checks for every client. An answer of auth_query is also used "
                     "for this long while the server is down." },

    { .section = "TLS",
      NAMED("ssl", ssl_requested), IS_BOOL, .default_value = "off",
      .description = "Whether clients are offered TLS. With neither ssl_cert nor ssl_key they are "
                     "not, and a warning says so." },
    { GLOBAL(ssl_cert), IS_STRING, .default_value = "", .is_path = true,
      .description = "The file with the server's certificate, followed by its chain." },
    { GLOBAL(ssl_key), IS_STRING, .default_value = "", .is_path = true,
      .description = "The file with the private key of ssl_cert." },
    { GLOBAL(ssl_passphrase_command), IS_STRING, .default_value = "", .is_secret = true,
      .description = "A shell command that prints the passphrase of ssl_key." },
    { GLOBAL(ssl_ca_cert), IS_STRING, .default_value = "", .is_path = true,
      .description = "The file of authorities that sign clients' certificates." },
    { GLOBAL(ssl_ca_cert_dir), IS_STRING, .default_value = "", .is_path = true,
      .description = "A directory of such authorities, prepared with openssl rehash." },
    { GLOBAL(ssl_crl_file), IS_STRING, .default_value = "", .is_path = true,
      .description = "The file of revoked certificates." },
    { GLOBAL(ssl_min_protocol_version), IS_CHOICE(tls_versions), .default_value = "TLSv1.2",
      .description = "The oldest version of TLS that a client may use." },
    { GLOBAL(ssl_ciphers), IS_STRING, .default_value = "HIGH:MEDIUM:+3DES:!aNULL",
      .description = "The ciphers for TLS 1.2, in OpenSSL's notation." },
    { GLOBAL(ssl_prefer_server_ciphers), IS_BOOL, .default_value = "off",
      .description = "Whether the order of ssl_ciphers wins over the client's." },
    { GLOBAL(ssl_ecdh_curve), IS_STRING, .default_value = "X25519:prime256v1",
      .description = "The groups for key exchange, separated by colons." },
    { GLOBAL(ssl_dh_params_file), IS_STRING, .default_value = "", .is_path = true,
      .description = "A file of Diffie-Hellman parameters." },
    { GLOBAL(backend_sslmode), IS_CHOICE(sslmodes), .default_value = "prefer",
      .description = "How TLS is used towards backends, with the meanings of libpq's sslmode. "
                     "If it is not set, ssl = on with an authority but no certificate means "
                     "verify-ca." },
    { GLOBAL(backend_ssl_ca_cert), IS_STRING, .default_value = "", .is_path = true,
      .description = "The file of authorities that sign backends' certificates. '' takes "
                     "ssl_ca_cert." },
    { GLOBAL(backend_ssl_cert), IS_STRING, .default_value = "", .is_path = true,
      .description = "The file with the client certificate that backends are shown, followed by "
                     "its chain. '' means none." },
    { GLOBAL(backend_ssl_key), IS_STRING, .default_value = "", .is_path = true,
      .description = "The file with the private key of backend_ssl_cert. If it is encrypted, "
                     "ssl_passphrase_command opens it." },

    { .section = "Running",
      GLOBAL(pid_file_name), IS_STRING, .default_value = "", .is_path = true,
      .needs_restart = true, .derive_default = derive_pid_file,
      .derived_default = "droverd.PORT.pid in the first of unix_socket_directories, else in /tmp",
      .description = "The file by which stop, reload and upgrade find the daemon. '' means none." },
    { GLOBAL(run_as_user), IS_STRING, .default_value = "", .needs_restart = true,
      .description = "The user to become once the sockets are open. '' stays with the one that "
                     "started the daemon." },
    { GLOBAL(shutdown_timeout), IS_TIME(US_PER_S), .default_value = "1min",
      .description = "For how long a stop waits for clients, and an upgrade keeps those that "
                     "cannot move. 0 means for ever." },
    { GLOBAL(admin_users), IS_LIST(','), .default_value = "",
      .description = "The users who may run any command on the console, which is the database "
                     "drover. They also see other users' rows in SHOW POOL_POOLS and the like." },
    { GLOBAL(stats_users), IS_LIST(','), .default_value = "",
      .description = "The users who may connect to the console, but only run SHOW." },
    { GLOBAL(http_port), IS_INT(0, 65535), .default_value = "0", .needs_restart = true,
      .description = "The port of the live page, /connections, /metrics, /health and /live. "
                     "0 means none." },
    { GLOBAL(http_listen_address), IS_STRING, .default_value = "localhost", .needs_restart = true,
      .description = "The host name or address for http_port. '*' means all. HTTP asks for no "
                     "login." },

    { .section = "Logs",
      NAMED("log_destination", log.destinations), IS_FLAGS(log_destinations, ','),
      .default_value = "stderr",
      .description = "Where the log goes." },
    { NAMED("log_format", log.format), IS_CHOICE(log_formats), .default_value = "text",
      .description = "json writes each line as one object, and pgbouncer as PgBouncer does. "
                     "Neither has a prefix." },
    { NAMED("log_min_messages", log.min_level), IS_CHOICE(log_levels), .default_value = "warning",
      .description = "The lowest level that is logged. As in PostgreSQL, log ranks between error "
                     "and fatal." },
    { NAMED("log_line_prefix", log.line_prefix), IS_STRING, .default_value = "%m: %a pid %p: ",
      .description = "What a text line starts with: %m time with milliseconds, %t time, %p "
                     "process id, %P process name, %a application, %u user, %d database, %h "
                     "client's address, %r address and port, %l line number, %% a percent sign." },
    { GLOBAL(log_connections), IS_BOOL, .default_value = "off",
      .description = "Whether each login is logged." },
    { GLOBAL(log_disconnections), IS_BOOL, .default_value = "off",
      .description = "Whether each client's end is logged, with its reason." },
    { GLOBAL(log_stats), IS_BOOL, .default_value = "off",
      .description = "Whether a line with the rates and mean times of all pools is logged in each "
                     "stats_period." },
    { GLOBAL(stats_period), IS_TIME(US_PER_S), .default_value = "1min",
      .description = "How often log_stats writes its line. The averages of SHOW STATS in "
                     "PgBouncer's console cover between one and two such periods. The least is a "
                     "second." },
    { NAMED("syslog_facility", log.syslog_facility), IS_CHOICE(syslog_facilities),
      .default_value = "LOCAL0",
      .description = "The facility of lines sent to syslog." },
    { NAMED("syslog_ident", log.syslog_ident), IS_STRING, .default_value = "droverd",
      .description = "The program name on lines sent to syslog." },
};
/* clang-format on */

const size_t setting_count = ARRAY_LENGTH(setting_table);
_Static_assert(ARRAY_LENGTH(setting_table) <= MAX_SETTINGS, "raise MAX_SETTINGS");

struct span setting_stem(const char *name)
{
    struct span stem = span_of_text(name);
    while (stem.size > 0 && isdigit(stem.data[stem.size - 1]))
        stem.size--;
    return stem;
}

const struct setting *setting_find(const char *name, int *node)
{
    struct span stem = setting_stem(name);
    const char *number = name + stem.size;
    unsigned long id = strtoul(number, NULL, 10);
    *node = *number ? (int)MIN(id, MAX_NODES) : NO_NODE;
    for (const struct setting *row = setting_table; row < setting_table + setting_count; row++) {
        if (*number && row->scope == SCOPE_GLOBAL)
            continue;
        if (span_is(stem, row->name) || (row->old_name && span_is(stem, row->old_name)))
            return row;
    }
    return NULL;
}

size_t setting_row(const char *name)
{
    int node = NO_NODE;
    const struct setting *row = setting_find(name, &node);
    assert(row);
    return (size_t)(row - setting_table);
}

void *setting_field(const struct setting *setting, const struct settings *settings,
                    const struct node *node)
{
    if (setting->scope == SCOPE_GLOBAL)
        return (char *)settings + setting->offset;
    return (char *)(node ? node : &settings->every_node) + setting->offset;
}
