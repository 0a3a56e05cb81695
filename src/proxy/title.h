/* title.h - what ps shows for a child or a worker. It is written only when it changes. */
#pragma once

#include "proxy/daemon_state.h"

/* As "child ann shop 10.0.0.7 idle in transaction", or "child waiting for a client". */
void title_show_child(const struct daemon *daemon);

/* As "worker with 120 clients". */
void title_show_worker(const struct daemon *daemon);
