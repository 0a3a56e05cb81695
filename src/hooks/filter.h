/*
 * filter.h - stands between a client's socket and the relay. It holds back each Query and Parse
 * until the statement hook has seen it, turns the server's error for a refusal into the hook's, and
 * shows progress.h what goes each way.
 */
#pragma once

#include "hooks/hooks.h"
#include "hooks/texts.h"

/* NULL if memory ran out. */
struct filter *filter_new(drover_session *session);

/* The client has been let in, and is between messages each way. */
void filter_start(struct filter *filter);

/* Whether the hooks have heard all that there is to hear, so that the client may move. */
bool filter_is_at_rest(struct filter *filter);

/* Offers the client to its relay's usher, with the input that is held. True if it has gone. */
bool filter_see_out(struct filter *filter);

struct texts *filter_texts(struct filter *filter);

/* The client is closing: reports the end of whatever was under way, unless it has moved. */
void filter_free(struct filter *filter);
