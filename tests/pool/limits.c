/* Sizes, time limits, closing and statistics. */
#include "fixture.h"

#include <stdlib.h>
#include <sys/wait.h>

static void warm(int count)
{
    drover_lease *lease = borrow();
    if (count > 1)
        warm(count - 1);
    drover_lease_release(lease);
}

START_TEST(bad_settings_are_refused)
{
    ck_assert_int_eq(try_open_pool(0), -EINVAL);
    ck_assert_int_eq(drover_pool_new(&pool, 1, NULL, NULL, NULL), -EINVAL);
    open_pool(1);
    ck_assert_int_eq(drover_pool_resize(pool, 0, 0), -EINVAL);
    ck_assert_int_eq(drover_pool_resize(pool, 3, 2), -EINVAL);
    ck_assert_int_eq(drover_pool_set_idle_limit(pool, -1), -EINVAL);
    ck_assert_int_eq(drover_pool_set_lifetime_limit(pool, -1), -EINVAL);
}

START_TEST(the_minimum_is_kept_through_discards_and_failures)
{
    open_pool(5);
    ok(drover_pool_resize(pool, 3, 5));
    await(stat_of(pool, DROVER_POOL_IDLE) == 3);
    doomed = 4;
    int64_t began = clock_now_us();
    drover_lease_discard(borrow());
    await(stat_of(pool, DROVER_POOL_IDLE) == 3);
    ck_assert_int_eq(creations, 5);
    ck_assert_int_ge(clock_now_us() - began, 500 * US_PER_MS); /* it paused after the failure */
}

START_TEST(idle_resources_go_unasked_down_to_the_minimum)
{
    open_pool(4);
    warm(4);
    ok(drover_pool_resize(pool, 1, 4));
    ok(drover_pool_set_idle_limit(pool, 10));
    await(alive == 1);
    int64_t began = clock_now_us();
    warm(3); /* the keeper now sleeps with nothing due */
    await(alive == 1);
    ck_assert_int_ge(clock_now_us() - began, 10 * US_PER_MS);
    ck_assert_int_eq(creations, 6);
}

START_TEST(a_lifetime_ends_when_idle_but_never_on_loan)
{
    open_pool(2);
    drover_lease *held = borrow();
    warm(1);
    ok(drover_pool_set_lifetime_limit(pool, 10));
    await(stat_of(pool, DROVER_POOL_DESTROYED) == 1);
    ck_assert_int_eq(thing_of(held)->number, 1);
    drover_lease_release(held);
    ck_assert_int_eq(alive, 0);
    warm(1);
    await(alive == 0);
}

START_TEST(a_larger_maximum_serves_the_oldest_waiters)
{
    open_pool(1);
    drover_lease *lease = borrow();
    struct waiter waiters[3];
    queue_up(waiters, 3, DROVER_POOL_FOREVER);
    ok(drover_pool_resize(pool, 0, 3));
    ok(outcome(&waiters[0]));
    ok(outcome(&waiters[1]));
    ck_assert_int_eq(stat_of(pool, DROVER_POOL_WAITING), 1);
    drover_lease_release(lease);
    ok(outcome(&waiters[2]));
    for (int i = 0; i < 3; i++)
        drover_lease_release(waiters[i].lease);
}

START_TEST(a_smaller_maximum_sheds_idle_resources_now_and_others_on_return)
{
    open_pool(4);
    drover_lease *first = borrow(), *second = borrow();
    warm(2);
    ok(drover_pool_resize(pool, 0, 1));
    ck_assert_int_eq(alive, 2);
    struct waiter waiter;
    queue_up(&waiter, 1, DROVER_POOL_FOREVER);
    drover_lease_release(first);
    ck_assert_int_eq(alive, 1);
    ck_assert_int_eq(stat_of(pool, DROVER_POOL_WAITING), 1);
    drover_lease_release(second);
    ok(outcome(&waiter));
    drover_lease_release(waiter.lease);
}

START_TEST(close_destroys_what_is_idle_and_what_comes_back)
{
    open_pool(2);
    drover_lease *lease = borrow(), *none;
    warm(1);
    drover_pool_close(pool);
    ck_assert_int_eq(alive, 1);
    ck_assert_int_eq(drover_pool_acquire(pool, DROVER_POOL_FOREVER, &none), -ESHUTDOWN);
    drover_lease_release(lease);
    ck_assert_int_eq(alive, 0);
}

static void *release_after(void *argument)
{
    struct waiter *waiter = argument;
    ck_assert_int_eq(outcome(waiter), -ESHUTDOWN);
    drover_lease_release(waiter[1].lease);
    return NULL;
}

START_TEST(free_waits_for_waiters_and_loans)
{
    open_pool(1);
    struct waiter waiter_and_holder[2] = { [1].lease = borrow() };
    queue_up(waiter_and_holder, 1, DROVER_POOL_FOREVER);
    pthread_t holder;
    ok(pthread_create(&holder, NULL, release_after, waiter_and_holder));
    close_pool();
    ok(pthread_join(holder, NULL));
}

START_TEST(statistics_add_up)
{
    open_pool(2);
    drover_lease *first = borrow(), *second = borrow(), *none;
    struct waiter waiter;
    queue_up(&waiter, 1, DROVER_POOL_FOREVER);
    ck_assert_int_eq(drover_pool_acquire(pool, 20, &none), -ETIMEDOUT);
    drover_lease_release(first);
    ok(outcome(&waiter));
    drover_lease_release(second);

    uint64_t stats[DROVER_POOL_DESTROYED + 2] = { [DROVER_POOL_DESTROYED + 1] = 7 };
    drover_pool_stats(pool, stats, DROVER_POOL_DESTROYED + 2);
    ck_assert_int_eq(stats[DROVER_POOL_SIZE], 2);
    ck_assert_int_eq(stats[DROVER_POOL_IDLE], 1);
    ck_assert_int_eq(stats[DROVER_POOL_IN_USE], 1);
    ck_assert_int_eq(stats[DROVER_POOL_ACQUIRED], 3);
    ck_assert_int_eq(stats[DROVER_POOL_CREATED], 2);
    ck_assert_int_ge(stats[DROVER_POOL_MAX_WAIT_US], 20 * US_PER_MS);
    ck_assert_int_ge(stats[DROVER_POOL_WAIT_US], stats[DROVER_POOL_MAX_WAIT_US]);
    ck_assert_int_eq(stats[DROVER_POOL_DESTROYED + 1], 0);

    uint64_t counts[70], all;
    drover_pool_wait_histogram(pool, counts, 70);
    int last = 69;
    while (counts[last] == 0)
        last--;
    ck_assert_int_eq(stats[DROVER_POOL_MAX_WAIT_US] >> (last - 1), 1);
    drover_pool_wait_histogram(pool, &all, 1);
    ck_assert_int_eq(all, 3);
    drover_lease_release(waiter.lease);
}

/* With the pool full and a waiter ahead, so that each call would hang if it went to the queue. */
START_TEST(a_process_that_inherits_the_pool_gets_errors_and_touches_nothing)
{
    open_pool(1);
    drover_lease *held = borrow(), *none;
    struct waiter waiter;
    queue_up(&waiter, 1, DROVER_POOL_FOREVER);
    pid_t child = fork();
    if (child == 0) {
        drover_pool_request *request;
        bool refused = drover_pool_acquire(pool, DROVER_POOL_FOREVER, &none) == -ECHILD &&
                       drover_pool_request_new(&request, pool, free, NULL) == -ECHILD &&
                       drover_pool_resize(pool, 1, 2) == -ECHILD &&
                       drover_pool_set_idle_limit(pool, 1) == -ECHILD &&
                       stat_of(pool, DROVER_POOL_SIZE) == 0;
        drover_lease_discard(held);
        drover_pool_free(pool);
        bool own_works = try_open_pool(1) == 0 && drover_pool_set_affinity(pool, true) == 0;
        _exit(refused && own_works && alive == 1 ? 0 : 1);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    drover_lease_release(held);
    ok(outcome(&waiter));
    drover_lease_release(waiter.lease);
}

void add_limit_tests(TCase *tcase)
{
    tcase_add_test(tcase, bad_settings_are_refused);
    tcase_add_test(tcase, the_minimum_is_kept_through_discards_and_failures);
    tcase_add_test(tcase, idle_resources_go_unasked_down_to_the_minimum);
    tcase_add_test(tcase, a_lifetime_ends_when_idle_but_never_on_loan);
    tcase_add_test(tcase, a_larger_maximum_serves_the_oldest_waiters);
    tcase_add_test(tcase, a_smaller_maximum_sheds_idle_resources_now_and_others_on_return);
    tcase_add_test(tcase, close_destroys_what_is_idle_and_what_comes_back);
    tcase_add_test(tcase, free_waits_for_waiters_and_loans);
    tcase_add_test(tcase, statistics_add_up);
    tcase_add_test(tcase, a_process_that_inherits_the_pool_gets_errors_and_touches_nothing);
}
