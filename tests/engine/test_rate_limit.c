#include "ipc/rate_limit.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MS(count) (US_PER_S + (count)*US_PER_MS)

static struct shared shared;

static int free_all_tokens(void **state)
{
    (void)state;
    memset(shared.rate_tokens, 0, sizeof shared.rate_tokens);
    return 0;
}

/* Takes all that are free, into `taken`. */
static int take_all(struct rate_token taken[RATE_LIMIT_TOKENS], bool known, int64_t now)
{
    int count = 0;
    for (struct rate_token token = { 0 }; rate_limit_take(&shared, &token, known, now);
         token = (struct rate_token){ 0 })
        taken[count++] = token;
    return count;
}

static void strangers_leave_half_to_knowns(void **state)
{
    (void)state;
    struct rate_token taken[RATE_LIMIT_TOKENS];
    assert_int_equal(take_all(taken, false, MS(0)), 4);
    assert_int_equal(take_all(taken, true, MS(0)), 4);
}

static void only_a_login_frees_a_place_before_its_period_ends(void **state)
{
    (void)state;
    struct rate_token first[RATE_LIMIT_TOKENS], later[RATE_LIMIT_TOKENS];
    for (int i = 0, count = take_all(first, false, MS(0)); i < count; i++)
        rate_limit_rest(&shared, &first[i]);
    assert_int_equal(take_all(later, false, MS(99)), 0);
    assert_true(rate_limit_take(&shared, &first[0], false, MS(99)));
    rate_limit_refund(&shared, &first[1]);
    assert_int_equal(take_all(later, false, MS(99)), 1);
    assert_int_equal(take_all(later, false, MS(100)), 2);
}

static void a_holder_that_falls_silent_loses_its_place_for_good(void **state)
{
    (void)state;
    struct rate_token first[RATE_LIMIT_TOKENS], later[RATE_LIMIT_TOKENS];
    take_all(first, false, MS(0));
    rate_limit_renew(&shared, &first[0], MS(4000));
    assert_int_equal(take_all(later, false, MS(4999)), 0);
    assert_int_equal(take_all(later, false, MS(5000)), 3);
    rate_limit_rest(&shared, &first[1]);
    rate_limit_refund(&shared, &first[2]);
    assert_false(rate_limit_take(&shared, &first[3], false, MS(6000)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(strangers_leave_half_to_knowns, free_all_tokens),
        cmocka_unit_test_setup(only_a_login_frees_a_place_before_its_period_ends, free_all_tokens),
        cmocka_unit_test_setup(a_holder_that_falls_silent_loses_its_place_for_good,
                               free_all_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
