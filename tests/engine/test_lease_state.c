#include "base/span.h"
#include "relay/lease_state.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static enum lease_state after(const enum lease_event *events, size_t count)
{
    enum lease_state state = LEASE_NONE;
    for (size_t i = 0; i < count; i++) {
        state = lease_next_state(state, events[i]);
        assert_int_not_equal(state, LEASE_STATES);
    }
    return state;
}

#define AFTER(...)                                   \
    after((const enum lease_event[]){ __VA_ARGS__ }, \
          sizeof((const enum lease_event[]){ __VA_ARGS__ }) / sizeof(enum lease_event))
#define REQUEST LEASE_REQUEST_OFFERED, LEASE_REQUEST_TAKEN

static void a_plain_transaction_only_relays(void **unused)
{
    (void)unused;
    assert_int_equal(AFTER(LEASE_BEGIN, REQUEST, LEASE_AT_REST, REQUEST, LEASE_AT_REST),
                     LEASE_RELAYING);
    assert_int_equal(AFTER(LEASE_BEGIN, REQUEST, LEASE_AT_REST, LEASE_END), LEASE_NONE);
}

static void no_request_passes_settings_that_may_be_refused(void **unused)
{
    (void)unused;
    enum lease_state syncing = AFTER(LEASE_BEGIN, LEASE_AWAIT_REPLAY);
    assert_true(lease_state_holds_requests(syncing) && lease_state_is_unused(syncing));
    assert_int_equal(lease_next_state(syncing, LEASE_REQUEST_OFFERED), LEASE_STATES);
    assert_int_equal(AFTER(LEASE_BEGIN, LEASE_AWAIT_REPLAY, LEASE_AT_REST, REQUEST),
                     LEASE_RELAYING);
}

static void a_first_request_that_waits_keeps_its_backend(void **unused)
{
    (void)unused;
    assert_int_equal(AFTER(LEASE_BEGIN, LEASE_REQUEST_OFFERED, LEASE_AT_REST), LEASE_FIRST_REQUEST);
    assert_int_equal(AFTER(LEASE_BEGIN, LEASE_REQUEST_OFFERED, LEASE_AT_REST, REQUEST),
                     LEASE_RELAYING);
}

static void a_hold_lasts_until_nothing_is_pending(void **unused)
{
    (void)unused;
    enum lease_state holding =
        AFTER(LEASE_BEGIN, LEASE_REQUEST_OFFERED, LEASE_HOLD_REQUESTS, LEASE_REQUEST_TAKEN);
    assert_true(lease_state_holds_requests(holding));
    assert_int_equal(lease_next_state(holding, LEASE_REQUEST_OFFERED), LEASE_STATES);
    assert_int_equal(lease_next_state(holding, LEASE_AT_REST), LEASE_RELAYING);
}

static void a_held_ready_outlasts_our_own_queries(void **unused)
{
    (void)unused;
    enum lease_state finishing =
        AFTER(LEASE_BEGIN, REQUEST, LEASE_HOLD_READY, LEASE_AT_REST, LEASE_AT_REST);
    assert_int_equal(finishing, LEASE_FINISHING);
    assert_int_equal(lease_next_state(finishing, LEASE_REQUEST_OFFERED), LEASE_STATES);
    assert_int_equal(lease_next_state(finishing, LEASE_READY_SENT), LEASE_RELAYING);
}

/* Were a used lease to count as unused, a lost backend would have its statement run twice. */
static void a_used_lease_never_becomes_unused(void **unused)
{
    (void)unused;
    for (enum lease_state state = LEASE_REPLAYING; state < LEASE_STATES; state++) {
        assert_int_equal(lease_next_state(state, LEASE_END), LEASE_NONE);
        assert_int_equal(lease_next_state(state, LEASE_BEGIN), LEASE_STATES);
        assert_false(lease_state_is_unused(lease_next_state(state, LEASE_REQUEST_OFFERED)));
        for (enum lease_event event = 0; event < LEASE_EVENTS && !lease_state_is_unused(state);
             event++)
            assert_false(lease_state_is_unused(lease_next_state(state, event)));
    }
    assert_int_equal(lease_next_state(LEASE_NONE, LEASE_END), LEASE_STATES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_transaction_only_relays),
        cmocka_unit_test(no_request_passes_settings_that_may_be_refused),
        cmocka_unit_test(a_first_request_that_waits_keeps_its_backend),
        cmocka_unit_test(a_hold_lasts_until_nothing_is_pending),
        cmocka_unit_test(a_held_ready_outlasts_our_own_queries),
        cmocka_unit_test(a_used_lease_never_becomes_unused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
