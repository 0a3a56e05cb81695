/*
 * tunnel.h - lets a TLS connection be used by another process. Its state cannot move, so it stays
 * here, and its plain text is relayed over a socket pair whose other end can go anywhere.
 */
#pragma once

#include "backend/backend.h"

/*
 * Takes over the connection of `secure`. Returns the far end, which is the caller's, or -1; then
 * the connection may be closed.
 */
int tunnel_open(struct process *process, struct stream *secure);

/*
 * Puts a tunnel between a TLS stream and its connection, for good: the stream is then plain.
 * `unread` is input that its handler is being offered. On failure the stream may be closed.
 */
bool tunnel_insert(struct process *process, struct stream *stream, bool to_server,
                   struct span unread);

/* Turns a TLS backend into a plain one, that can travel. On failure its stream may be closed. */
bool tunnel_wrap_backend(struct backend *backend);

/* If the backend has come back to where its TLS state is, it is joined to it again. */
bool tunnel_unwrap_backend(struct backend *backend);

/* This process wants to end: has the backends that depend on it closed once they are free. */
void tunnel_recall_all(struct process *process);

/* See stream_check_peer(). */
void tunnel_check_peers(struct process *process);
void tunnel_close_all(struct process *process);
