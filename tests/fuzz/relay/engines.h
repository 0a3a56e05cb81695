/*
 * engines.h - the engines of one daemon, all in this process and on one loop, under a clock that
 * moves only when it is told to.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Loads the settings, at the first call. */
void engines_prepare(void);

/* `setup` is a letter from the table in engines.c. Any other means the first. */
void engines_start(uint8_t setup);

/* Takes up the settings of another setup. The engines stay of their kind. */
void engines_reload(uint8_t setup);

/* Gives a connection to an engine: that one if it can take it. It is closed if none can. */
void engines_serve(int fd, unsigned preferred);

/* Does all that is due. */
void engines_turn(void);

void engines_pass_time(int64_t us);

/* As in a smart stop whose time is up. */
void engines_expire(void);

/* Whether no engine has a client, or anything that only a client needs. */
bool engines_is_at_rest(void);

/* Engines that were at rest must leave nothing in shared memory. */
void engines_stop(void);
