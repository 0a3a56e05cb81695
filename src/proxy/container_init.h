/*
 * container_init.h - what droverd does as process 1. When that process ends, the kernel kills all
 * others, so it cannot be a supervisor, which ends after an upgrade. It only passes signals to the
 * supervisor that is in charge, and reaps orphans.
 */
#pragma once

#include <stdbool.h>

/*
 * Forks, and returns true in the new process. Process 1 exits with the status of the last
 * supervisor, whom it finds by `pid_file`. False, with errno set, if it cannot fork.
 */
bool container_init_fork(const char *pid_file);
