/* A whole configuration: loaded from disk, and rebuilt from its snapshot. */
#include "settings_scratch.h"

#include "config/config.h"
#include "config/hba.h"
#include "config/passwd.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

/* What pg_enc makes of "probe secret" with the key "sample key". */
#define SEALED "AESgDMgFlbovhiYZAh5QDEuZQ=="

static const struct config_source source = {
    .settings = { .file = "./drover.conf" },
    .hba_file = "pool_hba.conf",
    .key_file = "key",
};

static void write_good_files(void)
{
    scratch_write("drover.conf", "enable_pool_hba = on\nport = 1\ninclude more.conf\n"
                                 "health_check_password = 'TEXTTEXTx'\n");
    scratch_write("more.conf", "sr_check_password = '" SEALED "'\n");
    scratch_write("pool_hba.conf", "\nlocal all all md5\n");
    scratch_write("pool_passwd", "ann:first\n");
    scratch_write("key", "sample key\n");
}

static struct config *load(const struct config *running)
{
    struct problems problems = { 0 };
    struct config *config = config_load(&source, running, &problems);
    if (!config)
        fail_msg("%s", problems_first_error(&problems));
    problems_free(&problems);
    return config;
}

static void a_child_rebuilds_the_same_without_the_disk(void **state)
{
    (void)state;
    write_good_files();
    struct config *first = load(NULL);
    scratch_write("more.conf", "port = 2\nmax_pool = 7\nsr_check_password = '" SEALED "'\n");
    scratch_write("pool_passwd", "ann:second\n");
    assert_int_equal(unlink("key"), 0);
    struct config *second = load(first);
    struct buffer snapshot = { 0 };
    config_snapshot(second, &snapshot);
    config_unref(second);
    static const char *const names[] = { "drover.conf", "more.conf", "pool_hba.conf",
                                         "pool_passwd" };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        assert_int_equal(unlink(names[i]), 0);

    assert_null(config_rebuild(span_of(snapshot.data, buffer_size(&snapshot) - 1), first));
    struct config *child = config_rebuild(buffer_span(&snapshot), first);
    buffer_free(&snapshot);
    config_unref(first);
    assert_non_null(child);
    assert_int_equal(child->settings->port, 1);
    assert_int_equal(child->settings->max_pool, 7);
    assert_string_equal(child->settings->sr_check_password, "probe secret");
    assert_string_equal(child->settings->numbered.nodes[0].health_check_password, "TEXTx");
    assert_string_equal(passwd_find(child->passwords, "ann")->text, "second");
    assert_int_equal(hba_first_line_with(child->hba, HBA_MD5), 2);
    config_unref(child);
}

static struct config *rebuild_after_reload(const struct config *running)
{
    struct config *next = load(running);
    struct buffer snapshot = { 0 };
    config_snapshot(next, &snapshot);
    struct config *child = config_rebuild(buffer_span(&snapshot), running);
    assert_non_null(child);
    buffer_free(&snapshot);
    config_unref(next);
    return child;
}

static void a_child_keeps_its_passwords_unless_they_or_their_key_change(void **state)
{
    (void)state;
    write_good_files();
    scratch_write("drover.conf", "max_pool = 2\n");
    scratch_write("pool_passwd", "ann:first\n");
    struct config *first = load(NULL);
    scratch_write("drover.conf", "max_pool = 3\n");
    struct config *same = rebuild_after_reload(first);
    assert_ptr_equal(same->passwords, first->passwords);
    scratch_write("key", "another key\n");
    struct config *rekeyed = rebuild_after_reload(first);
    assert_ptr_not_equal(rekeyed->passwords, first->passwords);
    config_unref(first);
    assert_string_equal(passwd_find(same->passwords, "ann")->text, "first");
    config_unref(same);
    config_unref(rekeyed);
}

static void the_problems_of_all_files_come_at_once(void **state)
{
    (void)state;
    write_good_files();
    scratch_write("more.conf", "max_pool = 0\nssl = on\nsr_check_password = '" SEALED "'\n"
                               "run_as_user = 'no such user'\nssl_cert = missing\n");
    scratch_write("key", "another key\n");
    scratch_write("pool_hba.conf", "local all all ldap\n");
    scratch_write("pool_passwd", "no colon\n");
    struct problems problems = { 0 };
    assert_null(config_load(&source, NULL, &problems));
    struct buffer said = { 0 };
    for (size_t i = 0; i < problems.count; i++)
        buffer_printf(&said, "%s\n", problems.items[i].text);
    static const char *const parts[] = { "more.conf:1",     "sr_check_password", "pool_passwd:1",
                                         "pool_hba.conf:1", "ssl_cert",          "run_as_user" };
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++)
        assert_holds(buffer_text(&said), parts[i]);
    buffer_free(&said);
    problems_free(&problems);
}

static void failures_and_commands_are_replayed_too(void **state)
{
    (void)state;
    assert_int_equal(mkfifo("fifo", 0600), 0);
    scratch_write("huge", "");
    assert_int_equal(truncate("huge", MAX_FILE_SIZE + 1), 0);
    struct files *files = files_new();
    for (int pass = 0; pass < 2; pass++) {
        struct span text;
        assert_int_equal(files_read(files, "late", &text), -ENOENT);
        assert_int_equal(files_read(files, ".", &text), -EISDIR);
        assert_int_equal(files_read(files, "fifo", &text), -EINVAL);
        assert_int_equal(files_read(files, "huge", &text), -EFBIG);
        assert_int_equal(files_run(files, "exit 3", &text), -ECHILD);
        assert_int_equal(files_run(files, "mkdir once && echo made", &text), 0);
        assert_true(span_is(text, "made\n"));

        scratch_write("late", "");
        struct buffer bytes = { 0 };
        files_serialize(files, &bytes);
        files_free(files);
        files = files_replay(buffer_span(&bytes));
        buffer_free(&bytes);
    }
    files_free(files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_rebuilds_the_same_without_the_disk),
        cmocka_unit_test(a_child_keeps_its_passwords_unless_they_or_their_key_change),
        cmocka_unit_test(the_problems_of_all_files_come_at_once),
        cmocka_unit_test(failures_and_commands_are_replayed_too),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
