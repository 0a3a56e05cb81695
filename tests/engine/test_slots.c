/* The limits on backends, between two workers that exist only as records. */
#include "backend_pool/slots.h"
#include "base/clock.h"

#include "shared_fixture.h"

enum { POOL_A = 11, POOL_B = 13, NO_CEILING = 1000 };

static struct settings settings;
static struct process workers[2];
static struct slot_queue queues[2];
static struct slot_claim *last_turn;

static void on_turn(struct slot_claim *claim)
{
    last_turn = claim;
}

static struct shared *start(void **state, int max_backend_connections)
{
    settings.max_backend_connections = max_backend_connections;
    for (int i = 0; i < 2; i++) {
        workers[i] =
            (struct process){ .shared = *state, .settings = &settings, .pid = i + 1, .index = i };
        slot_queue_init(&queues[i], &workers[i]);
    }
    return *state;
}

static struct slot_claim *claim_for(struct slot_claim *claim, int worker, uint64_t pool)
{
    slot_claim_init(claim, &queues[worker], pool, 0, on_turn);
    slot_claim_configure(claim, &(struct pool_key){ 0 }, &(struct pool_settings){ 0 });
    return claim;
}

/* A backend that has been in that activity, and open, for so many seconds. */
static struct backend_record *open_backend(struct slot_claim *claim, enum backend_activity activity,
                                           int seconds)
{
    int32_t slot = slot_take(claim, NO_CEILING, true);
    assert_true(slot >= 0);
    struct backend_record *record = &workers[0].shared->backends.records[slot];
    record->activity = activity;
    record->since = record->connected_at = clock_now_us() - seconds * US_PER_S;
    return record;
}

static void close_backend(struct shared *shared, const struct backend_record *record)
{
    shared_release_backend(shared, (int32_t)(record - shared->backends.records));
}

static void pool_size_holds_across_workers_until_a_backend_is_gone(void **state)
{
    struct shared *shared = start(state, 0);
    struct slot_claim here, there, other;
    open_backend(claim_for(&here, 0, POOL_A), BACKEND_LENT, 1);
    struct backend_record *closing = open_backend(claim_for(&there, 1, POOL_A), BACKEND_CLOSING, 1);
    assert_int_equal(slot_take(&here, 2, true), -1);
    assert_int_equal(here.reservation, -1);
    assert_true(slot_take(claim_for(&other, 0, POOL_B), 2, true) >= 0);
    close_backend(shared, closing);
    assert_true(slot_take(&here, 2, true) >= 0);
}

static void an_exempt_backend_counts_against_nothing(void **state)
{
    start(state, 1);
    struct slot_claim claim;
    assert_true(slot_take_exempt(claim_for(&claim, 0, POOL_A)) >= 0);
    assert_true(slot_take(&claim, 1, true) >= 0);
    assert_true(slot_take_exempt(&claim) >= 0);
}

static void the_longest_idle_is_evicted_and_its_slot_is_kept_for_the_evictor(void **state)
{
    struct shared *shared = start(state, 3);
    struct slot_claim a, b;
    struct backend_record *busy = open_backend(claim_for(&a, 0, POOL_A), BACKEND_LENT, 9);
    struct backend_record *recent = open_backend(&a, BACKEND_IDLE, 1),
                          *old = open_backend(&a, BACKEND_IDLE, 5);
    assert_int_equal(slot_take(claim_for(&b, 1, POOL_B), NO_CEILING, true), -1);
    assert_true(old->evicted_at && !recent->evicted_at && !busy->evicted_at);
    shared->backends.records[b.reservation].since--; /* the clock may not have moved */
    close_backend(shared, old);
    assert_int_equal(slot_take(&a, NO_CEILING, false), -1);
    assert_true(slot_take(&b, NO_CEILING, true) >= 0);
}

static void nothing_is_evicted_for_warming_or_for_a_waiter_that_has_left(void **state)
{
    start(state, 1);
    struct slot_claim a, b;
    struct backend_record *idle = open_backend(claim_for(&a, 0, POOL_A), BACKEND_IDLE, 5);
    assert_int_equal(slot_take(claim_for(&b, 1, POOL_B), NO_CEILING, false), -1);
    assert_false(idle->evicted_at);
    assert_int_equal(slot_take(&b, NO_CEILING, true), -1);
    assert_true(idle->evicted_at);
    slot_claim_withdraw(&b);
    assert_false(idle->evicted_at);
}

static void a_pinned_backend_and_a_fair_share_are_not_evicted(void **state)
{
    struct shared *shared = start(state, 3);
    struct slot_claim a, b;
    struct backend_record *pinned = open_backend(claim_for(&a, 0, POOL_A), BACKEND_LENT, 5);
    struct backend_record *busy = open_backend(&a, BACKEND_LENT, 9);
    struct backend_record *own = open_backend(claim_for(&b, 1, POOL_B), BACKEND_LENT, 5);
    pinned->client = 0;
    shared->clients.records[0].pins = PIN_LISTEN;
    assert_int_equal(slot_take(&b, NO_CEILING, true), -1);
    assert_false(pinned->evicted_at || busy->evicted_at);

    /* A pool with no backend at all takes a busy one. */
    close_backend(shared, own);
    settings.max_backend_connections = 2;
    assert_int_equal(slot_take(claim_for(&b, 1, POOL_B), NO_CEILING, true), -1);
    assert_true(busy->evicted_at && !pinned->evicted_at);
}

static void pools_beyond_the_reservations_of_a_worker_queue_in_order(void **state)
{
    start(state, 1);
    struct slot_claim holder, claims[18];
    open_backend(claim_for(&holder, 1, POOL_A), BACKEND_OPENING, 1);
    for (size_t i = 0; i < ARRAY_LENGTH(claims); i++) {
        assert_int_equal(slot_take(claim_for(&claims[i], 0, 100 + i), NO_CEILING, true), -1);
        assert_int_equal(slot_claim_is_queued(&claims[i]), i >= 16);
    }
    slot_claim_withdraw(&claims[3]);
    assert_ptr_equal(last_turn, &claims[16]);
    assert_true(claims[16].reservation >= 0 && slot_claim_is_queued(&claims[17]));
}

static void after_a_reload_all_workers_evict_the_same_surplus(void **state)
{
    start(state, 0);
    struct slot_claim here, there;
    struct backend_record *backends[5];
    claim_for(&here, 0, POOL_A);
    claim_for(&there, 1, POOL_A);
    for (size_t i = 0; i < ARRAY_LENGTH(backends); i++)
        backends[i] = open_backend(i % 2 ? &here : &there, BACKEND_IDLE, 1);
    slot_enforce_limits(&here, 3);
    slot_enforce_limits(&there, 3);
    for (size_t i = 0; i < ARRAY_LENGTH(backends); i++)
        assert_int_equal(backends[i]->evicted_at != 0, i >= 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_with_shared(pool_size_holds_across_workers_until_a_backend_is_gone),
        test_with_shared(an_exempt_backend_counts_against_nothing),
        test_with_shared(the_longest_idle_is_evicted_and_its_slot_is_kept_for_the_evictor),
        test_with_shared(nothing_is_evicted_for_warming_or_for_a_waiter_that_has_left),
        test_with_shared(a_pinned_backend_and_a_fair_share_are_not_evicted),
        test_with_shared(pools_beyond_the_reservations_of_a_worker_queue_in_order),
        test_with_shared(after_a_reload_all_workers_evict_the_same_surplus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
