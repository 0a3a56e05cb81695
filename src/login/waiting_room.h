/*
 * waiting_room.h - a client that the lobby has greeted, and that waits for a child.
 * Its socket goes to the host's queue, with a note from which the child carries on. Its record
 * stays here until it leaves that queue, so that operators see who waits.
 */
#pragma once

#include "login/login.h"

/* `input` is the startup packet, and whatever the client has sent after it. */
void waiting_room_enter(struct client *client, struct span input);

/* The host's queue has let go of the client with that note. */
void waiting_room_leave(const struct relay *relay, struct span note, bool passed_on);

/* In the child. False if there is no note. */
bool waiting_room_resume(struct client *client, struct span note);

/* Ends a client that is in the host's queue, which then sees it hang up. */
void waiting_room_dismiss(struct client *client, const char *sqlstate, const char *text);

/* Tells a client that has no engine why it is not served, and closes `fd`. */
void waiting_room_refuse(struct shared *shared, int fd, const char *sqlstate, const char *text);
