#include "backend_pool/growth.h"
#include "base/clock.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MS(count) (US_PER_S + (count)*US_PER_MS)

static uint32_t decide(struct growth *growth, uint32_t open, int64_t last_release, int64_t now)
{
    struct pool_totals view = { .open = open, .waiting = 100, .last_release = last_release };
    return growth_decide(growth, &view, now);
}

static void an_empty_pool_opens_one_at_once(void **state)
{
    (void)state;
    struct growth growth = { 0 };
    assert_int_equal(decide(&growth, 0, 0, MS(0)), 0);
    growth_note_queue(&growth, true, MS(0));
    assert_int_equal(decide(&growth, 0, 0, MS(0)), 1);
    struct pool_totals opening = { .opening = 1, .waiting = 100 };
    assert_int_equal(growth_decide(&growth, &opening, MS(500)), 0);
}

static void short_waits_never_add_up(void **state)
{
    (void)state;
    struct growth growth = { 0 };
    for (int at = 0; at < 60000; at += 10) {
        growth_note_queue(&growth, true, MS(at));
        assert_int_equal(decide(&growth, 1, MS(at), MS(at + 1)), 0);
        growth_note_queue(&growth, false, MS(at + 1));
    }
}

static void frequent_waits_add_one_backend(void **state)
{
    (void)state;
    struct growth growth = { 0 };
    uint32_t added = 0;
    for (int at = 0; at < 1000 && !added; at += 10) {
        growth_note_queue(&growth, true, MS(at));
        added = decide(&growth, 2, MS(at), MS(at + 5));
        growth_note_queue(&growth, false, MS(at + 5));
    }
    assert_int_equal(added, 1);
}

static void a_stalled_queue_doubles_quickly_and_a_moving_one_slowly(void **state)
{
    (void)state;
    struct growth growth = { 0 };
    growth_note_queue(&growth, true, MS(0));
    assert_int_equal(decide(&growth, 1, 0, MS(19)), 0);
    assert_int_equal(decide(&growth, 1, 0, MS(20)), 1);
    growth_note_opened(&growth, MS(25));
    assert_int_equal(decide(&growth, 2, 0, MS(28)), 2);
    growth_note_opened(&growth, MS(35));
    assert_int_equal(decide(&growth, 4, MS(36), MS(59)), 0);
    assert_int_equal(decide(&growth, 4, MS(36), MS(60)), 4);
    growth_note_opened(&growth, MS(65));
    growth_note_queue(&growth, false, MS(66));
    growth_note_queue(&growth, true, MS(70));
    assert_int_equal(decide(&growth, 8, 0, MS(169)), 0);
    assert_int_equal(decide(&growth, 8, 0, MS(170)), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_pool_opens_one_at_once),
        cmocka_unit_test(short_waits_never_add_up),
        cmocka_unit_test(frequent_waits_add_one_backend),
        cmocka_unit_test(a_stalled_queue_doubles_quickly_and_a_moving_one_slowly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
