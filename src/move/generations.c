#include "move/generations.h"

#include "cluster/nodes.h"
#include "move/saved_shared.h"
#include "relay/cancel.h"

#include <errno.h>
#include <unistd.h>

/* A waiter of the new generation may wait this much longer for a slot that the old has freed. */
#define PERIOD_US (20 * US_PER_MS)
/* The other processes hear of the upgrade a moment later, and may take a client until then. */
#define FIRST_LOOK_US (200 * US_PER_MS)

static void ask_old_monitor(const struct process *monitor)
{
    struct shared *shared = monitor->shared;
    struct buffer pauses = { 0 };
    saved_pauses_write(shared, &pauses);
    struct ipc_message message = { .kind = IPC_TO_OLD_MONITOR, .subject = monitor->mailbox.name };
    if (!pauses.failed &&
        !mailbox_post(&monitor->mailbox, shared->old_monitor_mailbox, message, buffer_span(&pauses),
                      -1) &&
        errno == ECONNREFUSED) {
        shared->old_monitor_mailbox = 0;
        shared->old_backend_count = 0;
        shared->old_may_grow_until = 0;
    }
    buffer_free(&pauses);
}

/* Those on their way to another process have no record, but are counted. */
static bool is_needed(const struct shared *shared)
{
    for (int32_t i = 0, used = table_used(shared->clients); i < used; i++)
        if (shared->clients.owners[i])
            return true;
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++)
        if (shared->backends.owners[i])
            return true;
    return shared->old_monitor_mailbox || shared_count_clients(shared) > 0;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct generations *generations = context;
    struct process *monitor = generations->monitor;
    if (monitor->shared->old_monitor_mailbox)
        ask_old_monitor(monitor);
    if (generations->is_held && !is_needed(monitor->shared)) {
        generations->is_held = false;
        process_release(monitor);
    }
    if (generations->is_held || monitor->shared->old_monitor_mailbox)
        loop_set_timer(&monitor->loop, &generations->timer, PERIOD_US, on_timer, generations);
}

void generations_start(struct generations *generations, struct process *monitor)
{
    *generations = (struct generations){ .monitor = monitor };
    on_timer(-1, 0, generations);
}

void generations_stop(struct generations *generations)
{
    loop_drop_event(&generations->timer);
}

void generations_note_superseded(struct generations *generations)
{
    struct process *monitor = generations->monitor;
    if (atomic_exchange(&monitor->shared->is_superseded, true))
        return;
    process_ask_all_to_review(monitor);
    generations->is_held = true;
    process_hold(monitor);
    loop_set_timer(&monitor->loop, &generations->timer, FIRST_LOOK_US, on_timer, generations);
}

static void answer_new_monitor(const struct process *monitor, uint64_t mailbox, struct span pauses)
{
    if (monitor->shared->is_superseded && saved_pauses_restore(monitor->shared, pauses))
        nodes_announce_change(monitor);
    struct buffer backends = { 0 };
    saved_backends_write(monitor->shared, &backends);
    if (!backends.failed)
        mailbox_post(&monitor->mailbox, mailbox, (struct ipc_message){ .kind = IPC_TO_NEW_MONITOR },
                     buffer_span(&backends), -1);
    buffer_free(&backends);
}

bool generations_take_message(struct generations *generations, const struct ipc_message *message,
                              struct span body, int fd)
{
    const struct process *monitor = generations->monitor;
    if (message->kind == IPC_TO_OLD_MONITOR)
        answer_new_monitor(monitor, message->subject, body);
    else if (message->kind == IPC_TO_NEW_MONITOR && monitor->shared->old_monitor_mailbox)
        saved_backends_restore(monitor->shared, body);
    else if (message->kind == IPC_CANCEL_OLD)
        cancel_send(monitor, message->subject, fd);
    else
        return message->kind == IPC_TO_NEW_MONITOR;
    if (fd >= 0)
        close(fd);
    return true;
}
