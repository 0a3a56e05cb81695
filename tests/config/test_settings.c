/* The settings file: its syntax, values, nodes, pgpool-II's names and reload. */
#include "settings_scratch.h"

#include "base/clock.h"
#include "config/settings.h"
#include "config/settings_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static struct settings *loaded;
static struct problems problems;
static struct buffer said, shown;

static int forget(void **state)
{
    (void)state;
    settings_free(loaded);
    loaded = NULL;
    problems_free(&problems);
    buffer_free(&said);
    buffer_free(&shown);
    return 0;
}

static void show(const struct setting_view *view, void *out)
{
    buffer_printf(out, "\n%s=%s;", view->name, view->value);
}

static void load_with(const char *text, const char *override, const struct settings *running)
{
    forget(NULL);
    scratch_write("drover.conf", text);
    struct settings_source source = { .file = scratch_path("drover.conf"),
                                      .directory = "/",
                                      .overrides = &override,
                                      .override_count = !!override };
    struct files *files = files_new();
    loaded = settings_load(&source, running, files, &problems);
    files_free(files);
    assert_non_null(loaded);
    for (size_t i = 0; i < problems.count; i++)
        buffer_printf(&said, "%s\n", problems.items[i].text);
    settings_each(loaded, show, &shown);
}

static void load(const char *text)
{
    load_with(text, NULL, NULL);
}

static void load_cleanly(const char *text)
{
    load(text);
    assert_string_equal(buffer_text(&said), "");
}

static void defaults_are_the_documented_ones(void **state)
{
    (void)state;
    load_cleanly("");
    assert_int_equal(loaded->port, 9999);
    assert_int_equal(loaded->serialize_accept, SERIALIZE_AUTO);
    assert_int_equal(loaded->pool_wait_timeout, 30 * US_PER_S);
    assert_int_equal(loaded->max_prepared_bytes, 1 << 30);
    assert_int_equal(loaded->reset_query_list.count, 2);
    assert_string_equal(loaded->reset_query_list.items[1], "DISCARD ALL");
    assert_string_equal(loaded->pid_file_name, "/tmp/droverd.9999.pid");
    assert_string_equal(loaded->pool_passwd, scratch_path("pool_passwd"));
    assert_true(loaded->pool_passwd_is_default);
    assert_in_range(loaded->num_workers, 1, 4);
    assert_int_equal(loaded->numbered.node_count, 1);
    assert_int_equal(loaded->numbered.nodes[0].port, 5432);

    /* A default that its own row refused would be left as zero. */
    for (const struct setting *row = setting_table; row < setting_table + setting_count; row++) {
        if (row->derive_default || row->is_path || strcmp(row->name, "num_workers") == 0 ||
            strcmp(row->name, "process_model") == 0)
            continue;
        struct buffer line = { 0 };
        buffer_printf(&line, "\n%s%s=%s;", row->name, row->scope == SCOPE_NODE ? "0" : "",
                      row->default_value);
        assert_holds(buffer_text(&shown), buffer_text(&line));
        buffer_free(&line);
    }
}

static void values_mean_what_they_do_in_pgpool(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "port 6432", "port=6432;" },
        { "PORT='6432'#x", "port=6432;" },
        { "port = 1\nport = 0x1920", "port=6432;" },
        { "\xEF\xBB\xBFport = 6432\r\n\r\n\t# last", "port=6432;" },
        { "port\xC2\xA0=\xC2\xA0"
          "6432\xC2\xA0",
          "port=6432;" },
        { "max_pool = 2.5", "max_pool=3;" },
        { "unix_socket_permissions = 0660", "permissions=0660;" },
        { "child_life_time = 120", "child_life_time=2min;" },
        { "child_life_time = '1.5 MIN'", "child_life_time=90s;" },
        { "child_life_time = 0.1us", "child_life_time=1us;" },
        { "connect_timeout = 2500", "connect_timeout0=2500ms;" },
        { "max_prepared_bytes = 2048kB", "max_prepared_bytes=2MB;" },
        { "backend_life_time = 7200", "backend_life_time=2h;" },
        { "tcp_keepalives_idle = 32767", "tcp_keepalives_idle=32767s;" },
        { "tcp_keepalives_interval = 200ms", "tcp_keepalives_interval=1s;" },
        { "tcp_user_timeout = 1500", "tcp_user_timeout=1500ms;" },
        { "tcp_user_timeout = 1us", "tcp_user_timeout=1ms;" },
        { "ssl = Y\nssl_cert = c", "\nssl=on;" },
        { "connection_cache = of", "connection_cache=off;" },
        { "serialize_accept = tr", "serialize_accept=on;" },
        { "serialize_accept = 0", "serialize_accept=off;" },
        { "pool_mode = Transaction", "connection_life_time=10min;" },
        { "pool_mode = transaction\nconnection_life_time = 0", "connection_life_time=0;" },
        { "listen_addresses = *", "listen_addresses=*;" },
        { "admin_users = ' Ann ,,\xC2\xA0"
          "b c,'",
          "admin_users=Ann, b c;" },
        { "socket_dir = /run/x\nport = 7", "pid_file_name=/run/x/droverd.7.pid;" },
        { "pid_file_name = ''", "pid_file_name=;" },
        { "auth_query = 'a ''#'' b'", "auth_query=a '#' b;" },
        { "auth_query = 'a\\'b\\n'", "auth_query=a\\'b\\n;" },
        { "auth_query = 'a\\' # c", "auth_query=a\\;" },
        { "log_destination = 'SYSLOG,stderr'", "log_destination=stderr,syslog;" },
        { "log_min_messages = debug3", "log_min_messages=debug;" },
        { "backend_flag0 = 'ALLOW_TO_FAILOVER|ALWAYS_MASTER'", "flag0=ALWAYS_PRIMARY;" },
        { "backend_hostname0 = ''", "hostname0=/var/run/postgresql;" },
        { "sr_check_password = 'hush'", "sr_check_password=*****;" },
        { "ssl_passphrase_command = 'echo hush'", "ssl_passphrase_command=*****;" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        load_cleanly(cases[i][0]);
        assert_holds(buffer_text(&shown), cases[i][1]);
    }
}

static void mistakes_name_the_line_the_setting_and_the_remedy(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "\nport = 65536", "drover.conf:2: invalid value '65536' for port: expected a whole "
                            "number from 1 to 65535" },
        { "port = 5s", "invalid value '5s' for port" },
        { "port = 99999999999999999999", "for port" },
        { "pool_size = '1,200'", "for pool_size" },
        { "child_life_time = -1", "for child_life_time: expected seconds, or" },
        { "child_life_time = 5MB", "for child_life_time" },
        { "child_life_time = 1e999", "for child_life_time" },
        { "backend_weight0 = nan", "for backend_weight0" },
        { "unix_socket_permissions = 770", "leading 0" },
        { "ssl = o", "expected on or off" },
        { "ssl = ''", "expected on or off" },
        { "accept_lock = flock", "expected posix, sysv or epoll" },
        { "log_destination = ''", "one or more of stderr and syslog" },
        { "port =", "port has no value" },
        { "child_life_time = 5 min", "put it in single quotes" },
        { "auth_user = \"a\"", "single quotes" },
        { "auth_user = 'a", "not closed" },
        { "auth_user = 'a' b", "after its closing quote" },
        { "# a\rport = 1\r", "carriage return" },
        { "num_init_childs = 1",
          "unknown setting num_init_childs; did you mean num_init_children?" },
        { "backend_hostnam2 = a", "did you mean backend_hostname2?" },
        { "failover_comand = 'x'", "did you mean failover_command?" },
        { "zzzzzzzz = 1", "unknown setting zzzzzzzz\n" },
        { "backend_port = 1", "as in backend_port0" },
        { "backend_port128 = 1", "from 0 to 127" },
        { "backend_port4294967296 = 1", "from 0 to 127" },
        { "\nreserved_connections = 32", ":2: reserved_connections must be less than" },
        { "pool_mode = transaction\nmin_pool_size = 21", ":2: min_pool_size must be at most" },
        { "process_management_mode = dynamic\nmax_spare_children = 4", ":2: max_spare_children" },
        { "prewarm = 'a/b, c'", "user/database, not 'c'" },
        { "listen_addresses = ''\nsocket_dir = ''", "both empty" },
        { "http_port = 9999", "must differ from port" },
        { "include 'absent.conf'", ":1: cannot read the settings file" },
        { "include 'drover.conf'\n", "include itself" },
        { "use_watchdog = yes", "no quorum" },
        { "replication_mode = on", "diverge" },
        { "backend_clustering_mode = 'snapshot_isolation'", "diverge" },
        { "failover_command = '/bin/promote %d'", ":1: failover_command is not supported" },
        { "follow_master_command = 'x'", "follow_master_command is not supported" },
        { "tcp_keepalives_idle = 10h", "from 0 to 32767s" },
        { "tcp_keepalives_interval = 32768", "from 0 to 32767s" },
        { "tcp_keepalives_count = 128", "from 0 to 127" },
        { "tcp_user_timeout = 25d", "from 0 to 2147483647ms" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        load(cases[i][0]);
        assert_holds(buffer_text(&said), cases[i][1]);
        assert_int_equal(problems.errors, 1);
    }
}

static void no_message_quotes_a_secret(void **state)
{
    (void)state;
    load("sr_check_password = 'hush\nsr_check_pasword = hush\nwd_authkey = 'hush'\n"
         "sr_check_password = hush hush\nhealth_check_password999 = hush\n");
    assert_int_equal(problems.count, 5);
    assert_null(strstr(buffer_text(&said), "hush"));
}

static void a_later_entry_takes_a_hazard_back(void **state)
{
    (void)state;
    load_with("failover_command = 'x'\nhostname0 = ''", "failover_command=", NULL);
    assert_int_equal(problems.errors, 0);
    assert_holds(buffer_text(&said), ":2: hostname0 is ignored");
}

static void includes_are_read_in_place_from_their_own_directory(void **state)
{
    (void)state;
    assert_int_equal(mkdir("more", 0700), 0);
    scratch_write("more/a.conf", "port = 2\nmax_pool = 2\ninclude = b.conf");
    scratch_write("more/b.conf", "ssl_key = 'k'\npool_size = x");
    load_with("port = 1\ninclude 'more/a.conf'\nmax_pool = 3\nhttp_port = 4", "http_port='5'",
              NULL);
    assert_int_equal(loaded->port, 2);
    assert_int_equal(loaded->max_pool, 3);
    assert_int_equal(loaded->http_port, 5);
    assert_string_equal(loaded->ssl_key, scratch_path("k"));
    assert_holds(buffer_text(&said), "more/b.conf:2: invalid value");
}

static void nodes_may_have_gaps_and_fall_back_on_plain_names(void **state)
{
    (void)state;
    load("health_check_period7 = 3\nbackend_hostname7 = b\nbackend_port2 = 6\n"
         "health_check_period = 9\nbackend_weight4 = 1");
    assert_int_equal(loaded->numbered.node_count, 2);
    assert_int_equal(cluster_node(&loaded->numbered, 2)->health_check_period, 9 * US_PER_S);
    assert_int_equal(cluster_node(&loaded->numbered, 7)->health_check_period, 3 * US_PER_S);
    assert_null(cluster_node(&loaded->numbered, 0));
    assert_holds(buffer_text(&said), ":5: the settings of node 4 are ignored");
}

static void a_logical_publisher_is_always_the_primary(void **state)
{
    (void)state;
    load("backend_port0 = 1\nbackend_port1 = 2\nbackend_clustering_mode = logical_replication");
    assert_int_equal(loaded->numbered.nodes[0].flags, NODE_ALWAYS_PRIMARY);
    load("backend_port0 = 1\nmaster_slave_mode = on\nmaster_slave_sub_mode = 'slony'");
    assert_int_equal(loaded->numbered.nodes[0].flags, NODE_ALWAYS_PRIMARY);
    load("backend_port0 = 1\nmaster_slave_mode = on\nmaster_slave_sub_mode = 'stream'");
    assert_int_equal(loaded->numbered.nodes[0].flags, 0);
}

static void a_reload_keeps_what_needs_a_restart(void **state)
{
    (void)state;
    load_cleanly("port = 1\nlisten_addresses = 'a, b'\nmax_pool = 2\npool_size = 3");
    struct settings *running = loaded;
    loaded = NULL;
    load_with("port = 2\npool_mode = transaction\nmax_pool = 4", NULL, running);
    settings_free(running);
    assert_holds(buffer_text(&said), ":1: port needs a restart to become '2'; it stays '1'");
    assert_int_equal(problems.warnings, 3);
    assert_string_equal(loaded->listen_addresses.items[1], "b");
    assert_string_equal(loaded->pid_file_name, "/tmp/droverd.1.pid");
    assert_int_equal(loaded->connection_life_time, 0);
    assert_int_equal(loaded->max_pool, 4);
    assert_int_equal(loaded->pool_size, 20);
}

static void a_suspect_function_that_cannot_match_is_warned_of(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "set_tenant(text)", "without parentheses" },
        { "f(public.kind)", "without parentheses" },
        { "app.*", "wildcards" },
        { "set_%", "wildcards" },
        { "one two", "with commas" },
        { "one;two", "with commas" },
        { "app. f", "no space" },
        { "\"SetTenant\"", "without quotes" },
        { "app.", "no name after the dot" },
        { "1234", "starts with a letter" },
        { "set-tenant", "only letters" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        char text[128];
        (void)snprintf(text, sizeof text, "suspect_functions = 'fine, %s'", cases[i][0]);
        load(text);
        assert_int_equal(problems.errors, 0);
        assert_int_equal(problems.warnings, 1);
        (void)snprintf(text, sizeof text, ":1: the entry '%s' of suspect_functions", cases[i][0]);
        assert_holds(buffer_text(&said), text);
        assert_holds(buffer_text(&said), cases[i][1]);
    }
    load_cleanly(
        "suspect_functions = ' f , App.Set_2$, \"My App\".g, db.app.h, gr\xc3\xb6\xc3\x9f'");
}

static void problems_past_the_limit_are_counted(void **state)
{
    (void)state;
    struct buffer text = { 0 };
    for (int i = 0; i < MAX_PROBLEMS + 5; i++)
        buffer_append_text(&text, "logdir = x\n");
    buffer_append_text(&text, "port = x");
    load(buffer_text(&text));
    buffer_free(&text);
    assert_int_equal(problems.warnings, MAX_PROBLEMS + 5);
    assert_int_equal(problems.count, MAX_PROBLEMS + 1);
    assert_holds(problems_first_error(&problems), "for port");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_the_documented_ones),
        cmocka_unit_test(values_mean_what_they_do_in_pgpool),
        cmocka_unit_test(mistakes_name_the_line_the_setting_and_the_remedy),
        cmocka_unit_test(no_message_quotes_a_secret),
        cmocka_unit_test(a_later_entry_takes_a_hazard_back),
        cmocka_unit_test(includes_are_read_in_place_from_their_own_directory),
        cmocka_unit_test(nodes_may_have_gaps_and_fall_back_on_plain_names),
        cmocka_unit_test(a_logical_publisher_is_always_the_primary),
        cmocka_unit_test(a_reload_keeps_what_needs_a_restart),
        cmocka_unit_test(a_suspect_function_that_cannot_match_is_warned_of),
        cmocka_unit_test_teardown(problems_past_the_limit_are_counted, forget),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
