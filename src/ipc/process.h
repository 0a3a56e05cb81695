/*
 * process.h - one of the daemon's processes, as every layer needs it: its event loop, the settings
 * that it runs on, its place in shared memory and its mailbox. Whoever runs it is its host.
 */
#pragma once

#include "config/config.h"
#include "io/keepalive.h"
#include "ipc/mailbox.h"
#include "ipc/shared.h"

#include <assert.h>
#include <signal.h>

/* Tells a child that sleeps between clients to read its mailbox. Others ignore it, by default. */
#define PROCESS_WAKE_SIGNAL SIGURG

/* The process model. When a backend changes clients is another matter: see struct pool_policy. */
enum process_role {
    /* Serves one client at a time from backends of its own, and runs no loop between clients. */
    PROCESS_CHILD,
    /* Serves many clients, and shares its pools' backends and limits with the other workers. */
    PROCESS_WORKER,
    PROCESS_LOBBY,  /* reads the startup packets of those who wait for a child */
    PROCESS_HELPER, /* has no clients */
};

/* Any of the hooks may be NULL. */
struct process_host {
    void *context;
    /* There is work that must not be cut off, or there is none any more. */
    void (*busy_changed)(void *context, bool busy);
    /* A connection that the host accepted has ended. A cancel request was not a client. */
    void (*connection_ended)(void *context, bool was_client);
    /* Whether others wait for this process. */
    bool (*is_crowded)(void *context);
    /* Has a copy of `fd` brought to a running process as a connection. False if not now. */
    bool (*pass_on)(void *context, int fd, struct span note);
};

struct process {
    struct loop loop;
    enum process_role role;
    struct process_host host;
    struct config *config;
    const struct settings *settings;
    struct shared *shared;
    pid_t pid;
    int32_t index;
    struct process_record *record;
    struct mailbox mailbox;
    int64_t configured_at;
    struct list dials;
    struct list tunnels, lingerers; /* sockets that belong to no client or backend of ours */
    size_t tunnel_count;
    size_t holds;
    bool draining;        /* no more clients will come */
    bool expiring;        /* and shutdown_timeout has passed */
    bool moves_clients;   /* it drains into processes that are running: see move/departure.h */
    int64_t moving_until; /* before that, clients may still be waiting for their turn to move */
};

struct process_setup {
    struct event_base *base;
    enum process_role role;
    struct config *config; /* the process takes a reference */
    struct shared *shared;
    struct process_host host;
};

/* False, with the reason in the log, on failure. Destroy it in either case. */
bool process_init(struct process *process, const struct process_setup *setup, ipc_handler *handler,
                  void *context);
void process_destroy(struct process *process);
void process_set_config(struct process *process, struct config *config);

/* What the settings ask for every TCP connection, with clients and with servers. */
struct keepalive keepalive_of_settings(const struct settings *settings);

static inline struct keepalive process_keepalive(const struct process *process)
{
    return keepalive_of_settings(process->settings);
}

/* While it is held, a draining process does not end and a child takes no other client. */
void process_hold(struct process *process);
void process_release(struct process *process);

static inline void process_report_end(const struct process *process, bool was_client)
{
    if (process->host.connection_ended)
        process->host.connection_ended(process->host.context, was_client);
}

static inline bool process_is_crowded(const struct process *process)
{
    return process->host.is_crowded && process->host.is_crowded(process->host.context);
}

/* To the process with the record `to`. False if it is gone, or its mailbox is full. */
bool process_send(const struct process *from, int32_t to, struct ipc_message message, int fd);

/* The same without a descriptor, for a message that may be lost. */
void process_wake(const struct process *from, int32_t to, struct ipc_message message);

/* False if there is no monitor at the moment, or its mailbox is full. */
bool process_tell_monitor(const struct process *from, struct ipc_message message, struct span body);

/* Wakes every process with IPC_REVIEW. */
void process_ask_all_to_review(const struct process *from);

/* The same from the supervisor, which has no mailbox. */
void process_ask_all_from_outside(struct shared *shared);

/* Has a backend of any process closed as soon as it is free. */
void process_evict_backend(const struct process *from, struct backend_record *backend, int64_t now);
