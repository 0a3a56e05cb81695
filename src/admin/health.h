/*
 * health.h - whether the primary can be reached now. It is probed only when somebody asks, however
 * the health checks are set, and any number of askers share one probe.
 */
#pragma once

#include "ipc/process.h"

struct health;

/* `fault` is NULL if all is well, and otherwise says what is wrong. */
typedef void health_handler(void *context, const char *fault);

/* NULL if memory ran out. */
struct health *health_new(struct process *process, health_handler *handler, void *context);
void health_free(struct health *health); /* NULL is allowed */

/* The handler runs within two seconds, perhaps at once, and once for all who have asked by then. */
void health_ask(struct health *health);

/* After a reload: what was known may be about another server. */
void health_forget(struct health *health);
