/*
 * settings_store.h - droverd's settings, as plain values, and the memory that holds them.
 * Times are microseconds; for limits and periods 0 means "never". No string is NULL: one that is
 * not set is "". Paths are absolute, or "". docs/settings.md says what each setting means.
 */
#pragma once

#include "base/buffer.h"
#include "base/log.h"
#include "config/routes.h"
#include "parse/files.h"

enum {
    MAX_NODES = 128,
    NO_NODE = -1,
    MAX_INIT_CHILDREN = 16000,
    MAX_WORKERS = 64,
    MAX_PEER_ID = 16383,
    MAX_BACKEND_CONNECTIONS = 65536,
};

enum pool_mode { POOL_MODE_SESSION, POOL_MODE_TRANSACTION, POOL_MODE_STATEMENT };
enum process_model { PROCESS_MODEL_AUTO, PROCESS_MODEL_CHILDREN, PROCESS_MODEL_WORKERS };
enum read_consistency { READ_CONSISTENCY_STRICT, READ_CONSISTENCY_EVENTUAL };
enum serialize_accept { SERIALIZE_AUTO, SERIALIZE_ON, SERIALIZE_OFF };
enum accept_lock { ACCEPT_LOCK_POSIX, ACCEPT_LOCK_SYSV, ACCEPT_LOCK_EPOLL };
enum process_management { PROCESSES_STATIC, PROCESSES_DYNAMIC };
enum tls_version { TLS_VERSION_1_2, TLS_VERSION_1_3 };
enum sslmode {
    SSLMODE_DISABLE,
    SSLMODE_ALLOW,
    SSLMODE_PREFER,
    SSLMODE_REQUIRE,
    SSLMODE_VERIFY_CA,
    SSLMODE_VERIFY_FULL,
};
/* PgBouncer's auth_type. With drover.conf it is NONE, and enable_pool_hba decides. */
enum auth_type {
    AUTH_TYPE_NONE,
    AUTH_TYPE_ANY,
    AUTH_TYPE_TRUST,
    AUTH_TYPE_PLAIN,
    AUTH_TYPE_MD5,
    AUTH_TYPE_SCRAM,
    AUTH_TYPE_CERT,
    AUTH_TYPE_HBA,
};
enum clustering_mode {
    CLUSTERING_STREAMING,
    CLUSTERING_RAW,
    CLUSTERING_LOGICAL,
    CLUSTERING_NATIVE, /* refused */
};
enum { NODE_ALWAYS_PRIMARY = 1, NODE_DISALLOW_TO_FAILOVER = 2 };

struct string_list {
    size_t count;
    const char **items;
};

/* One PostgreSQL server. What has no number of its own in the file is filled in from the rest. */
struct node {
    int id; /* the N of backend_hostnameN, or its place in a route's list */
    const struct cluster *cluster;
    const char *hostname; /* never ""; a leading '/' or '@' means a socket directory */
    int port;
    double weight;
    unsigned flags; /* NODE_* */
    int64_t connect_timeout;
    int64_t health_check_period, health_check_timeout, health_check_retry_delay;
    int health_check_max_retries;
    const char *health_check_user, *health_check_password, *health_check_database;
};

/* An entry of [peers]: another droverd behind the same load balancer. */
struct peer {
    int id;
    const char *host; /* a leading '/' means a socket directory */
    int port;
    int pool_size; /* at least 1: how many cancel requests a process sends it at once */
};

/* All zero limits nothing: here a string may be NULL. */
struct tls_limits {
    const char *ciphers, *tls13_ciphers;
    bool without_1_2, without_1_3;
};

struct settings {
    bool is_pgbouncer; /* the file is a pgbouncer.ini; with any other, these stay all zero: */
    const char **pgbouncer_values; /* as SHOW CONFIG has them */
    enum auth_type auth_type;
    const char *auth_hba_file;
    enum sslmode client_tls_sslmode;
    struct tls_limits client_tls, server_tls;
    struct string_list kept_startup_parameters; /* whatever ignore_startup_parameters says */
    const char *server_check_query;             /* NULL for no check; "" is an empty query */
    int64_t server_check_delay;
    bool application_name_add_host, server_reset_query_always, so_reuseport;

    struct routes routes;

    struct string_list listen_addresses, unix_socket_directories;
    int port;
    const char *unix_socket_group;
    int unix_socket_permissions;
    int listen_backlog_multiplier;

    struct string_list proxy_protocol_networks;
    int peer_id;        /* 0 for none */
    struct peer *peers; /* no two have the same id, and one may be this droverd */
    size_t peer_count;

    /* 0 leaves the system's default. Whole seconds, but whole milliseconds for the timeout. */
    int64_t tcp_keepalives_idle, tcp_keepalives_interval, tcp_user_timeout;
    int tcp_keepalives_count;

    struct cluster numbered; /* backend_hostnameN and its kin. A reload may change all of it. */
    struct node every_node;  /* the unnumbered health_check_* and connect_timeout; */
    enum clustering_mode backend_clustering_mode;
    int64_t sr_check_period;
    const char *sr_check_user, *sr_check_password, *sr_check_database;

    bool load_balance_mode;
    enum read_consistency read_consistency;
    int64_t standby_wait_timeout, delay_threshold, delay_threshold_by_time;
    struct string_list write_function_list, read_only_function_list;
    const char *primary_routing_query_pattern_list;
    struct string_list user_redirect_preference_list, database_redirect_preference_list;
    struct string_list app_name_redirect_preference_list;
    struct read_rules *read_rules; /* those lists, compiled */
    void (*free_read_rules)(struct read_rules *rules);

    enum pool_mode pool_mode;
    enum process_model process_model; /* never "auto": that has been resolved */
    int64_t query_timeout, transaction_timeout;
    int64_t dns_max_ttl;
    int64_t connection_life_time, client_idle_limit, client_idle_in_transaction_limit;
    int64_t backend_life_time, pool_wait_timeout;
    int max_waiting_clients;
    struct string_list reset_query_list;

    int num_init_children, reserved_connections, max_pool;
    bool connection_cache;
    enum serialize_accept serialize_accept;
    int serialize_accept_threshold;
    enum accept_lock accept_lock;
    enum process_management process_management_mode;
    int min_spare_children, max_spare_children;
    int64_t child_life_time;
    int child_max_connections;

    int num_workers; /* never 0: "automatic" has been resolved */
    int max_client_conn, pool_size, min_pool_size, max_backend_connections;
    int max_pinned_backends, reserve_pool_size;
    int64_t reserve_pool_timeout;
    int max_db_connections, max_user_connections;
    int max_db_client_connections, max_user_client_connections;
    struct string_list prewarm; /* each is "user/database", split at the first '/' */
    int max_prepared_statements;
    int64_t max_prepared_bytes_per_client, max_prepared_bytes;
    struct string_list suspect_functions, harmless_functions;
    bool batch_reads, use_io_uring;

    bool enable_pool_hba, allow_clear_text_frontend_auth;
    const char *pool_passwd;
    bool pool_passwd_is_default; /* then a missing file counts as empty */
    const char *auth_ident_file;
    struct string_list ignore_startup_parameters;
    int64_t authentication_timeout;
    /* auth_query takes the user as $1 and gives: name, secret and, optionally, the expiry. */
    const char *auth_user, *auth_query, *auth_database;
    int64_t auth_cache_ttl;

    bool ssl_requested; /* the setting `ssl` */
    bool ssl;           /* clients are offered TLS: it is requested, and there is a certificate */
    bool ssl_prefer_server_ciphers;
    const char *ssl_cert, *ssl_key, *ssl_ca_cert, *ssl_ca_cert_dir, *ssl_crl_file;
    const char *ssl_ciphers, *ssl_ecdh_curve, *ssl_dh_params_file, *ssl_passphrase_command;
    enum tls_version ssl_min_protocol_version;
    enum sslmode backend_sslmode;
    const char *backend_ssl_ca_cert, *backend_ssl_cert, *backend_ssl_key;

    const char *pid_file_name, *run_as_user;
    bool pid_file_is_a_guess; /* a mistake may have hidden the entry that names it or the port */
    int64_t shutdown_timeout;
    struct string_list admin_users, stats_users;
    int http_port;
    const char *http_listen_address;

    struct log_options log;
    bool log_connections, log_disconnections, log_stats;
    int64_t stats_period;

    struct allocation *memory; /* owns every string and array above */
    bool out_of_memory;
};

/* Where settings come from. */
struct settings_source {
    const char *file;             /* absolute, or NULL for none */
    const char *directory;        /* where relative paths start if there is no file */
    const char *const *overrides; /* each "name=value"; they win over the file */
    size_t override_count;
    size_t call_count; /* the first of those are from drover_proxy_set(), and not from -c */
    bool is_pgbouncer; /* the file is one, even if only an included file says [pgbouncer] */
    bool is_quiet;     /* nothing is logged to stderr */
};

bool string_list_has(const struct string_list *list, const char *item);

/* Zeroed memory that lives as long as the settings. NULL is remembered, and fails the load. */
void *settings_allocate(struct settings *settings, size_t size);

/* Text that lives as long as the settings. "" if memory ran out, which fails the load. */
__attribute__((format(printf, 2, 3))) const char *settings_printf(struct settings *settings,
                                                                  const char *format, ...);

void settings_free(struct settings *settings);
