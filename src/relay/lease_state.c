#include "relay/lease_state.h"

/* What is left out is LEASE_NONE, to which only LEASE_END may lead. */
static const unsigned char transitions[LEASE_STATES][LEASE_EVENTS] = {
    [LEASE_NONE] = { [LEASE_BEGIN] = LEASE_UNUSED },
    [LEASE_REPLAYING] = { [LEASE_AT_REST] = LEASE_UNUSED },
    [LEASE_UNUSED] = { [LEASE_AWAIT_REPLAY] = LEASE_REPLAYING,
                       [LEASE_REQUEST_OFFERED] = LEASE_FIRST_REQUEST,
                       [LEASE_REQUEST_TAKEN] = LEASE_RELAYING,
                       [LEASE_AT_REST] = LEASE_UNUSED },
    [LEASE_FIRST_REQUEST] = { [LEASE_REQUEST_OFFERED] = LEASE_FIRST_REQUEST,
                              [LEASE_REQUEST_TAKEN] = LEASE_RELAYING,
                              [LEASE_HOLD_REQUESTS] = LEASE_HOLDING,
                              [LEASE_HOLD_READY] = LEASE_FINISHING,
                              [LEASE_AT_REST] = LEASE_FIRST_REQUEST },
    [LEASE_RELAYING] = { [LEASE_REQUEST_OFFERED] = LEASE_RELAYING,
                         [LEASE_REQUEST_TAKEN] = LEASE_RELAYING,
                         [LEASE_HOLD_REQUESTS] = LEASE_HOLDING,
                         [LEASE_HOLD_READY] = LEASE_FINISHING,
                         [LEASE_AT_REST] = LEASE_RELAYING },
    [LEASE_HOLDING] = { [LEASE_REQUEST_TAKEN] = LEASE_HOLDING,
                        [LEASE_HOLD_REQUESTS] = LEASE_HOLDING,
                        [LEASE_HOLD_READY] = LEASE_FINISHING,
                        [LEASE_AT_REST] = LEASE_RELAYING },
    [LEASE_FINISHING] = { [LEASE_AT_REST] = LEASE_FINISHING, [LEASE_READY_SENT] = LEASE_RELAYING },
};

enum lease_state lease_next_state(enum lease_state state, enum lease_event event)
{
    if (event == LEASE_END && state != LEASE_NONE)
        return LEASE_NONE;
    return transitions[state][event] == LEASE_NONE ? LEASE_STATES : transitions[state][event];
}
