/* The [databases] and [users] sections of drover.conf. */
#include "settings_scratch.h"

#include "base/clock.h"
#include "config/config.h"
#include "config/secret.h"
#include "wire/pairs.h"

static struct config *config;
static struct buffer said;

static int forget(void **state)
{
    (void)state;
    config_unref(config);
    config = NULL;
    buffer_free(&said);
    return 0;
}

static const char *load(const char *text)
{
    static struct config_source source = { .settings.directory = "/", .hba_file = "/dev/null" };
    struct problems problems = { 0 };
    forget(NULL);
    scratch_write("drover.conf", text);
    source.settings.file = scratch_path("drover.conf");
    config = config_load(&source, NULL, &problems);
    for (size_t i = 0; i < problems.count; i++)
        buffer_printf(&said, "%s\n", problems.items[i].text);
    problems_free(&problems);
    return buffer_text(&said);
}

static const struct route_entry *route(const char *name)
{
    return settings_find_route(config->settings, name);
}

static void entries_fill_the_model(void **state)
{
    (void)state;
    assert_string_equal(
        load("pool_size = 7\nload_balance_mode = off\n"
             "[databases] # routes\n"
             "; a comment\n"
             "Shop = host=a,b port=5433 dbname=store pool_size=010 pool_mode=Statement # note\n"
             "'my db' = host = '/run/my dir' user=bob password='it''s \\ #1' timezone=UTC\r\n"
             "twin = host='a, b' port=5433,5433 server_lifetime=0 query_timeout=1500ms\n"
             "plain =\n"
             "[users]\n"
             "ann = max_user_connections=3 idle_transaction_timeout=9 pool_size=0\n"),
        "");
    const struct route_entry *shop = route("Shop"), *mine = route("my db");
    assert_null(route("shop"));
    assert_string_equal(shop->dbname, "store");
    assert_int_equal(shop->overrides.pool_size, 10);
    assert_int_equal(shop->overrides.pool_mode, POOL_MODE_STATEMENT);
    assert_int_equal(shop->overrides.min_pool_size, NOT_SET);
    assert_int_equal(shop->cluster->node_count, 2);
    assert_int_equal(shop->cluster->choice, NODE_CHOICE_PRIMARY);
    assert_string_equal(shop->cluster->nodes[1].hostname, "b");
    assert_int_equal(shop->cluster->nodes[1].port, 5433);
    assert_ptr_equal(route("twin")->cluster, shop->cluster);
    assert_int_equal(route("twin")->overrides.backend_life_time, NOT_SET);
    assert_int_equal(route("twin")->overrides.query_timeout, 1500 * US_PER_MS);
    assert_string_equal(mine->cluster->nodes[0].hostname, "/run/my dir");
    assert_int_equal(mine->cluster->nodes[0].port, 5432);
    assert_string_equal(config_forced_secret(config, mine)->text, "it's \\ #1");
    assert_string_equal(pairs_find(mine->startup, "TimeZone"), "UTC");
    assert_ptr_equal(route("plain")->cluster, &config->settings->numbered);
    const struct pool_overrides *ann = &settings_find_user(config->settings, "ann")->overrides;
    assert_int_equal(ann->max_connections, 3);
    assert_int_equal(ann->client_idle_in_transaction_limit, 9 * US_PER_S);
    assert_int_equal(ann->pool_size, MAX_BACKEND_CONNECTIONS);
}

static void only_a_databases_section_narrows_what_is_served(void **state)
{
    (void)state;
    assert_string_equal(load("[users]\nann = pool_size=1\n"), "");
    assert_non_null(route("any"));
    assert_string_equal(load("[databases]\n"), "");
    assert_null(route("any"));
    assert_string_equal(load("[databases]\n* = host=x\n"), "");
    assert_string_equal(route("any")->cluster->nodes[0].hostname, "x");
}

static void the_last_entry_of_a_name_wins(void **state)
{
    (void)state;
    assert_holds(load("[databases]\na = dbname=x pool_size=1\nb =\na = dbname=y\n"),
                 "drover.conf:2: [databases] a: the entry is ignored");
    assert_int_equal(config->settings->routes.entry_count, 2);
    assert_string_equal(route("a")->dbname, "y");
    assert_int_equal(route("a")->overrides.pool_size, NOT_SET);
}

static void a_section_ends_with_the_included_file_that_began_it(void **state)
{
    (void)state;
    scratch_write("routes.conf", "[databases]\na =\n%include more.conf\ninclude 'most.conf'\n");
    scratch_write("more.conf", "b =\n");
    scratch_write("most.conf", "include = dbname=c\n");
    assert_string_equal(load("include 'routes.conf'\npool_size = 3\n"), "");
    assert_int_equal(config->settings->pool_size, 3);
    assert_int_equal(config->settings->routes.entry_count, 3);
    assert_string_equal(route("include")->dbname, "c");
}

static void mistakes_name_the_entry_and_never_a_password(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "a = hots=x", "drover.conf:2: [databases] a: unknown key hots; did you mean host?" },
        { "a = database=x", "did you mean dbname?" },
        { "a = host=x sslmode=require", "backend_sslmode is for all servers" },
        { "a = max_user_connections=1", "did you mean max_db_connections?" },
        { "a = pool_mode=fast", "invalid value 'fast' for pool_mode: expected session," },
        { "a = pool_size=many", "invalid value 'many' for pool_size" },
        { "a = host=x port=70000", "invalid value '70000' for port" },
        { "a = host=x,y,z port=1,2", "one for each host" },
        { "a = host=x,,y", "an empty item" },
        { "a = host=x:5432", "give the port as port=" },
        { "a = port=5433", "port needs a host" },
        { "a = 'host=x port=1'", "without quotes around it" },
        { "a = HOST=x", "did you mean host?" },
        { "a = host=''", "a value is empty" },
        { "a = user=u password='secret", "a quote is not closed" },
        { "a = user=u password=top secret", "expected key=value" },
        { "a = user=u password=top secret=1", "a password with blanks" },
        { "a = postgres://u:secret@x/db?sslmode=require", "unknown key" },
        { "a = host=postgres://u:secret@x/db", "host is not a URL" },
        { "a = host=x;user=u;Password=secret", "blanks go between the keys" },
        { "a = user=u,password=secret", "blanks go between the keys" },
        { "a = pool_size=1;password=secret", "blanks go between the keys" },
        { "a = user=u password=AESsecret", "[databases] a: password: what follows AES" },
        { "pgbouncer = host=x", "that name is the console's" },
        { "pool_size = 5", "belongs above the first section" },
        { "my db = host=x", "goes in plain single quotes" },
        { "[database]", "unknown section [database]" },
        { "[users]\nann = host=x", "[users] ann: unknown key host" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        struct buffer text = { 0 };
        buffer_printf(&text, "[databases]\n%s\n", cases[i][0]);
        const char *problems = load(buffer_text(&text));
        buffer_free(&text);
        assert_holds(problems, cases[i][1]);
        assert_null(strstr(problems, "secret"));
        assert_null(config);
    }
}

static void a_forced_user_has_a_password_but_never_a_verifier(void **state)
{
    (void)state;
    scratch_write("pool_passwd", "ann:filed\nbob:SCRAM-SHA-256$4096:c2FsdA==$"
                                 "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=:"
                                 "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=\n");
    assert_holds(load("[databases]\na = user=ann\nb = user=bob\nc = user=ann password=TEXTown\n"),
                 "[databases] b: the forced user bob cannot log in with a SCRAM verifier");
    assert_string_equal(config_forced_secret(config, route("a"))->text, "filed");
    assert_null(config_forced_secret(config, route("b")));
    assert_string_equal(config_forced_secret(config, route("c"))->text, "own");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_fill_the_model),
        cmocka_unit_test(only_a_databases_section_narrows_what_is_served),
        cmocka_unit_test(the_last_entry_of_a_name_wins),
        cmocka_unit_test(a_section_ends_with_the_included_file_that_began_it),
        cmocka_unit_test(mistakes_name_the_entry_and_never_a_password),
        cmocka_unit_test_teardown(a_forced_user_has_a_password_but_never_a_verifier, forget),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
