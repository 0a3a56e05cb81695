/*
 * read_request.h - whether the request at the head of a client's input only reads. A request is one
 * Query, or a group up to its Sync. It must be there whole, and must leave nothing behind but the
 * unnamed statement, so that it can run on any node, and can run again.
 */
#pragma once

#include "relay/client.h"
#include "sql/sql_access.h"

struct read_request {
    size_t size;
    uint32_t access; /* of all its statements */
    struct name_set names;
    bool leaves_portal; /* which would outlast it within a transaction block */
};

/* False if it is no read, by its own text. Clear `request->names` in either case. */
bool read_request_examine(const struct client *client, struct span unread,
                          struct read_request *request);

/*
 * The same of one Query or Bind that has been sent to the client's backend. Returns its access.
 * Unless that needs the primary, its names are added to `names`, which may be NULL.
 */
uint32_t read_request_examine_sent(const struct client *client, const struct message *message,
                                   const struct sql_access_listener *listener,
                                   struct name_set *names);

/* Whether the catalog, as far as it is known, keeps those names on the primary. */
bool read_names_need_primary(const struct catalog *catalog, const struct name_set *names,
                             bool in_block);
