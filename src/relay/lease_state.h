/*
 * lease_state.h - the states of a lease, and the one function that moves between them. It is pure.
 * docs/architecture.md has the diagram.
 */
#pragma once

#include <stdbool.h>

enum lease_state {
    LEASE_NONE,
    LEASE_REPLAYING,     /* the client waits until its settings are on the backend: see replay.h */
    LEASE_UNUSED,        /* the client may send, and has not yet */
    LEASE_FIRST_REQUEST, /* its first message waits for what we have sent ahead of it */
    LEASE_RELAYING,
    LEASE_HOLDING,   /* its next message waits until no reply is pending */
    LEASE_FINISHING, /* its ReadyForQuery is held back until our own queries are done */
    LEASE_STATES,
};

enum lease_event {
    LEASE_BEGIN,
    LEASE_AWAIT_REPLAY,    /* we have sent settings that the server may refuse */
    LEASE_REQUEST_OFFERED, /* a message of the client's is about to be looked at */
    LEASE_REQUEST_TAKEN,   /* it has been sent on; or the client needs the backend for none */
    LEASE_HOLD_REQUESTS,   /* what the client sends next depends on a pending reply */
    LEASE_HOLD_READY,      /* its last ReadyForQuery has come, and we have queries of our own */
    LEASE_AT_REST,         /* no reply is pending any more */
    LEASE_READY_SENT,
    LEASE_END,
    LEASE_EVENTS,
};

/* The state after the event; LEASE_STATES if that event cannot happen in that state. */
enum lease_state lease_next_state(enum lease_state state, enum lease_event event);

/* Nothing of the client's has reached the backend, so another backend would do as well. */
static inline bool lease_state_is_unused(enum lease_state state)
{
    return state == LEASE_REPLAYING || state == LEASE_UNUSED;
}

static inline bool lease_state_holds_requests(enum lease_state state)
{
    return state == LEASE_REPLAYING || state == LEASE_HOLDING;
}
