/* pgbouncer.ini: its syntax, and what becomes of each of its settings. */
#include "settings_scratch.h"

#include "base/clock.h"
#include "config/config.h"

#include "config/pgbouncer_table.h"

#include <stdio.h>
#include <unistd.h>

static struct config *config;
static struct buffer said, shown;
static char directory[4096], file[4096];
static struct config_source source = { .settings = { .file = file, .directory = directory },
                                       .hba_file = "/dev/null" };

static int forget(void **state)
{
    (void)state;
    config_unref(config);
    config = NULL;
    buffer_free(&said);
    buffer_free(&shown);
    return 0;
}

static void show(const struct setting_view *view, void *out)
{
    buffer_printf(out, "\n%s=%s;", view->name, view->value ? view->value : "(unset)");
}

static const char *take(struct config *next, struct problems *problems)
{
    forget(NULL);
    config = next;
    for (size_t i = 0; i < problems->count; i++)
        buffer_printf(&said, "%s\n", problems->items[i].text);
    problems_free(problems);
    if (config && config->settings->is_pgbouncer)
        settings_each_pgbouncer(config->settings, show, &shown);
    return buffer_text(&said);
}

static const char *load(const char *text)
{
    struct problems problems = { 0 };
    scratch_write("pgbouncer.ini", text);
    (void)snprintf(file, sizeof file, "%s", scratch_path("pgbouncer.ini"));
    assert_non_null(getcwd(directory, sizeof directory));
    return take(config_load(&source, NULL, &problems), &problems);
}

static const char *load_setting(const char *line)
{
    char text[512];
    (void)snprintf(text, sizeof text, "[pgbouncer]\n%s\n", line);
    return load(text);
}

static void the_defaults_are_pgbouncers(void **state)
{
    (void)state;
    assert_string_equal(load("[pgbouncer]"), "");
    const struct settings *settings = config->settings;
    assert_int_equal(settings->port, 6432);
    assert_int_equal(settings->listen_addresses.count, 0);
    assert_int_equal(settings->process_model, PROCESS_MODEL_WORKERS);
    assert_int_equal(settings->pool_mode, POOL_MODE_SESSION);
    assert_int_equal(settings->auth_type, AUTH_TYPE_MD5);
    assert_int_equal(settings->max_client_conn, 100);
    assert_int_equal(settings->pool_wait_timeout, 120 * US_PER_S);
    assert_int_equal(settings->connection_life_time, 600 * US_PER_S);
    assert_int_equal(settings->every_node.connect_timeout, 15 * US_PER_S);
    assert_int_equal(settings->shutdown_timeout, 0);
    assert_string_equal(settings->pid_file_name, "");
    assert_null(settings_find_route(settings, "postgres"));
    assert_holds(buffer_text(&shown), "\nauth_file=(unset);");
    assert_holds(buffer_text(&shown), "\nunix_socket_mode=511;");
}

static void values_and_includes_are_read_as_pgbouncer_does(void **state)
{
    (void)state;
    scratch_write("more.ini", "local = port=5433\n[pgbouncer]\nlisten_port = 0x1920\n");
    source.settings.is_pgbouncer = true; /* the header is in the other file */
    assert_string_equal(load("; a comment\n"
                             "[databases]\n"
                             "pair = host=a,b pool_size=0 query_timeout=0\n"
                             "%include more.ini\n"
                             "  unix_socket_dir=run\n"
                             "unix_socket_mode = 0750\n"
                             "pool_mode = TRANSACTION\n"
                             "query_timeout = 1.50\n"
                             "tcp_user_timeout = 2500\n"
                             "default_pool_size = 0\n"
                             "auth_query = SELECT 'a', \"b\" # c ; d\n"
                             "num_workers = 3\npeer_id = 1\n"
                             "[peers] ; the others\n"
                             "2 = host=/run/two\n"),
                        "");
    source.settings.is_pgbouncer = false;
    const struct settings *settings = config->settings;
    const struct route_entry *pair = settings_find_route(settings, "pair");
    const struct node *local = settings_find_route(settings, "local")->cluster->nodes;
    assert_int_equal(pair->cluster->choice, NODE_CHOICE_ROUND_ROBIN);
    assert_int_equal(pair->overrides.query_timeout, NOT_SET);
    assert_string_equal(local->hostname, scratch_path("run"));
    assert_int_equal(local->port, 5433);
    assert_int_equal(settings->port, 6432);
    assert_int_equal(settings->unix_socket_permissions, 0750);
    assert_int_equal(settings->query_timeout, 1500 * US_PER_MS);
    assert_int_equal(settings->tcp_user_timeout, 2500 * US_PER_MS);
    assert_int_equal(settings->pool_size, MAX_BACKEND_CONNECTIONS);
    assert_int_equal(settings->num_workers, 3);
    assert_string_equal(settings->auth_query, "SELECT 'a', \"b\" # c ; d");
    assert_int_equal(settings->peer_count, 1);
    assert_int_equal(settings->peers[0].port, 6432);
    assert_holds(buffer_text(&shown), "\npool_mode=transaction;");
    assert_holds(buffer_text(&shown), "\nquery_timeout=1.5;");
    assert_holds(buffer_text(&shown), "\ndefault_pool_size=0;");
}

/* None is skipped in silence: another value changes what droverd goes by, or is spoken of. */
static void every_setting_has_an_effect_or_a_message(void **state)
{
    (void)state;
    for (const struct pgbouncer_setting *row = pgbouncer_table;
         row < pgbouncer_table + pgbouncer_setting_count; row++) {
        int ways = (row->ours || row->translate) + (row->ignored_because != NULL);
        assert_int_equal(ways, 1);
        if (!row->ignored_because)
            continue;
        char line[128];
        (void)snprintf(line, sizeof line, "%s = 7", row->name);
        assert_holds(load_setting(line), " is ignored: ");
        assert_non_null(config);
    }
}

static void mistakes_and_lost_protection_stop_the_start(void **state)
{
    (void)state;
    scratch_write("ldap", "host all all all ldap ldapbindpasswd=secret\n");
    scratch_write("typo", "host all all 10.0.0/8 reject\nhost all all all trust\n");
    static const char *const cases[][2] = {
        { "auth_type = pam", ":2: auth_type = pam is not supported" },
        { "auth_type = ldap", "cannot ask an LDAP server" },
        { "auth_type = hba\nauth_hba_file = ldap", "ldap:1: authentication method \"ldap\"" },
        { "auth_type = hba\nauth_hba_file = typo", "typo:1: " },
        { "auth_type = hba", "auth_type = hba needs auth_hba_file" },
        { "auth_type = cert", "needs client_tls_sslmode = verify-full" },
        { "disable_pqexec = 1", "disable_pqexec is not supported" },
        { "client_tls_sslmode = require", "client_tls_cert_file is not set" },
        { "client_tls_sslmode = verify-ca", "needs client_tls_ca_file" },
        { "server_tls_cert_file = missing", "server_tls_key_file is not set" },
        { "server_tls_protocols = tlsv1.1", "must allow tlsv1.2 or tlsv1.3" },
        { "server_tls_ciphers = NONE", "server_tls_ciphers \"NONE\" names no usable cipher" },
        { "log_stats = on", "which for a switch is 0 or 1" },
        { "query_timeout = 5s", "a number of seconds, with no unit" },
        { "listen_port = 6432 ; usual", "a comment needs a line of its own" },
        { "pool_mode = 'session'", "write it without quotes" },
        { "listen_port = 70000", "listen_port must be from 1 to 65535" },
        { "pool_size = 5", "unknown setting pool_size; did you mean default_pool_size?" },
        { "enable_pool_hba = off", "did you mean auth_type?" },
        { "Listen_Addr = *", "did you mean listen_addr?" },
        { "unix_socket_dir =", "listen_addr and unix_socket_dir are both empty" },
        { "[database]", "unknown section [database]" },
        { "[databases]\nauth_type = md5", "belongs in [pgbouncer]" },
        { "[peers]\n1 = port=1", "[peers] 1: it needs exactly one host" },
        { "[peers]\nx = host=a", "a peer's name is its peer_id" },
        { "%include pgbouncer.ini", "does a file include itself?" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        const char *problems = load_setting(cases[i][0]);
        assert_holds(problems, cases[i][1]);
        assert_null(strstr(problems, "secret"));
        assert_null(config);
    }
    assert_holds(load("listen_port = 1\n[pgbouncer]"), ":1: the entry is in no section");
}

static void a_second_header_restores_the_defaults(void **state)
{
    (void)state;
    assert_holds(load_setting("listen_port = 1\nauth_user = ann\n[pgbouncer]"),
                 ":2: listen_port is ignored: as in PgBouncer, the second [pgbouncer]");
    assert_int_equal(config->settings->port, 6432);
    assert_string_equal(config->settings->auth_user, "ann");
}

static const char *set(const char *name, const char *value)
{
    struct problems problems = { 0 };
    struct config *next = config_with_setting(config, name, value, &problems);
    return take(next ? next : config_ref(config), &problems);
}

static void set_changes_one_value_and_reads_no_file(void **state)
{
    (void)state;
    load_setting("max_client_conn = 7");
    scratch_write("pgbouncer.ini", "broken");
    assert_string_equal(set("default_pool_size", "3"), "");
    assert_string_equal(set("query_timeout", "0.5"), "");
    assert_holds(set("listen_port", "1"), "needs a restart");
    assert_holds(set("pool_mode", "fast"), "invalid value 'fast'");
    assert_holds(set("auth_type", "pam"), "not supported");
    assert_holds(set("ssl_passphrase_command", "x"), "not one of PgBouncer's settings");

    struct buffer snapshot = { 0 };
    config_snapshot(config, &snapshot);
    struct config *childs = config_rebuild(buffer_span(&snapshot), config);
    buffer_free(&snapshot);
    assert_int_equal(childs->settings->pool_size, 3);
    assert_int_equal(childs->settings->query_timeout, 500 * US_PER_MS);
    assert_int_equal(childs->settings->max_client_conn, 7);
    config_unref(childs);
}

static void drover_conf_answers_pgbouncers_names_and_files(void **state)
{
    (void)state;
    assert_holds(load("default_pool_size = 5"), "is PgBouncer's name; here use pool_size");
    assert_holds(load("listen_port = 5"), "here use port");
    assert_holds(load("auth_file = x"), "here use pool_passwd");
    assert_holds(load("pkt_buf = 5"), "drover.conf has none for it");
    scratch_write("users", ";\n\"ann\" \"secret:1\"\n");
    assert_holds(load("pool_passwd = users"), "this is a userlist.txt");
    assert_null(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_defaults_are_pgbouncers),
        cmocka_unit_test(values_and_includes_are_read_as_pgbouncer_does),
        cmocka_unit_test(every_setting_has_an_effect_or_a_message),
        cmocka_unit_test(mistakes_and_lost_protection_stop_the_start),
        cmocka_unit_test(a_second_header_restores_the_defaults),
        cmocka_unit_test(set_changes_one_value_and_reads_no_file),
        cmocka_unit_test_teardown(drover_conf_answers_pgbouncers_names_and_files, forget),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
