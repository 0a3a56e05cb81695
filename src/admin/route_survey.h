/* route_survey.h - the part of a snapshot that says where each name leads, and how the nodes are.
 */
#pragma once

#include "admin/snapshot.h"

/* The snapshot has its settings and its pools. False if memory ran out. */
bool route_survey(struct snapshot *snapshot, const struct shared *shared);
