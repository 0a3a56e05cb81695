#include "shared_fixture.h"

static void a_dead_process_loses_its_records_and_nobody_else_does(void **state)
{
    struct shared *shared = *state;
    for (pid_t pid = 1; pid <= 2; pid++) {
        shared->processes.records[table_claim(shared->processes, pid)].clients = 10 * (uint32_t)pid;
        shared->backends.records[table_claim(shared->backends, pid)].slot = SLOT_HELD;
        shared->cancel_keys[table_claim(shared->clients, pid)] = 77;
    }
    shared_forget_process(shared, 1);
    assert_int_equal(shared_count_clients(shared), 20);
    assert_int_equal(shared->backends.records[0].slot, SLOT_NONE);
    assert_int_equal(shared->backends.records[1].slot, SLOT_HELD);
    assert_int_equal(shared->cancel_keys[0], 0);
    assert_int_equal(shared->cancel_keys[1], 77);
    assert_int_equal(table_claim(shared->clients, 3), 0);
    assert_int_equal(table_claim(shared->clients, 3), 2);
}

static void a_pools_counters_outlive_its_process(void **state)
{
    struct shared *shared = *state;
    int32_t first = shared_claim_pool(shared, 1, 111, "a", "db");
    shared->pools.records[first].logins = 5;
    shared->pools.records[first].waiting = 3;
    shared_forget_process(shared, 1);
    assert_int_not_equal(shared_claim_pool(shared, 2, 333, "b", "db"), first);
    assert_int_equal(shared_claim_pool(shared, 2, 111, "a", "db"), first);
    assert_int_equal(shared->pools.records[first].logins, 5);
    assert_int_equal(shared->pools.records[first].waiting, 0);
}

static void the_pool_past_the_limit_is_refused_until_one_goes(void **state)
{
    struct shared *shared = *state;
    for (int i = 0; i < 65535; i++)
        assert_int_equal(table_claim(shared->pools, 1), i);
    assert_int_equal(shared_claim_pool(shared, 2, 111, "last", "db"), 65535);
    assert_int_equal(shared_claim_pool(shared, 2, 333, "more", "db"), -1);
    assert_int_equal(shared_claim_pool(shared, 3, 111, "last", "db"), -1);
    shared_release_pool(shared, 40000);
    assert_int_equal(shared_claim_pool(shared, 2, 333, "more", "db"), 40000);
    assert_string_equal(shared->pools.records[40000].user, "more");
    assert_string_equal(shared->pools.records[65535].user, "last");
}

static void a_half_written_entry_is_a_miss(void **state)
{
    struct cache *cache = &((struct shared *)*state)->keys;
    struct cache_key key = CACHE_KEY(span_of_text("ab"), span_of_text("c"));
    struct cache_key other = CACHE_KEY(span_of_text("a"), span_of_text("bc"));
    char value[6];
    cache_put(cache, &key, span_of("value", 6));
    assert_false(cache_get_value(cache, &other, value, sizeof value));
    assert_true(cache_get_value(cache, &key, value, sizeof value));
    assert_string_equal(value, "value");
    char *stored = memmem(cache, sizeof *cache, "value", 6);
    assert_non_null(stored);
    stored[2] = 'x';
    assert_false(cache_get_value(cache, &key, value, sizeof value));
}

static void a_bucket_includes_its_upper_bound(void **state)
{
    (void)state;
    struct histogram histogram = { 0 };
    const int64_t times[] = { 0, 128, 129, 256, 257, INT64_C(1) << 40 };
    for (size_t i = 0; i < ARRAY_LENGTH(times); i++)
        histogram_add(&histogram, times[i]);
    assert_int_equal(histogram.counts[0], 2);
    assert_int_equal(histogram.counts[1], 2);
    assert_int_equal(histogram.counts[2], 1);
    assert_int_equal(histogram.counts[HISTOGRAM_BUCKETS - 1], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_with_shared(a_dead_process_loses_its_records_and_nobody_else_does),
        test_with_shared(a_pools_counters_outlive_its_process),
        test_with_shared(the_pool_past_the_limit_is_refused_until_one_goes),
        test_with_shared(a_half_written_entry_is_a_miss),
        cmocka_unit_test(a_bucket_includes_its_upper_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
