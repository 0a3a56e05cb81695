/*
 * defaults.h - which of a client's startup settings must be its backend's own defaults.
 *
 * Startup settings are put on a backend with SET, and are set again behind a RESET (see
 * startup_resets.h). That cannot be done in the middle of a statement, and no check behind the
 * statement could see a reset that it has undone again. So whatever a statement might reset there
 * must be among the options that its backend was opened with. Clients with the same such options
 * still share backends.
 */
#pragma once

#include "session/precaution.h"

/* The mask without which that text must not run. `bind` is the statement's Bind, or NULL. */
uint64_t defaults_required(const struct tracker *tracker, const struct sql_result *scan,
                           const struct message *bind);

/*
 * Masks of what this session must find as defaults, by what is known now; and with precaution.
 * Its application_name is never more than wanted, so it can do without while logins fail.
 */
uint64_t defaults_needed(const struct session *session, const struct pool *pool);
uint64_t defaults_wanted(const struct session *session, const struct pool *pool);

/* Whether a startup setting in that mask is not a default of the session's backend. */
bool defaults_are_lacking(const struct tracker *tracker, uint64_t mask);

/* Whether a statement must be refused for that. Its application_name is too little a reason. */
bool defaults_forbid(const struct tracker *tracker, uint64_t required);

/* Goes through those settings: `rest` starts as session->startup. */
bool defaults_next_lacking(const struct tracker *tracker, uint64_t mask, struct span *rest,
                           struct pair *pair);

/* Brings session->defaults up to date, before it asks for a backend. False if memory ran out. */
bool defaults_choose(struct session *session, const struct pool *pool);

/* A statement has failed for want of those defaults: later clients that are like it get them. */
void defaults_learn(struct tracker *tracker, uint64_t mask);

/*
 * A login completes a DateStyle such as "ISO" from the server's own, and SET from that of the role
 * or the database. So where those have one, the client's must be a default. False if it is not.
 */
bool defaults_note_backend(struct session *session, const struct backend *backend);

/* For a Query that was too large to be read before it was sent. True if it must not be run. */
bool defaults_forbid_long_query(struct tracker *tracker, const struct sql_result *scan);

/* At a login, takes up what has been learned, and what the catalog says by now. */
void defaults_recall(struct session *session, struct pool *pool);

/* At the end of that login. */
void defaults_note_greeting(struct session *session, const struct pool *pool);
