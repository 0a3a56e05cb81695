/* test_prefork_policy.c - the arithmetic of how many children to start, and of back-off. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/backoff.h"
#include "prefork/policy.h"

static struct prefork_settings limited_to(int64_t children, bool dynamic)
{
    return (struct prefork_settings){ .value = {
                                          [DROVER_NUM_INIT_CHILDREN] = children,
                                          [DROVER_PROCESS_MANAGEMENT_MODE] = dynamic,
                                          [DROVER_MIN_SPARE_CHILDREN] = 5,
                                          [DROVER_MAX_SPARE_CHILDREN] = 10,
                                      } };
}

static struct child_counts living(int64_t children, int64_t spare)
{
    return (struct child_counts){
        .processes = children, .serving = children, .staying = children, .spare = spare
    };
}

static void old_children_and_lingering_processes_take_up_room(void **state)
{
    (void)state;
    struct prefork_settings settings = limited_to(10, false);
    struct child_counts counts = living(4, 4);
    assert_int_equal(drover__policy_to_start(&settings, &counts), 6);
    counts.old = 5;
    assert_int_equal(drover__policy_to_start(&settings, &counts), 1);
    counts.processes = 20;
    assert_int_equal(drover__policy_to_start(&settings, &counts), 0);
}

static void growth_meets_all_demand_in_one_step(void **state)
{
    (void)state;
    struct prefork_settings settings = limited_to(400, true);
    struct child_counts counts = living(5, 0);
    counts.demand = 300;
    assert_int_equal(drover__policy_to_start(&settings, &counts), 305);
    counts.demand = 1000;
    assert_int_equal(drover__policy_to_start(&settings, &counts), 395);
    counts = living(310, 305);
    counts.demand = 300;
    assert_int_equal(drover__policy_to_start(&settings, &counts), 0);
    assert_int_equal(drover__policy_surplus(&settings, &counts), 0);
}

static void shrinking_is_gradual_and_ends_at_max_spare(void **state)
{
    (void)state;
    struct prefork_settings settings = limited_to(400, true);
    int steps = 0;
    struct child_counts counts = living(400, 400);
    for (int64_t surplus; (surplus = drover__policy_surplus(&settings, &counts)) > 0; steps++)
        counts = living(counts.staying - surplus, counts.spare - surplus);
    assert_int_equal(counts.spare, 10);
    assert_int_equal(steps, 6);
}

static void back_off_doubles_once_a_round_up_to_its_limit(void **state)
{
    (void)state;
    struct backoff backoff = { 0 };
    for (int i = 0; i < 100; i++)
        backoff_fail(&backoff, 1);
    assert_int_equal(backoff.delay_us, BACKOFF_FIRST_US);
    backoff_fail(&backoff, backoff.until_us);
    assert_int_equal(backoff.delay_us, 2 * BACKOFF_FIRST_US);
    for (int i = 0; i < 100; i++)
        backoff_fail(&backoff, backoff.until_us);
    assert_int_equal(backoff.delay_us, BACKOFF_LAST_US);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(old_children_and_lingering_processes_take_up_room),
        cmocka_unit_test(growth_meets_all_demand_in_one_step),
        cmocka_unit_test(shrinking_is_gradual_and_ends_at_max_spare),
        cmocka_unit_test(back_off_doubles_once_a_round_up_to_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
