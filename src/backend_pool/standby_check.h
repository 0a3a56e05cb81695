/*
 * standby_check.h - finds out when an address that led to a standby leads to the primary again.
 *
 * A name or a virtual address may point to the demoted node for a moment, and backends that were
 * opened then stay there. Logins would notice, but long-lived clients make none. So a pool with
 * such backends logs in once a second, with its own credentials, if there is a sign that a standby
 * is not what was meant: the address has led to a primary before, or a client has just tried to
 * write.
 */
#pragma once

#include "backend/backend.h"

/* All zero is none under way. */
struct standby_check {
    int64_t write_refused_at;
    struct standby_dial *dial;
};

/* Starts a check if one is due. Returns when to call again, or 0 if there is no need. */
int64_t standby_check_run(struct standby_check *check, struct backend_owner *owner,
                          const struct dial_request *request, int64_t now);

void standby_check_stop(struct standby_check *check);
