#include "ipc/rate_limit.h"

#define HOLD_US (5 * RATE_LIMIT_RENEWAL_US)

/* False if the token has gone to another. */
static bool extend(struct shared *shared, struct rate_token *token, int64_t until)
{
    int64_t own = token->until;
    bool kept =
        own && atomic_compare_exchange_strong(&shared->rate_tokens[token->place], &own, until);
    token->until = kept ? until : 0;
    return kept;
}

static bool take_free(struct shared *shared, struct rate_token *token, int count, int64_t now)
{
    for (int place = count - 1; place >= 0; place--) {
        int64_t until = shared->rate_tokens[place];
        if (until <= now &&
            atomic_compare_exchange_strong(&shared->rate_tokens[place], &until, now + HOLD_US)) {
            token->place = place;
            token->until = now + HOLD_US;
            return true;
        }
    }
    return false;
}

bool rate_limit_take(struct shared *shared, struct rate_token *token, bool is_known, int64_t now)
{
    if (!extend(shared, token, now + HOLD_US) &&
        !take_free(shared, token, is_known ? RATE_LIMIT_TOKENS : RATE_LIMIT_TOKENS / 2, now))
        return false;
    token->taken_at = now;
    return true;
}

void rate_limit_renew(struct shared *shared, struct rate_token *token, int64_t now)
{
    extend(shared, token, now + HOLD_US);
}

void rate_limit_rest(struct shared *shared, struct rate_token *token)
{
    extend(shared, token, token->taken_at + RATE_LIMIT_PERIOD_US);
}

void rate_limit_refund(struct shared *shared, struct rate_token *token)
{
    extend(shared, token, 0);
}
