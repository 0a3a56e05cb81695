#include "config/pgbouncer_table.h"

#include "base/clock.h"
#include "config/settings_value.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

/* The message follows the name of the setting. */
__attribute__((format(printf, 3, 4))) static void report(const struct translation *it,
                                                         bool is_error, const char *format, ...)
{
    char message[512];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    problems_add(it->problems, is_error, it->origin.file, it->origin.line, "%s %s", it->row->name,
                 message);
}

static void set(const struct translation *it, const char *name, const char *value)
{
    it->take(&(struct setting_entry){ .name = name, .value = value, .origin = it->origin },
             it->context);
}

static bool is(const struct translation *it, const char *word)
{
    return strcasecmp(it->value, word) == 0;
}

static int64_t number_of(const struct translation *it)
{
    return strtoll(it->value, NULL, 10);
}

/* For an amount PgBouncer takes any number, and one below 0 as it takes 0. */
static void set_number(const struct translation *it, int64_t number)
{
    const struct setting *ours = &setting_table[setting_row(it->row->ours)];
    int64_t unit = ours->type == TYPE_TIME ? ours->unit : 1;
    int64_t allowed = MIN(MAX(number, ours->min / unit), ours->max / unit);
    bool is_amount = !it->row->needs_restart && strcmp(ours->name, "peer_id") != 0;
    if (allowed != number && !is_amount)
        report(it, true, "must be from %" PRId64 " to %" PRId64, ours->min, ours->max);
    else if (allowed != MAX(number, 0))
        report(it, false, "= %" PRId64 " is out of droverd's range, so it counts as %" PRId64,
               number, allowed);
    set(it, ours->name, settings_printf(it->settings, "%" PRId64, allowed));
}

static void set_plainly(const struct translation *it)
{
    const struct setting *ours = &setting_table[setting_row(it->row->ours)];
    if (ours->type == TYPE_BOOL)
        set(it, ours->name, is(it, "0") ? "off" : "on");
    else if (it->row->type == PGBOUNCER_INT)
        set_number(it, number_of(it));
    else if (it->row->type == PGBOUNCER_TIME)
        set(it, ours->name, settings_printf(it->settings, "%ss", it->value));
    else
        set(it, ours->name, it->value);
}

void pgbouncer_translate(const struct translation *it)
{
    const struct pgbouncer_setting *row = it->row;
    if (row->translate)
        row->translate(it);
    else if (row->ours)
        set_plainly(it);
    else if (row->ignored_because && it->origin.file && !(row->unless && is(it, row->unless)))
        report(it, false, "is ignored: %s", row->ignored_because);
}

static const char *path_of(const struct translation *it)
{
    bool is_relative = *it->value && *it->value != '/';
    return settings_printf(it->settings, "%s%s%s", is_relative ? it->directory : "",
                           is_relative ? "/" : "", it->value);
}

/* Logins */

static void auth_type(const struct translation *it)
{
    static const char *const names[] = {
        [AUTH_TYPE_ANY] = "any", [AUTH_TYPE_TRUST] = "trust",         [AUTH_TYPE_PLAIN] = "plain",
        [AUTH_TYPE_MD5] = "md5", [AUTH_TYPE_SCRAM] = "scram-sha-256", [AUTH_TYPE_CERT] = "cert",
        [AUTH_TYPE_HBA] = "hba",
    };
    set(it, it->row->ours, "on");
    for (enum auth_type type = AUTH_TYPE_ANY; type <= AUTH_TYPE_HBA; type++) {
        if (is(it, names[type])) {
            it->settings->auth_type = type;
            return;
        }
    }
    report(it, true,
           "= %s is not supported: droverd cannot ask %s, so it could not check a password. Use "
           "scram-sha-256 with auth_file or auth_query",
           it->value, is(it, "pam") ? "PAM" : "an LDAP server");
}

static void auth_hba_file(const struct translation *it)
{
    it->settings->auth_hba_file = path_of(it);
}

static void disable_pqexec(const struct translation *it)
{
    if (!is(it, "0"))
        report(it, true,
               "is not supported: droverd would let simple queries through, and with them the "
               "injections that this setting stops");
}

static void add_host(const struct translation *it)
{
    it->settings->application_name_add_host = !is(it, "0");
}

/* droverd tracks all parameters. These are only the ones that are never to be ignored. */
static void track_extra_parameters(const struct translation *it)
{
    static const struct setting list = { .type = TYPE_LIST, .separator = ',' };
    value_parse(&list,
                settings_printf(it->settings,
                                "client_encoding, DateStyle, TimeZone, "
                                "standard_conforming_strings, application_name, %s",
                                it->value),
                NULL, it->settings, &it->settings->kept_startup_parameters);
}

/* Pools */

static void default_pool_size(const struct translation *it)
{
    set_number(it, number_of(it) > 0 ? number_of(it) : MAX_BACKEND_CONNECTIONS);
}

/* It follows default_pool_size in the table. */
static void min_pool_size(const struct translation *it)
{
    set_number(it, MIN(number_of(it), it->settings->pool_size));
}

static void max_prepared_statements(const struct translation *it)
{
    if (number_of(it) > 0)
        set_plainly(it);
    else
        report(it, false, "= 0 is ignored: droverd always keeps a client's prepared statements");
}

/* For droverd 0 means "never", and for PgBouncer "at once". */
static void server_lifetime(const struct translation *it)
{
    if (is(it, "0"))
        set(it, it->row->ours, "1us");
    else
        set_plainly(it);
}

static void dns_max_ttl(const struct translation *it)
{
    if (is(it, "0"))
        set(it, it->row->ours, "1s");
    else
        set_plainly(it);
}

static void server_check_delay(const struct translation *it)
{
    it->settings->server_check_delay = (int64_t)(strtod(it->value, NULL) * US_PER_S);
}

static void server_check_query(const struct translation *it)
{
    if (*it->value)
        it->settings->server_check_query = is(it, "<empty>") ? "" : it->value;
}

/* It stays one string, since a semicolon in it may be quoted. */
static void server_reset_query(const struct translation *it)
{
    struct span query = span_of_text(it->value);
    while (query.size > 0 && query.data[query.size - 1] == ';')
        query = without_blanks(span_of(query.data, query.size - 1));
    struct string_list *list = &it->settings->reset_query_list;
    *list = (struct string_list){ .items = (const char **)settings_allocate(it->settings,
                                                                            2 * sizeof(char *)) };
    if (list->items)
        list->items[list->count++] = "ABORT";
    if (list->items && query.size > 0)
        list->items[list->count++] =
            settings_printf(it->settings, "%.*s", (int)query.size, (const char *)query.data);
}

/* It follows server_reset_query in the table, whose list begins with ABORT. */
static void server_reset_query_always(const struct translation *it)
{
    const struct string_list *queries = &it->settings->reset_query_list;
    it->settings->server_reset_query_always = !is(it, "0") && queries->count > 1;
    if (it->settings->server_reset_query_always &&
        strcasecmp(queries->items[1], "DISCARD ALL") != 0)
        report(
            it, false,
            "has the effect of DISCARD ALL: server_reset_query itself runs only in session pools");
}

/* Listening */

static void listen_backlog(const struct translation *it)
{
    int children = it->settings->num_init_children;
    set_number(it, MAX((MIN(number_of(it), UINT16_MAX) + children - 1) / children, 1));
}

static void so_reuseport(const struct translation *it)
{
    it->settings->so_reuseport = !is(it, "0");
}

static void unix_socket_dir(const struct translation *it)
{
    const struct string_list *directories = &it->settings->unix_socket_directories;
    set_plainly(it);
    if (*it->value == '@' && directories->count > 0)
        directories->items[0] = it->value; /* an abstract name is no relative path */
}

/* TLS */

static void client_tls_sslmode(const struct translation *it)
{
    const struct choice *mode = setting_table[setting_row("backend_sslmode")].choices;
    while (!is(it, mode->name))
        mode++;
    it->settings->client_tls_sslmode = (enum sslmode)mode->value;
    set(it, it->row->ours, mode->value == SSLMODE_DISABLE ? "off" : "on");
    set(it, "ssl_prefer_server_ciphers", "on");
}

static struct tls_limits *limits_of(const struct translation *it)
{
    return it->row->name[0] == 'c' ? &it->settings->client_tls : &it->settings->server_tls;
}

/* These words all stand for OpenSSL's own choice. */
static const char *ciphers_of(const struct translation *it)
{
    bool is_word = is(it, "default") || is(it, "secure") || is(it, "normal") || is(it, "fast");
    return is_word ? "" : settings_printf(it->settings, "%s", it->value);
}

static void client_tls_ciphers(const struct translation *it)
{
    set(it, it->row->ours, ciphers_of(it));
}

static void server_tls_ciphers(const struct translation *it)
{
    limits_of(it)->ciphers = ciphers_of(it);
}

static void tls13_ciphers(const struct translation *it)
{
    limits_of(it)->tls13_ciphers = ciphers_of(it);
}

static void client_tls_ecdhcurve(const struct translation *it)
{
    if (is(it, "none"))
        report(it, false, "= none is ignored: TLS 1.3 needs a curve");
    else if (!is(it, "auto"))
        set_plainly(it);
}

enum { TLS_1_0 = 1, TLS_1_1 = 2, TLS_1_2 = 4, TLS_1_3 = 8, TLS_ALL = 15 };

static unsigned protocols_named(struct span word)
{
    static const struct choice names[] = {
        { "all", TLS_ALL },     { "secure", TLS_1_2 | TLS_1_3 }, { "default", TLS_1_2 | TLS_1_3 },
        { "tlsv1", TLS_ALL },   { "tlsv1.0", TLS_1_0 },          { "tlsv1.1", TLS_1_1 },
        { "tlsv1.2", TLS_1_2 }, { "tlsv1.3", TLS_1_3 },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (word.size == strlen(names[i].name) &&
            strncasecmp((const char *)word.data, names[i].name, word.size) == 0)
            return (unsigned)names[i].value;
    return 0;
}

/* A word after ! is taken away; from all, if nothing has been named yet. */
static void tls_protocols(const struct translation *it)
{
    unsigned protocols = *it->value ? 0 : protocols_named(span_of_text("secure"));
    for (const char *rest = it->value; *rest;) {
        size_t size = strcspn(rest, ",:");
        struct span word = without_blanks(span_of(rest, size));
        bool is_excluded = word.size > 0 && word.data[0] == '!';
        unsigned named = protocols_named(span_after(word, is_excluded));
        if (!named) {
            report(it, true, "takes secure, all, or a list of tlsv1.2 and tlsv1.3, not '%.100s'",
                   it->value);
            return;
        }
        protocols = is_excluded ? (protocols ? protocols : TLS_ALL) & ~named : protocols | named;
        rest += size + (rest[size] != '\0');
    }
    limits_of(it)->without_1_2 = !(protocols & TLS_1_2);
    limits_of(it)->without_1_3 = !(protocols & TLS_1_3);
    if (!(protocols & (TLS_1_2 | TLS_1_3)))
        report(it, true, "must allow tlsv1.2 or tlsv1.3, since droverd has no older TLS");
    else if (protocols & (TLS_1_0 | TLS_1_1))
        report(it, false, "allows TLS 1.0 or 1.1, but droverd uses only 1.2 and 1.3");
}

/* Logs */

static void logfile(const struct translation *it)
{
    it->settings->log.file = path_of(it);
}

static void to_syslog(const struct translation *it)
{
    set(it, it->row->ours, is(it, "0") ? "stderr" : "stderr,syslog");
}

static void verbose(const struct translation *it)
{
    if (number_of(it) > 0)
        set(it, it->row->ours, "debug");
}

/* clang-format off */
#define TEXT(key, initial) .name = (key), .type = PGBOUNCER_TEXT, .default_value = (initial)
#define INT(key, initial) .name = (key), .type = PGBOUNCER_INT, .default_value = (initial)
#define TIME(key, initial) .name = (key), .type = PGBOUNCER_TIME, .default_value = (initial)
#define WORD(key, initial, list) \
    .name = (key), .type = PGBOUNCER_WORD, .default_value = (initial), .words = (list)
#define IS(setting) .ours = (setting)
#define BY(function) .translate = (function)
#define IGNORED(reason) .ignored_because = (reason)
#define RESTART .needs_restart = true

static const char sslmodes[] = "disable allow prefer require verify-ca verify-full";
static const char own_buffers[] = "droverd sizes its buffers itself";
static const char own_resolver[] = "droverd asks the system's resolver, every dns_max_ttl";


const struct pgbouncer_setting pgbouncer_table[] = {
    { TEXT("admin_users", ""), IS("admin_users") },
    { INT("application_name_add_host", "0"), BY(add_host) },
    { TEXT("auth_dbname", NULL), IS("auth_database") },
    { TEXT("auth_file", NULL), IS("pool_passwd") },
    { TEXT("auth_hba_file", ""), BY(auth_hba_file), .instead = "pool_hba.conf, or the option -a" },
    { TEXT("auth_ident_file", NULL), IS("auth_ident_file") },
    { TEXT("auth_ldap_options", NULL), IGNORED("droverd has no LDAP"), .unless = "" },
    { TEXT("auth_query", "SELECT rolname, CASE WHEN rolvaliduntil < now() THEN NULL ELSE "
                         "rolpassword END FROM pg_authid WHERE rolname=$1 AND rolcanlogin"),
      IS("auth_query") },
    { WORD("auth_type", "md5", "any trust plain md5 scram-sha-256 cert hba pam ldap"),
      IS("enable_pool_hba"), BY(auth_type) },
    { TEXT("auth_user", NULL), IS("auth_user") },
    { TIME("autodb_idle_timeout", "3600"), IGNORED("droverd drops a pool once it is unused") },
    { TIME("cancel_wait_timeout", "10"), IGNORED("a cancel request waits for no pool") },
    { TIME("client_idle_timeout", "0"), IS("client_idle_limit") },
    { TIME("client_login_timeout", "60"), IS("authentication_timeout") },
    { TEXT("client_tls13_ciphers", NULL), BY(tls13_ciphers) },
    { TEXT("client_tls_ca_file", ""), IS("ssl_ca_cert") },
    { TEXT("client_tls_cert_file", ""), IS("ssl_cert") },
    { TEXT("client_tls_ciphers", "default"), IS("ssl_ciphers"), BY(client_tls_ciphers) },
    { TEXT("client_tls_dheparams", "auto"), .unless = "auto",
      IGNORED("OpenSSL chooses parameters to suit the certificate") },
    { TEXT("client_tls_ecdhcurve", "auto"), IS("ssl_ecdh_curve"), BY(client_tls_ecdhcurve) },
    { TEXT("client_tls_key_file", ""), IS("ssl_key") },
    { TEXT("client_tls_protocols", "secure"), IS("ssl_min_protocol_version"), BY(tls_protocols) },
    { WORD("client_tls_sslmode", "disable", sslmodes), IS("ssl"), BY(client_tls_sslmode) },
    { TEXT("conffile", NULL), IGNORED("a reload reads the file that droverd was started with") },
    { INT("default_pool_size", "20"), IS("pool_size"), BY(default_pool_size) },
    { INT("disable_pqexec", "0"), BY(disable_pqexec), RESTART },
    { TIME("dns_max_ttl", "15"), IS("dns_max_ttl"), BY(dns_max_ttl) },
    { TIME("dns_nxdomain_ttl", "15"), IGNORED(own_resolver) },
    { TIME("dns_zone_check_period", "0"), IGNORED(own_resolver), .unless = "0" },
    { TIME("idle_transaction_timeout", "0"), IS("client_idle_in_transaction_limit") },
    { TEXT("ignore_startup_parameters", ""), IS("ignore_startup_parameters") },
    { TEXT("job_name", "pgbouncer"), IGNORED("it names a Windows service"), RESTART },
    { TEXT("listen_addr", ""), IS("listen_addresses"), RESTART },
    { INT("listen_backlog", "128"), IS("listen_backlog_multiplier"), BY(listen_backlog), RESTART },
    { INT("listen_port", "6432"), IS("port"), RESTART },
    { INT("log_connections", "1"), IS("log_connections") },
    { INT("log_disconnections", "1"), IS("log_disconnections") },
    { INT("log_pooler_errors", "1"), .unless = "1",
      IGNORED("droverd always logs the errors with which it ends a client, and counts repeats") },
    { INT("log_stats", "1"), IS("log_stats") },
    { TEXT("logfile", ""), BY(logfile), .instead = "log_destination" },
    { INT("max_client_conn", "100"), IS("max_client_conn") },
    { INT("max_db_client_connections", "0"), IS("max_db_client_connections") },
    { INT("max_db_connections", "0"), IS("max_db_connections") },
    { INT("max_packet_size", "2147483647"), .unless = "2147483647",
      IGNORED("droverd streams large messages, and leaves their size to PostgreSQL") },
    { INT("max_prepared_statements", "200"), IS("max_prepared_statements"),
      BY(max_prepared_statements) },
    { INT("max_user_client_connections", "0"), IS("max_user_client_connections") },
    { INT("max_user_connections", "0"), IS("max_user_connections") },
    { INT("min_pool_size", "0"), IS("min_pool_size"), BY(min_pool_size) },
    { INT("peer_id", "0"), IS("peer_id") },
    { TEXT("pidfile", ""), IS("pid_file_name"), RESTART },
    { INT("pkt_buf", "4096"), IGNORED(own_buffers), RESTART },
    { WORD("pool_mode", "session", "session transaction statement"), IS("pool_mode") },
    { TIME("query_timeout", "0"), IS("query_timeout") },
    { INT("query_wait_notify", "5"), IGNORED("a waiting client is sent no notice"), .unless = "0" },
    { TIME("query_wait_timeout", "120"), IS("pool_wait_timeout") },
    { INT("reserve_pool_size", "0"), IS("reserve_pool_size") },
    { TIME("reserve_pool_timeout", "5"), IS("reserve_pool_timeout") },
    { TEXT("resolv_conf", ""), IGNORED(own_resolver), .unless = "", RESTART },
    { INT("sbuf_loopcnt", "5"), IGNORED(own_buffers) },
    { INT("scram_iterations", "4096"), .unless = "4096",
      IGNORED("a plain password is checked with 4096; store a verifier to have another number") },
    { TIME("server_check_delay", "30"), BY(server_check_delay), .instead = "tcp_keepalives_idle" },
    { TEXT("server_check_query", "<empty>"), BY(server_check_query), .instead = "tcp_keepalives_idle" },
    { TIME("server_connect_timeout", "15"), IS("connect_timeout") },
    { INT("server_fast_close", "0"), .unless = "0",
      IGNORED("a session keeps its server connection until the client leaves") },
    { TIME("server_idle_timeout", "600"), IS("connection_life_time") },
    { TIME("server_lifetime", "3600"), IS("backend_life_time"), BY(server_lifetime) },
    { TIME("server_login_retry", "15"),
      IGNORED("droverd tries again after short pauses that grow") },
    { TEXT("server_reset_query", "DISCARD ALL"), IS("reset_query_list"), BY(server_reset_query) },
    { INT("server_reset_query_always", "0"), BY(server_reset_query_always) },
    { INT("server_round_robin", "0"), .unless = "0",
      IGNORED("droverd reuses the server connection that was released last") },
    { TEXT("server_tls13_ciphers", NULL), BY(tls13_ciphers) },
    { TEXT("server_tls_ca_file", ""), IS("backend_ssl_ca_cert") },
    { TEXT("server_tls_cert_file", ""), IS("backend_ssl_cert") },
    { TEXT("server_tls_ciphers", "default"), BY(server_tls_ciphers) },
    { TEXT("server_tls_key_file", ""), IS("backend_ssl_key") },
    { TEXT("server_tls_protocols", "secure"), BY(tls_protocols) },
    { WORD("server_tls_sslmode", "prefer", sslmodes), IS("backend_sslmode") },
    { INT("so_reuseport", "0"), BY(so_reuseport), .instead = "num_workers", RESTART },
    { INT("stats_period", "60"), IS("stats_period") },
    { TEXT("stats_users", ""), IS("stats_users") },
    { TIME("suspend_timeout", "10"), IGNORED("droverd upgrade needs no SUSPEND") },
    { INT("syslog", "0"), IS("log_destination"), BY(to_syslog) },
    { TEXT("syslog_facility", "daemon"), IS("syslog_facility") },
    { TEXT("syslog_ident", "pgbouncer"), IS("syslog_ident") },
    { INT("tcp_defer_accept", "1"), IGNORED("droverd accepts a connection at once"), .unless = "0" },
    { INT("tcp_keepalive", "1"), IGNORED("keepalives are always on"), .unless = "1" },
    { INT("tcp_keepcnt", "0"), IS("tcp_keepalives_count") },
    { INT("tcp_keepidle", "0"), IS("tcp_keepalives_idle") },
    { INT("tcp_keepintvl", "0"), IS("tcp_keepalives_interval") },
    { INT("tcp_socket_buffer", "0"), IGNORED("the kernel sizes them"), .unless = "0" },
    { INT("tcp_user_timeout", "0"), IS("tcp_user_timeout") },
    { TEXT("track_extra_parameters", "IntervalStyle"), BY(track_extra_parameters), RESTART },
    { TIME("transaction_timeout", "0"), IS("transaction_timeout") },
    { TEXT("unix_socket_dir", "/tmp"), IS("unix_socket_directories"), BY(unix_socket_dir), RESTART },
    { TEXT("unix_socket_group", ""), IS("unix_socket_group"), RESTART },
    { INT("unix_socket_mode", "0777"), IS("unix_socket_permissions"), RESTART },
    { TEXT("user", NULL), IS("run_as_user"), RESTART },
    { INT("verbose", NULL), IS("log_min_messages"), BY(verbose) },
};
/* clang-format on */

const size_t pgbouncer_setting_count = ARRAY_LENGTH(pgbouncer_table);
_Static_assert(ARRAY_LENGTH(pgbouncer_table) <= MAX_PGBOUNCER_SETTINGS, "raise that limit");

const struct pgbouncer_setting *pgbouncer_find(const char *name)
{
    for (size_t i = 0; i < pgbouncer_setting_count; i++)
        if (strcmp(name, pgbouncer_table[i].name) == 0)
            return &pgbouncer_table[i];
    return NULL;
}

const struct pgbouncer_setting *pgbouncer_find_by_ours(const char *ours)
{
    for (size_t i = 0; i < pgbouncer_setting_count; i++)
        if (pgbouncer_table[i].ours && strcmp(ours, pgbouncer_table[i].ours) == 0)
            return &pgbouncer_table[i];
    return NULL;
}
