/*
 * forecast.h - what a session will hold if its transaction succeeds, where the statements say so
 * plainly: a SET of a literal, a RESET, an advisory lock with a plain key. The server then need not
 * be asked. An error or a rollback voids it, and leaves the matter to read_state.h.
 */
#pragma once

#include "backend_pool/pool.h"
#include "base/clock.h"
#include "session/session.h"

enum { FORECAST_MAX_LOCKS = 8 };

/* All zero is none. */
struct forecast {
    uint32_t flags;        /* SQL_*: those that it answers for */
    struct atom *settings; /* if those include SQL_SETTINGS */
    uint64_t shape;        /* the fingerprint of the last text, if that was one SET */
    bool has_called;       /* set_config */
    struct buffer awaited; /* the name of a setting whose value the next row will show */
    /* With any of these, they are all that the session holds. They outlast the transaction. */
    uint64_t locks[FORECAST_MAX_LOCKS];
    uint32_t lock_count;
};

struct forecast_input {
    const struct pool *pool;
    const struct session *session;
    const struct sql_result *scan;
    const struct message *bind; /* NULL for a Query */
    bool is_next;               /* no other statement's rows are still to come */
    bool binds_text;            /* each parameter is known to be of a text type */
    uint32_t in_doubt;          /* SQL_*: what the server is to be asked anyway */
};

/* For a statement that is about to run. Returns the flags of it that need no question. */
uint32_t forecast_add(struct forecast *forecast, const struct forecast_input *input);

/* Takes the rows that have come while a value is awaited. False if they do not show it. */
bool forecast_take_rows(struct forecast *forecast, struct span rows);

/* Returns the flags that it had answered for. */
uint32_t forecast_void(struct forecast *forecast);

/* The transaction has succeeded: updates the settings of both. Returns the session's pins. */
uint32_t forecast_fulfil(struct forecast *forecast, struct session *session,
                         struct backend *backend);

/*
 * For a client that has no backend. If the Query is one SET that the server is sure to accept and
 * does not report, makes it in the session, from where it is replayed ahead of the next request.
 */
bool forecast_defer_set(const struct pool *pool, struct session *session, struct span query);

/* Whether the server has let the pool's user call set_config within the last second. */
static inline bool forecast_may_defer_calls(const struct pool *pool, int64_t now)
{
    return now - pool->set_config_called_at < US_PER_S;
}

/*
 * Likewise for a statement that is one call of set_config, whose parameters are all text. Returns
 * the value that the call would, which lasts until the session's settings change; or NULL.
 */
const char *forecast_defer_call(const struct pool *pool, struct session *session,
                                const struct sql_result *scan, const struct message *bind);
