#include "config/hba.h"
#include "reported.h"

#include <netdb.h>
#include <stdio.h>
#include <sys/stat.h>

static struct hba *hba;
static const char *report;

static void load(const char *text)
{
    struct problems problems = { 0 };
    struct files *files = files_new();
    scratch_write("hba", text);
    hba_free(hba);
    hba = hba_load(files, (struct hba_file){ .path = "hba" }, &problems);
    assert_true((hba == NULL) == (problems.errors > 0));
    report = take_problems(&problems);
    files_free(files);
}

/* NULL stands for a Unix socket. Valid until the next call. */
static const struct sockaddr *address_of(const char *ip)
{
    static struct sockaddr_storage storage;
    struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *found;
    storage.ss_family = AF_UNIX;
    if (ip) {
        assert_int_equal(getaddrinfo(ip, NULL, &hints, &found), 0);
        memcpy(&storage, found->ai_addr, found->ai_addrlen);
        freeaddrinfo(found);
    }
    return (const struct sockaddr *)&storage;
}

static struct hba_decision decide(const char *ip, struct hba_client client)
{
    client.address = address_of(ip);
    client.user = client.user ? client.user : "ann";
    client.database = client.database ? client.database : "db";
    assert_non_null(hba);
    return hba_match(hba, &client);
}

static unsigned line_from(const char *ip)
{
    return decide(ip, (struct hba_client){ 0 }).line;
}

static unsigned line_for(const char *database, const char *user)
{
    return decide(NULL, (struct hba_client){ .database = database, .user = user }).line;
}

static void the_first_match_decides(void **state)
{
    (void)state;
    load("local all all peer\nhostssl all all all cert\nhostnossl all all all scram-sha-256\n"
         "host all all all trust\n");
    assert_int_equal(decide(NULL, (struct hba_client){ 0 }).method, HBA_PEER);
    assert_int_equal(decide("::1", (struct hba_client){ .tls = true }).method, HBA_CERT);
    assert_int_equal(decide("::1", (struct hba_client){ 0 }).method, HBA_SCRAM);
    assert_int_equal(hba_first_line_with(hba, HBA_TRUST), 4);
    assert_int_equal(hba_first_line_with(hba, HBA_MD5), 0);
    load("host all all all trust");
    struct hba_decision none = decide(NULL, (struct hba_client){ 0 });
    assert_int_equal(none.outcome, HBA_NO_MATCH);
    assert_int_equal(none.method, HBA_REJECT);
}

static void addresses(void **state)
{
    (void)state;
    load("host all all 192.0.2.128/25 md5\n"
         "host all all 198.51.100.0 255.255.255.0 md5\n"
         "host all all 2001:db8::/33 md5\n"
         "host all all samehost md5\n"
         "host all all samenet md5\n"
         "host all all 0.0.0.0/0 md5\n");
    assert_int_equal(line_from("192.0.2.128"), 1);
    assert_int_equal(line_from("::ffff:192.0.2.255"), 1);
    assert_int_equal(line_from("198.51.100.7"), 2);
    assert_int_equal(line_from("2001:db8:7fff::1"), 3);
    assert_int_equal(line_from("2001:db8:8000::1"), 0);
    assert_int_equal(line_from("127.0.0.1"), 4);
    assert_int_equal(line_from("127.9.9.9"), 5);
    assert_int_equal(line_from("203.0.113.1"), 6);
    load("host all all 192.0.2.128/25 md5");
    assert_int_equal(line_from("192.0.2.127"), 0);
}

static unsigned line_named(const char *name)
{
    return decide("192.0.2.1", (struct hba_client){ .host_name = name }).line;
}

static void host_names(void **state)
{
    (void)state;
    load("host all bob all md5\nhost all all db.example md5\nhost all all .example md5\n");
    assert_int_equal(decide("::1", (struct hba_client){ .user = "bob" }).outcome, HBA_MATCH);
    assert_int_equal(decide("::1", (struct hba_client){ 0 }).outcome, HBA_NEED_HOST_NAME);
    assert_int_equal(line_named("DB.example"), 2);
    assert_int_equal(line_named("a.db.example"), 3);
    assert_int_equal(line_named("anexample"), 0);
    assert_int_equal(line_named(""), 0);

    char name[HBA_HOST_NAME_SIZE];
    hba_look_up_host(address_of("::ffff:127.0.0.1"), name);
    assert_holds(name, "localhost");
    hba_look_up_host(address_of(NULL), name);
    assert_string_equal(name, "");
}

static void names_and_keywords(void **state)
{
    (void)state;
    load("LOCAL SameUser ALL Trust\n"
         "local a,\"b c\", \"d\"\"#,\" Bob,\"all\" md5 # a comment\n"
         "local replication all md5\n"
         "local all +staff md5\n"
         "local samerole all md5\n");
    assert_holds(report, "warning: hba:4: \"+staff\" never matches");
    assert_holds(report, "warning: hba:5: \"samerole\" never matches");
    assert_int_equal(line_for("ann", "ann"), 1);
    assert_int_equal(line_for("Ann", "ann"), 0);
    assert_int_equal(line_for("b c", "Bob"), 2);
    assert_int_equal(line_for("d\"#,", "all"), 2);
    assert_int_equal(line_for("a", "bob"), 0);
    assert_int_equal(line_for("replication", "bob"), 3);
    assert_int_equal(line_for("samerole", "+staff"), 0);
    assert_int_equal(decide(NULL, (struct hba_client){ .physical_replication = true }).line, 3);
}

static void a_rule_must_fit_both_user_and_database(void **state)
{
    (void)state;
    load("local a,a bob,bob md5\n"
         "local b ann md5\n"
         "host a ann all md5\n"
         "local Replication cy md5\n"
         "local sameuser,c all md5\n"
         "local all cy,ann md5\n"
         "local a all md5\n");
    assert_int_equal(line_for("a", "bob"), 1);
    assert_int_equal(line_for("b", "ann"), 2);
    assert_int_equal(line_for("a", "ann"), 6);
    assert_int_equal(line_for("c", "ann"), 5);
    assert_int_equal(line_for("b", "b"), 5);
    assert_int_equal(line_for("a", "dee"), 7);
    assert_int_equal(line_for("b", "bob"), 0);
    assert_int_equal(line_for("sameuser", "bob"), 0);
    assert_int_equal(line_for("replication", "cy"), 6);
    struct hba_client standby = { .physical_replication = true, .user = "cy" };
    assert_int_equal(decide(NULL, standby).line, 4);
    load("local samerole +staff md5");
    assert_int_equal(line_for("a", "ann"), 0);
}

static void every_line_of_a_long_file_is_found(void **state)
{
    (void)state;
    struct buffer text = { 0 };
    for (unsigned i = 0; i < 200; i++)
        buffer_printf(&text,
                      "host all u%u all md5\nhost d%u all all md5\n"
                      "host all all 10.%u.16.0/20 md5\nhost all all 2001:db8::%x/128 md5\n",
                      i, i, i, i);
    buffer_append_text(&text, "host all all 0.0.0.7 0.0.0.255 md5\n");
    load(buffer_text(&text));
    buffer_free(&text);
    for (unsigned i = 0; i < 200; i++) {
        char user[16], database[16], v4[32], v6[32];
        (void)snprintf(user, sizeof user, "u%u", i);
        (void)snprintf(database, sizeof database, "d%u", i);
        (void)snprintf(v4, sizeof v4, "10.%u.31.9", i);
        (void)snprintf(v6, sizeof v6, "2001:db8::%x", i);
        assert_int_equal(decide(v4, (struct hba_client){ .user = user }).line, 4 * i + 1);
        assert_int_equal(decide(v4, (struct hba_client){ .database = database }).line, 4 * i + 2);
        assert_int_equal(line_from(v4), 4 * i + 3);
        assert_int_equal(line_from(v6), 4 * i + 4);
    }
    assert_int_equal(line_from("10.5.32.7"), 801);
    assert_int_equal(line_from("10.5.32.8"), 0);
    assert_int_equal(line_from("a05:1000::"), 0);
}

static void line_ends_change_nothing(void **state)
{
    (void)state;
    load("\xEF\xBB\xBFlocal a all md5\r\n\r\n \t\r\nlocal b all md5");
    assert_string_equal(report, "");
    assert_int_equal(line_for("a", "ann"), 1);
    assert_int_equal(line_for("b", "ann"), 4);
}

static void names_from_files(void **state)
{
    (void)state;
    assert_int_equal(mkdir("lists", 0700), 0);
    scratch_write("lists/staff", "ann bob # cy\r\n\n\"d e\", @more\n");
    scratch_write("lists/more", "fay");
    scratch_write("nobody", "");
    load("local all @nobody md5\nlocal all @lists/staff,gus,\"@hal\" md5\n");
    const char *const members[] = { "ann", "bob", "d e", "fay", "gus", "@hal" };
    for (size_t i = 0; i < ARRAY_LENGTH(members); i++)
        assert_int_equal(line_for("db", members[i]), 2);
    assert_int_equal(line_for("db", "cy"), 0);

    scratch_write("loop", "@loop");
    load("local all @loop md5");
    assert_holds(report, "nested more than 10 deep");
}

static void each_fault_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "", "has no rule" },
        { "local all all trust\nhost all all all ldap", "hba:2: authentication method \"ldap\"" },
        { "local all all ident\nlocal all all pam", "\"pam\" is not supported" },
        { "hostgssenc all all all trust", "\"hostgssenc\" is not supported" },
        { "local all", "ends before its user" },
        { "host all all trust", "ends before its authentication method" },
        { "host all all 10.0.0.1 trust", "write 10.0.0.1/32" },
        { "host all all ::1 255.0.0.0 trust", "not a netmask" },
        { "host all all 10.0.0.0/33 trust", "from 0 to 32" },
        { "host all all 10.0.0.0/ trust", "from 0 to 32" },
        { "host all all 10.0.0.256/8 trust", "neither an IP address" },
        { "host all all 10.0.1 trust", "neither an IP address" },
        { "host all all a,b trust", "exactly one address" },
        { "host all all all peer", "only on \"local\"" },
        { "hostnossl all all all cert", "needs TLS" },
        { "host all all all md5 clientcert=1", "option \"clientcert\" is" },
        { "local \"all all trust", "quote is not closed" },
        { "local all @missing trust", "\"@missing\": No such file" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        load(cases[i][0]);
        assert_null(hba);
        assert_holds(report, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_match_decides),
        cmocka_unit_test(addresses),
        cmocka_unit_test(host_names),
        cmocka_unit_test(names_and_keywords),
        cmocka_unit_test(a_rule_must_fit_both_user_and_database),
        cmocka_unit_test(every_line_of_a_long_file_is_found),
        cmocka_unit_test(line_ends_change_nothing),
        cmocka_unit_test(names_from_files),
        cmocka_unit_test(each_fault_is_named),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
