/*
 * inspection.h - asks a server that has just accepted a login what it is. Bytes in, bytes out.
 * Each question is a Query of its own, because a role may be denied some of the functions, as on
 * Amazon Aurora: what cannot be had stays unknown, and the rest still counts.
 */
#pragma once

#include "cluster/nodes.h"

struct inspection {
    enum node_role role;
    uint32_t timeline; /* of a primary, which rises with each promotion; or 0 */
    int64_t position;  /* in the WAL: written by a primary, replayed by a standby; or -1 */
    char error[256];   /* why the role is unknown */
    unsigned answered;
};

void inspection_begin(struct inspection *inspection, struct buffer *out);

/* Takes any reply. True once the last answer is in. */
bool inspection_take_reply(struct inspection *inspection, const struct message *reply);
