/* process.h - what every process of a server has in common. */
#pragma once

#include <signal.h>

#include "prefork/hub.h"

/* In the supervisor. Returns a descriptor to read signals from, or an error. */
int drover__process_take_signals(drover_server *server);

/* Both leave the signals as the application had them. The first also closes that descriptor. */
void drover__process_return_signals(int signal_fd);
void drover__process_restore_signals(void);

/* Become the process of a slot, just after fork(). */
void drover__process_init(drover_server *server, int slot);

/* These call the start hook, returning 0 or why it failed; and after a good start the exit hook. */
int drover__process_start(drover_server *server);
void drover__process_exit(drover_server *server);

/* As drover_server_phase(), without a system call. */
enum drover_phase drover__process_phase(const drover_server *server);

/* Opens server->phase_fd if need be, and returns it or an error; and empties it. */
int drover__process_open_pokes(drover_server *server);
void drover__process_clear_pokes(const drover_server *server);

/* The signal mask for waits: as it was when noted, but letting a poke in. */
void drover__process_note_mask(void);
const sigset_t *drover__process_wait_mask(void);

/* For a wait that takes no mask. Returns a timeout, which a poke sets to zero; blocking them again
 * tells whether one came. */
const struct timespec *drover__process_admit_pokes(int64_t timeout_us);
bool drover__process_block_pokes(void);

/* Safe in a signal handler. */
void drover__process_poke_self(const drover_server *server);

/* Says since when this process has been in the application's hooks; 0 when it is back. */
void drover__process_beat(const drover_server *server, int64_t since_us);

/* In a child that has served: retires it if it is over DROVER_CHILD_MAX_MEMORY. */
void drover__process_check_memory(drover_server *server);

/* A limit for recycling, with this child's jitter. */
int64_t drover__process_limit(const drover_server *server, enum drover_setting which);

/* False for a zombie as well. */
bool drover__process_exists(pid_t pid);

/* "exited with status 1", or the like, in `text` of STATUS_TEXT_SIZE bytes. */
#define STATUS_TEXT_SIZE 96
void drover__describe_status(int status, char *text);
