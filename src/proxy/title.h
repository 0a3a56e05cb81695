/* title.h - what ps shows for a child or a worker. It follows a moment behind, so that a short
 * connection or transaction does not pay for it. */
#pragma once

#include "proxy/daemon_state.h"

/* As "child ann shop 10.0.0.7 idle in transaction", or "child waiting for a client". */
void title_show_child(struct daemon *daemon);

/* As "worker with 120 clients". */
void title_show_worker(struct daemon *daemon);
