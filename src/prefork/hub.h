/*
 * hub.h - the shared memory of one generation: its settings, its phase, its gate, and who is idle.
 * As in the scoreboard, nothing here is ever locked or left half-written by a process that dies:
 * sets are bitmaps and arrays rather than counts and lists, so the supervisor can repair them.
 */
#pragma once

#include <semaphore.h>

#include "prefork/scoreboard.h"

#define NOBODY (-1)

enum gate_kind { GATE_OFF, GATE_POSIX, GATE_SYSV, GATE_EPOLL };
enum failure_note { FAILURE_NONE, FAILURE_WRITING, FAILURE_WRITTEN };

struct hub {
    /* Odd while the supervisor writes the settings, and the payload in its file. */
    _Atomic uint64_t epoch;
    struct prefork_settings settings;
    size_t payload_size;
    int port;
    /* Each rises when a reload changes those sockets, which only a new process can have. */
    _Atomic uint64_t listeners_version, sockets_version;

    _Atomic int phase, drain_reason;
    _Atomic bool stop_is_prompt;
    _Atomic int semaphore;    /* the System V gate's id, or -1 */
    _Atomic bool can_grow;    /* the supervisor can fork more children, now or in a moment */
    _Atomic bool may_recycle; /* few enough evented children are draining */
    _Atomic int64_t accept_failure_logged_us;
    _Atomic uint64_t leak_check_epoch; /* see children.c */

    /* Each is set by the sleeper, and cleared by whoever then rings its bell. */
    _Atomic bool lobby_asleep, lobby_watching, wants_demand;
    _Atomic int64_t waiting, lobby_beat_us;

    /* Why a process could not start, for the supervisor to log once. */
    _Atomic int failure_note;
    char failure[MESSAGE_SIZE];

    alignas(64) _Atomic int holder; /* whose turn it is; see gate.c */
    _Atomic int sysv_holder;
    _Atomic bool overlooked;      /* a client may wait whose wake-up epoll has spent; see gate.c */
    _Atomic uint64_t taken;       /* clients that children took, from anywhere */
    _Atomic uint64_t last_ticket; /* the highest one given out */
    _Atomic uint64_t idle[MAX_SLOTS / 64];
    _Atomic uint64_t tickets[MAX_SLOTS];
    sem_t wake[MAX_SLOTS];
};

int drover__hub_open(drover_server *server);
void drover__hub_close(drover_server *server);

/* In the supervisor: put `config` in force. On failure the old settings stay. */
int drover__hub_publish(drover_server *server, const drover_config *config);

/* Elsewhere: reopen logs and take up new settings, where that is due, by calling those hooks. */
bool drover__hub_has_news(const drover_server *server);
void drover__hub_catch_up(drover_server *server);

/* The first half alone, in any process. Returns whether it was due. */
bool drover__hub_reopen_logs(drover_server *server);

/* Whether a reload has changed this process's sockets, so that it must make way for a new one. */
static inline bool has_outdated_sockets(const drover_server *server)
{
    if (server->role == DROVER_ROLE_HELPER)
        return server->sockets_version != server->hub->sockets_version;
    return server->listeners_version != server->hub->listeners_version;
}

/* Idle children are those that would take a client now. Clearing the last rings for the lobby. */
void drover__idle_set(drover_server *server, int slot);
void drover__idle_clear(drover_server *server, int slot);
bool drover__idle_has(const drover_server *server, int slot);
int drover__idle_count(const drover_server *server);

/* Make a process look at the hub and its slot again, wherever it waits. */
void drover__poke(const drover_server *server, int slot);

/* A bell is an eventfd. */
void drover__bell_ring(int bell);
void drover__bell_clear(int bell);
