/* upgrade.h - handing the server over to a new binary. */
#pragma once

#include "prefork/command_line.h"
#include "prefork/server.h"

struct upgrade {
    /* The owner sets these. `text` is for the operator. Without an error, it must then drain. */
    drover_server *server;
    void (*ended)(struct upgrade *upgrade, int error, const char *text);
    struct command_line command_line;

    pid_t new_pid; /* 0 unless an upgrade is under way */
    int fd;        /* over which the new binary reports; else -1 */
    int64_t deadline_us;
    char *made_files; /* by the new binary; an argz vector */
    size_t made_files_size;
    bool done; /* a new supervisor has taken over */
};

/* In the new binary. The generation is 1 if no upgrade started this process. */
uint32_t drover__upgrade_generation(void);
void drover__upgrade_inherit(drover_server *server);

/* In the old one. Returns 0, and ended() follows; or an error with its text in server->error. */
int drover__upgrade_begin(struct upgrade *upgrade);
void drover__upgrade_read_report(struct upgrade *upgrade);
void drover__upgrade_process_ended(struct upgrade *upgrade, int status);
void drover__upgrade_tick(struct upgrade *upgrade);

/* Ends the upgrade under way, if there is one. */
void drover__upgrade_abandon(struct upgrade *upgrade, const char *reason);
