/*
 * cancel_key.h - what a client's cancel key, `process id << 32 | secret`, tells a peer.
 *
 * The process id may have to be the backend's, so only the secret can say whose key it is, and each
 * bit spent on that makes it easier to guess. The secret therefore shares only its remainder by
 * CANCEL_KEY_TAGS with its owner's peer_id, and a request goes to each peer with that remainder.
 * The number is prime, so that ids which are a round number apart still differ.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { CANCEL_KEY_TAGS = 31 };

/* Set in a request that a peer has passed on, and in no key that a client is given. */
#define CANCEL_KEY_FROM_PEER (UINT64_C(1) << 63)

/* A peer_id of 0 is none, and leaves the secret whole. */
static inline uint64_t cancel_key_for_owner(uint64_t key, int peer_id)
{
    key &= ~CANCEL_KEY_FROM_PEER;
    if (!peer_id)
        return key;
    uint32_t multiple = (uint32_t)key % (UINT32_MAX / CANCEL_KEY_TAGS) * CANCEL_KEY_TAGS;
    return (key & ~(uint64_t)UINT32_MAX) | (multiple + (uint32_t)peer_id % CANCEL_KEY_TAGS);
}

static inline bool cancel_key_may_be_of(uint64_t key, int peer_id)
{
    return (uint32_t)key % CANCEL_KEY_TAGS == (uint32_t)peer_id % CANCEL_KEY_TAGS;
}
