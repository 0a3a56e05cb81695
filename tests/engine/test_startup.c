#include "wire/pairs.h"
#include "wire/startup.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define PARSE(pairs) parse(span_of(pairs, sizeof(pairs)))

static struct startup parse(struct span pairs)
{
    struct buffer packet = { 0 };
    struct startup startup = { 0 };
    struct startup_error error;
    write_startup(&packet, "u", "", pairs);
    assert_true(startup_parse(buffer_span(&packet), &startup, &error));
    buffer_free(&packet);
    return startup;
}

static void assert_setting(const struct startup *startup, const char *name, const char *value)
{
    const char *found = pairs_find(buffer_span(&startup->settings), name);
    assert_non_null(found);
    assert_string_equal(found, value);
}

static void options_become_settings_and_a_parameter_wins(void **state)
{
    (void)state;
    struct startup startup =
        PARSE("TimeZone\0UTC\0options\0 -c a.b=x\\ y=z --work-mem=1MB -ctimezone=CET");
    assert_string_equal(startup.database, "u");
    assert_false(startup.needs_real_login);
    assert_setting(&startup, "a.b", "x y=z");
    assert_setting(&startup, "work_mem", "1MB");
    assert_setting(&startup, "timezone", "UTC");
    startup_free(&startup);
}

static void other_options_are_left_to_the_server(void **state)
{
    (void)state;
    struct startup all[] = { PARSE("options\0-e"), PARSE("options\0-c"), PARSE("options\0-c x") };
    for (size_t i = 0; i < ARRAY_LENGTH(all); i++) {
        assert_true(all[i].needs_real_login);
        startup_free(&all[i]);
    }
}

static void equal_settings_are_equal_bytes(void **state)
{
    (void)state;
    struct startup one = PARSE("x\0p\0Y\0q"), other = PARSE("y\0r\0X\0p\0y\0q");
    assert_true(span_equal(buffer_span(&one.settings), buffer_span(&other.settings)));
    startup_free(&one);
    startup_free(&other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_become_settings_and_a_parameter_wins),
        cmocka_unit_test(other_options_are_left_to_the_server),
        cmocka_unit_test(equal_settings_are_equal_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
