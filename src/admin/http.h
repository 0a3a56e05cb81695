/* http.h - the HTTP server: the live page, /status, /metrics and /health. It runs in a helper. */
#pragma once

#include "admin/admin.h"

/* The name under which the helper finds the sockets of http_port. */
#define HTTP_SOCKETS "http"

struct http;

/* NULL on failure. */
struct http *http_new(const struct admin *admin);
void http_free(struct http *http); /* NULL is allowed */

void http_follow_phase(struct http *http);
