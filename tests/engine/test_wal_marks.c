#include "monitor/wal_marks.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { PAGE = 8192 };

static void add(struct wal_marks *marks, int64_t time, int64_t position, int64_t xmax)
{
    wal_marks_add(marks, (struct wal_answer){ time, position, PAGE, xmax, xmax });
}

static void a_standby_is_current_as_of_the_last_mark_that_it_has_reached(void **unused)
{
    (void)unused;
    struct wal_marks marks = { 0 };
    add(&marks, 10, 1000, 5);
    add(&marks, 20, 2000, 6);
    assert_int_equal(wal_marks_judge(&marks, 999, 0).current_at, 0);
    assert_int_equal(wal_marks_judge(&marks, 1999, 0).current_at, 10);
    assert_int_equal(wal_marks_judge(&marks, 1999, 0).behind_since, 20);
    assert_int_equal(wal_marks_judge(&marks, 2000, 0).current_at, 20);
    assert_int_equal(wal_marks_judge(&marks, 2000, 0).behind_since, 0);
}

static void wal_without_a_commit_need_not_be_reached(void **unused)
{
    (void)unused;
    struct wal_marks marks = { 0 };
    add(&marks, 10, 1000, 5);
    add(&marks, 20, 2000, 5);
    assert_int_equal(wal_marks_judge(&marks, 1000, 0).current_at, 20);
    assert_int_equal(wal_marks_judge(&marks, 900, 5).current_at, 20);
    assert_int_equal(wal_marks_judge(&marks, 900, 4).current_at, 0);
}

static void only_a_page_header_is_taken_off(void **unused)
{
    (void)unused;
    for (int64_t offset = 24; offset <= 48; offset += 8) {
        struct wal_marks marks = { 0 };
        add(&marks, 10, PAGE + offset, 5);
        assert_int_equal(wal_marks_judge(&marks, PAGE, 0).current_at, offset <= 40 ? 10 : 0);
        assert_int_equal(wal_marks_judge(&marks, PAGE - 8, 0).current_at, 0);
    }
}

static void thinning_never_makes_a_standby_look_fresher(void **unused)
{
    (void)unused;
    struct wal_marks marks = { 0 };
    for (int64_t time = 1; time <= 1000; time++)
        add(&marks, time, time * PAGE + 100, time);
    for (int64_t time = 1; time <= 1000; time++)
        assert_in_range(wal_marks_judge(&marks, time * PAGE + 100, 0).current_at, 1, time);
    assert_int_equal(wal_marks_judge(&marks, 1000 * PAGE + 100, 0).current_at, 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_standby_is_current_as_of_the_last_mark_that_it_has_reached),
        cmocka_unit_test(wal_without_a_commit_need_not_be_reached),
        cmocka_unit_test(only_a_page_header_is_taken_off),
        cmocka_unit_test(thinning_never_makes_a_standby_look_fresher),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
