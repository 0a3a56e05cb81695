/* session.h - begins and ends a client's session with the hooks. */
#pragma once

#include "hooks/hooks.h"

/*
 * The client has said who it is: asks the login hook. False if the client has been refused.
 * `certificate_name` may be NULL. `route` is left as it is, unless the hook chooses one.
 */
bool hooks_begin_session(struct client *client, const char *certificate_name,
                         char route[NAME_SIZE]);

/* For a move to another process. `saved` holds fields: see wire/fields.h. */
bool hooks_let_move(const struct client *client);
bool hooks_see_out(struct client *client); /* with input that the relay has not got; true if gone */
void hooks_save_session(const struct client *client, struct buffer *saved);

/* The client has been restored, and none of its input has been taken yet. This may close it. */
void hooks_resume_session(struct client *client, struct span saved);
