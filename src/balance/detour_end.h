/* detour_end.h - the ways in which a detour ends: with an answer, an error, or on the primary. */
#pragma once

#include "balance/detour.h"

/* Parts it from its backend on the standby, which the caller must now release or close. */
struct backend *detour_leave_standby(struct detour *detour);

/* For the next four it has left the standby. Its memory lasts until the end of the turn. */

/* The client has had the whole answer but for its ReadyForQuery. */
void detour_conclude(struct detour *detour);

/*
 * The same if the request has begun a transaction, which has failed. The client must find that on
 * the primary, so a Query of ours fails one there, and gives the ReadyForQuery.
 */
void detour_conclude_by_stand_in(struct detour *detour);

/* Nothing of an answer has been passed on, and this error is all that there will be. */
void detour_fail(struct detour *detour, struct span error);

/* The request goes back into the client's input. A reason of FALLBACKS is not counted. */
void detour_fall_back(struct detour *detour, enum fallback reason);

/* A message has been sent while a stand-in was due. */
void detour_hide_stand_in(struct read_client *reader, const struct message *sent);

/* True if that is all there is to do; otherwise the request runs, and is cancelled as usual. */
bool detour_cancel(struct detour *detour);

/* The standby would not take the client's settings. */
void detour_refuse_settings(struct detour *detour);

/* The client is leaving. It has its home again, if it has one. */
void detour_abandon(struct detour *detour);

/* Counts a read that goes to the primary after all. */
void detour_count_fallback(struct pool *home, enum fallback reason);
