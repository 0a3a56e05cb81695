/* gate.h - which child may accept, and how a blocking one waits for that. */
#pragma once

#include "prefork/hub.h"

/* What a wait can find: a listener's index, or one of these. Errors are negative errno values. */
enum { FOUND_HANDOFF = DROVER_MAX_LISTENERS, FOUND_NOTHING };

struct gate {
    drover_server *server;
    enum gate_kind kind; /* of the latest drover__gate_enter() */
    uint64_t ticket;     /* from 1 */
    int epoll_fd;        /* -1 until it is needed */
    size_t rotation;     /* where the search for a ready listener begins */
};

enum gate_kind drover__gate_kind(const struct prefork_settings *settings);
void drover__gate_log_choice(drover_server *server);

/* Wait for the right to wait for a client. False after a poke or at the deadline; if true, call
 * drover__gate_leave() after accepting. A reload may change the kind between one visit and the
 * next. */
bool drover__gate_enter(struct gate *gate, int64_t deadline_us);
int drover__gate_wait(struct gate *gate, int64_t deadline_us);
void drover__gate_leave(struct gate *gate);

/* Wait for a hand-off alone, or for nothing at all. A poke ends either. */
int drover__gate_wait_for_handoff(struct gate *gate, int64_t deadline_us);
void drover__gate_sleep(int64_t deadline_us);

/* In the supervisor: take the gate from a child that is dead, stopped or stuck. */
void drover__gate_evict(drover_server *server, int slot);

/* Ask for the turn to accept, with a ticket above 0. Returns whether this process has it now. */
bool drover__turn_enlist(drover_server *server, uint64_t ticket);

/* Withdraw a slot's ticket, and pass the turn on if it has it. For any process to call. */
void drover__turn_withdraw(drover_server *server, int slot);

/* If `from` (which may be NOBODY) has the turn, give it to the one who should have it next. */
void drover__turn_pass(drover_server *server, int from);

/* Who that would be, or NOBODY. */
int drover__turn_next(const drover_server *server);

/* Wake the holder again, in case the process that chose it died before it could. */
void drover__turn_repair(drover_server *server);

/* The System V semaphore, in the supervisor. Creating it is harmless if it exists. */
int drover__sysv_create(drover_server *server);
void drover__sysv_remove_stale(const drover_server *server);
void drover__sysv_remove_next(const drover_server *server); /* after a failed upgrade */
void drover__sysv_force_open(drover_server *server);

/* In the supervisor, or in an orphan. */
void drover__sysv_remove(drover_server *server);
