/*
 * http_limits.h - limits the number and the lifetime of HTTP connections, which evhttp cannot.
 * It does not say when it closes one either, so each is known by its descriptor and inode, and
 * ended with shutdown(), which evhttp takes for a hang-up. While any is open, the process is held.
 */
#pragma once

#include <drover/server.h>

struct http_limits;

/* NULL if memory ran out. */
struct http_limits *http_limits_new(drover_server *server);
void http_limits_free(struct http_limits *limits); /* NULL is allowed */

/* For evhttp_set_bevcb(), with the limits. With no room left, the oldest connection makes way. */
struct bufferevent *http_limits_admit(struct event_base *base, void *context);

/* The process is to end: those that are here get only a moment more. */
void http_limits_hurry(struct http_limits *limits);
