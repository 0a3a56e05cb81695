/*
 * inspection.h - asks a server that has just accepted a login what it is, and what that login has
 * come to. Bytes in, bytes out. A role may be denied some of the functions, as on Amazon Aurora:
 * what cannot be had stays unknown, and the rest still counts.
 */
#pragma once

#include "cluster/fence.h"
#include "wire/message.h"

struct inspection {
    struct server_facts server;
    int64_t position; /* in the WAL: written by a primary, replayed by a standby; or -1 */
    /* Of the role's and the database's identity and default settings; or 0. */
    uint64_t login_hash;
    uint64_t role_hash; /* of the part of that which startup options do not change */
    /* Of just those that shape results, if they were asked for and a standby can serve them; or 0.
     */
    uint64_t defaults_hash;
    bool has_login_trigger;
    bool is_deferrable;           /* a transaction, by default */
    bool has_strict_isolation;    /* likewise: REPEATABLE READ or SERIALIZABLE */
    bool overrides_date_style;    /* the role or the database has one of its own */
    bool has_role;                /* another than the login user is in force by default */
    int64_t idle_session_timeout; /* as the session began with it; or 0 */
    char error[256];              /* why the role is unknown */
    unsigned queries_left;
};

void inspection_begin(struct inspection *inspection, struct buffer *out);

/* Right after that, where a standby's backends are compared with the primary's. */
void inspection_add_defaults(struct inspection *inspection, struct buffer *out);

/* Once all answers are in: undoes what a login trigger has set up. A failure is put in `error`. */
void inspection_discard_state(struct inspection *inspection, struct buffer *out);

/* Takes any reply. True once the last answer is in. */
bool inspection_take_reply(struct inspection *inspection, const struct message *reply);
