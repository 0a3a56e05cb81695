#include "ipc/process.h"

#include "base/clock.h"
#include "io/socket_owner.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

bool process_init(struct process *process, const struct process_setup *setup, ipc_handler *handler,
                  void *context)
{
    *process = (struct process){
        .role = setup->role, .host = setup->host, .shared = setup->shared, .pid = getpid()
    };
    list_init(&process->dials);
    socket_owner_prepare();
    list_init(&process->tunnels);
    list_init(&process->lingerers);
    process_set_config(process, setup->config);
    process->index = table_claim(process->shared->processes, process->pid);
    int error = mailbox_open(&process->mailbox, setup->base, handler, context);
    if (!loop_init(&process->loop, setup->base) || process->index < 0)
        error = ENOMEM;
    if (error) {
        log_message(LEVEL_ERROR, "could not start to serve: %s", strerror(error));
        return false;
    }
    process->record = &process->shared->processes.records[process->index];
    process->record->is_child = process->role == PROCESS_CHILD;
    process->record->mailbox = process->mailbox.name;
    return true;
}

void process_destroy(struct process *process)
{
    mailbox_close(&process->mailbox);
    if (process->index >= 0)
        shared_release_process(process->shared, process->index);
    loop_destroy(&process->loop);
    config_unref(process->config);
}

void process_set_config(struct process *process, struct config *config)
{
    config_ref(config);
    config_unref(process->config);
    process->config = config;
    process->settings = config->settings;
    /* It also tells one configuration from the next. */
    process->configured_at = MAX(clock_now_us(), process->configured_at + 1);
}

struct keepalive keepalive_of_settings(const struct settings *settings)
{
    return (struct keepalive){ (int)(settings->tcp_keepalives_idle / US_PER_S),
                               (int)(settings->tcp_keepalives_interval / US_PER_S),
                               settings->tcp_keepalives_count,
                               (int)(settings->tcp_user_timeout / US_PER_MS) };
}

void process_hold(struct process *process)
{
    if (process->holds++ == 0 && process->host.busy_changed)
        process->host.busy_changed(process->host.context, true);
}

void process_release(struct process *process)
{
    assert(process->holds > 0);
    if (--process->holds == 0 && process->host.busy_changed)
        process->host.busy_changed(process->host.context, false);
}

bool process_send(const struct process *from, int32_t to, struct ipc_message message, int fd)
{
    if (to < 0 || to >= SHARED_PROCESSES)
        return false;
    const struct process_record *record = &from->shared->processes.records[to];
    pid_t pid = from->shared->processes.owners[to];
    bool is_posted = mailbox_post(&from->mailbox, record->mailbox, message, span_of(NULL, 0), fd);
    if (pid > 0 && record->is_child)
        kill(pid, PROCESS_WAKE_SIGNAL);
    return is_posted;
}

bool process_tell_monitor(const struct process *from, struct ipc_message message, struct span body)
{
    return mailbox_post(&from->mailbox, from->shared->monitor_mailbox, message, body, -1);
}

void process_wake(const struct process *from, int32_t to, struct ipc_message message)
{
    if (from->shared->processes.owners[to])
        process_send(from, to, message, -1);
}

void process_ask_all_to_review(const struct process *from)
{
    for (int32_t i = 0, used = table_used(from->shared->processes); i < used; i++)
        process_wake(from, i, (struct ipc_message){ .kind = IPC_REVIEW });
}

void process_ask_all_from_outside(struct shared *shared)
{
    struct process from = { .shared = shared,
                            .mailbox.fd =
                                socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) };
    process_ask_all_to_review(&from);
    if (from.mailbox.fd >= 0)
        close(from.mailbox.fd);
}

void process_evict_backend(const struct process *from, struct backend_record *backend, int64_t now)
{
    backend->evicted_at = now;
    process_wake(from, backend->process,
                 (struct ipc_message){ .kind = IPC_REVIEW_POOL, .index = backend->pool });
}
