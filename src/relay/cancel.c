#include "relay/cancel.h"

#include "relay/cancel_key.h"
#include "relay/peer_cancel.h"

#include <fcntl.h>
#include <unistd.h>

#define FORWARD_TIMEOUT_US (10 * US_PER_S)
#define FORWARD_POLL_US (20 * US_PER_MS)

/* Each further one is for a client that has moved again before the request could reach it. */
enum { MAX_ATTEMPTS = 8 };

/* No process has an id this high, so pg_terminate_backend() of one can harm nobody. */
enum { FIRST_UNUSED_PID = 1 << 23 };

/* The kernel is asked for many at a time. A process that serves clients forks no other that does.
 */
static bool draw_key(uint64_t *key)
{
    static struct {
        size_t count;
        uint64_t keys[31];
    } stock;
    if (!stock.count && crypto_random(stock.keys, sizeof stock.keys))
        stock.count = ARRAY_LENGTH(stock.keys);
    if (!stock.count)
        return false;
    *key = stock.keys[--stock.count];
    return true;
}

uint64_t cancel_issue_key(struct client *client)
{
    uint64_t key;
    if (!draw_key(&key))
        return 0;
    /* A client that keeps its backend is told that backend's process id. */
    if (client->backend && (client->pool->settings.policy.leases_at_login || client->session.pins))
        key = (client->backend->login.cancel_key & ~(uint64_t)UINT32_MAX) | (uint32_t)key;
    else
        key = key >> 1 | (uint64_t)FIRST_UNUSED_PID << 32;
    key = cancel_key_for_owner(key, client->process->settings->peer_id);
    atomic_store(&client->process->shared->cancel_keys[client->index], key);
    return key;
}

static void close_ack(int ack)
{
    if (ack >= 0)
        close(ack);
}

/* In the process that serves the client */

/* Not an internal query that is ahead of its statement, nor another client's in its batch. What
 * a replication client runs is not followed, so it may always be hit. */
static bool would_hit_only(const struct client *client)
{
    const struct pending *pending = &client->backend->pending;
    size_t count = pending_count(pending);
    /* A prologue takes no time, and its replies come only with those of the request. */
    size_t first = count > 1 && pending_head(pending)->commands_left;
    if (!count || pending_at(pending, first)->session != &client->session)
        return client_is(client, CLIENT_STATE_REPLICATION);
    /* What runs for a member who has left may be hit. */
    while (!pending_at(pending, count - 1)->session)
        count--;
    return pending_at(pending, count - 1)->session == &client->session;
}

void cancel_if_due(struct backend *backend)
{
    const struct pending_reply *next = pending_head(&backend->pending);
    struct client *client = next ? client_of_session(next->session) : NULL;
    if (client && client->cancel_is_due && would_hit_only(client)) {
        client->cancel_is_due = false;
        backend_cancel(backend, -1);
    }
}

static void cancel_statement(struct client *client, int ack)
{
    if (client->reader && client->relay->balancer->cancel(client)) {
        close_ack(ack);
        return;
    }
    struct backend *backend = client->backend;
    if (backend && would_hit_only(client)) {
        backend_cancel(backend, ack);
        return;
    }
    if (backend && pending_has_session(&backend->pending, &client->session))
        client->cancel_is_due = true;
    else if (client->ops->cancel_unsent)
        client->ops->cancel_unsent(client);
    close_ack(ack);
}

bool cancel_receive(struct relay *relay, const struct ipc_message *message, int ack)
{
    struct shared *shared = relay->process->shared;
    struct client *client = client_find(relay, message->index);
    if (!client || shared->cancel_keys[client->index] != message->subject)
        return false;
    /* The statement may have come along in a move, or have been sent just before the cancel. */
    stream_offer_input(&client->stream);
    stream_read(&client->stream);
    if (client_is(client, CLIENT_STATE_CLOSED))
        return false;
    shared->cancels++;
    if (ack >= 0 && write(ack, "", 1) != 1)
        client_log(client, LEVEL_DEBUG, "the sender of a cancel request has not waited for it");
    cancel_statement(client, ack);
    return true;
}

/* In the process that has the request. The other closes its end of a pipe when it is done. */

struct forwarded_cancel {
    uint64_t key;
    int32_t index; /* of its client's record; -1 if that may be in an older generation */
    int attempts;
    bool has_arrived;
    struct event *wake;
    int ends[2];
};

static void on_wake(evutil_socket_t fd, short what, void *context);

static void end_attempt(struct forwarded_cancel *cancel)
{
    loop_drop_event(&cancel->wake);
    close_ack(cancel->ends[0]);
    close_ack(cancel->ends[1]);
    cancel->ends[0] = cancel->ends[1] = -1;
}

/* Some drivers hang up at once, and their request may yet have to follow its client. */
static void on_requester_ended(struct stream *stream, const char *error)
{
    (void)stream, (void)error;
}

static void on_requester_closing(struct client *requester)
{
    end_attempt(requester->context);
    free(requester->context);
}

static int32_t find_key(const struct shared *shared, uint64_t key)
{
    uint32_t handovers;
    do {
        handovers = shared->handovers;
        for (int32_t i = 0, used = table_used(shared->clients); key && i < used; i++)
            if (shared->cancel_keys[i] == key)
                return i;
    } while (handovers != shared->handovers);
    return -1;
}

/* By the mailbox, even within one process. */
static bool send_to(const struct process *from, int32_t index, uint64_t key, int ack)
{
    const struct shared *shared = from->shared;
    struct ipc_message message = { index < 0 ? IPC_CANCEL_OLD : IPC_CANCEL, index, key };
    if (index < 0)
        return mailbox_post(&from->mailbox, shared->old_monitor_mailbox, message, span_of(NULL, 0),
                            ack);
    return process_send(from, shared->clients.records[index].process, message, ack);
}

/* The mailbox may be full for a moment, so it is tried again. */
static void try_to_send(struct client *requester, struct forwarded_cancel *cancel)
{
    if (cancel->ends[1] >= 0 &&
        send_to(requester->process, cancel->index, cancel->key, cancel->ends[1])) {
        close(cancel->ends[1]);
        cancel->ends[1] = -1;
    }
}

static void begin_attempt(struct client *requester, int32_t index)
{
    struct forwarded_cancel *cancel = requester->context;
    struct timeval interval = timeval_from_us(FORWARD_POLL_US);
    end_attempt(cancel);
    cancel->index = index;
    cancel->attempts++;
    if (pipe2(cancel->ends, O_CLOEXEC | O_NONBLOCK) == 0)
        cancel->wake = event_new(requester->process->loop.base, cancel->ends[0],
                                 EV_READ | EV_PERSIST, on_wake, requester);
    if (cancel->wake && event_add(cancel->wake, &interval) == 0)
        try_to_send(requester, cancel);
    else
        client_close(requester, "out of memory or file descriptors");
}

/* It polls too, since a child whose client has just left reads no messages. */
static void on_wake(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct client *requester = context;
    struct forwarded_cancel *cancel = requester->context;
    const struct shared *shared = requester->process->shared;
    bool is_gone = cancel->index < 0 ? !shared->old_monitor_mailbox
                                     : shared->cancel_keys[cancel->index] != cancel->key;
    char byte;
    ssize_t size = read(fd, &byte, 1);
    cancel->has_arrived |= size > 0;
    bool is_late = clock_now_us() - requester->record->connected_at > FORWARD_TIMEOUT_US;
    if (size != 0 && !is_gone && !is_late) {
        try_to_send(requester, cancel);
        return;
    }
    /* The client may have moved here, or have been taken back by an older generation. */
    bool is_over = cancel->has_arrived || is_late || cancel->attempts == MAX_ATTEMPTS;
    int32_t index = is_over ? -1 : find_key(shared, cancel->key);
    if (index >= 0 || (!is_over && cancel->index < 0 && cancel->attempts == 1 && !is_gone))
        begin_attempt(requester, index);
    else
        client_close(requester, "a cancel request");
}

bool cancel_send(const struct process *from, uint64_t key, int ack)
{
    return send_to(from, find_key(from->shared, key), key, ack);
}

void cancel_forward(struct client *requester, uint64_t key)
{
    static const struct client_ops ops = { .state = CLIENT_STATE_CANCEL,
                                           .stream = { .input = stream_discard,
                                                       .ended = on_requester_ended },
                                           .closing = on_requester_closing };
    bool is_from_peer = key & CANCEL_KEY_FROM_PEER;
    key &= ~CANCEL_KEY_FROM_PEER;
    const struct process *process = requester->process;
    int32_t index = find_key(process->shared, key);
    if (index < 0 && key && !is_from_peer && peer_cancel_start(requester, key)) {
        send_to(process, index, key, -1);
        return;
    }
    bool may_be_known = index >= 0 || (key && process->shared->old_monitor_mailbox);
    struct forwarded_cancel *cancel = may_be_known ? calloc(1, sizeof *cancel) : NULL;
    if (!cancel) {
        client_close(requester, "a cancel request");
        return;
    }
    *cancel = (struct forwarded_cancel){ .key = key, .ends = { -1, -1 } };
    client_set_state(requester, &ops, cancel);
    begin_attempt(requester, index);
}
