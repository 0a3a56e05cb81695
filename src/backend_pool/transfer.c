#include "backend_pool/transfer.h"

#include "backend/encoding.h"
#include "backend/tunnel.h"

#include <sys/param.h>
#include <unistd.h>

/* Another's waiter is clearly older by this much, plus an eighth of the wait here, up to a limit.
 */
#define MIN_LEAD_US US_PER_MS
#define MAX_LEAD_US (5 * US_PER_MS)
/* Workers come and go, so channels to them are not kept for long. */
#define CHANNEL_LIFE_US US_PER_S
/* A backend that has been announced for this long is not coming. */
#define ARRIVAL_TIMEOUT_US (100 * US_PER_MS)

struct channel {
    UT_hash_handle hh;
    uint64_t mailbox;
    int fd;
};

void transfer_close_channels(struct pools *pools)
{
    struct channel *channel = pools->channels, *next;
    HASH_CLEAR(hh, pools->channels);
    loop_drop_event(&pools->channels_timer);
    for (; channel; channel = next) {
        next = channel->hh.next;
        close(channel->fd);
        free(channel);
    }
}

static void on_channels_expired(evutil_socket_t fd, short what, void *pools)
{
    (void)fd, (void)what;
    transfer_close_channels(pools);
}

/* A descriptor for messages to the worker that has `peer`, or -1. */
static int channel_to(struct pools *pools, const struct pool_record *peer)
{
    uint64_t mailbox = pools->process->shared->processes.records[peer->process].mailbox;
    struct channel *channel;
    HASH_FIND(hh, pools->channels, &mailbox, sizeof mailbox, channel);
    if (channel)
        return channel->fd;
    if (!pools->channels_timer)
        loop_set_timer(&pools->process->loop, &pools->channels_timer, CHANNEL_LIFE_US,
                       on_channels_expired, pools);
    int fd = mailbox_open_channel(mailbox);
    channel = fd >= 0 ? calloc(1, sizeof *channel) : NULL;
    if (channel) {
        channel->mailbox = mailbox;
        channel->fd = fd;
        HASH_ADD(hh, pools->channels, mailbox, sizeof mailbox, channel);
    }
    if (channel && channel->hh.tbl)
        return fd;
    free(channel);
    if (fd >= 0)
        close(fd);
    return -1;
}

static int32_t index_of(const struct pool *pool, const struct pool_record *peer)
{
    return (int32_t)(peer - pool->owner.process->shared->pools.records);
}

/* The slot changes hands first: were the receiver to die, the supervisor must find it. */
static bool send_to(struct backend *backend, struct pool_record *peer, struct span encoded)
{
    const struct process *process = backend->process;
    int32_t peer_index = index_of(pool_of(backend), peer);
    _Atomic pid_t *slot_owner = &process->shared->backends.owners[backend->slot];
    pid_t receiver = process->shared->pools.owners[peer_index];
    int channel = channel_to(pool_of(backend)->pools, peer);
    if (channel < 0 || !receiver)
        return false;

    struct ipc_message message = { IPC_BACKEND, backend->slot, (uint64_t)peer_index };
    peer->incoming++;
    backend->record->sender = process->pid;
    backend_set_activity(backend, BACKEND_MOVING, clock_now_us());
    atomic_store(slot_owner, receiver);
    bool sent = mailbox_send(channel, message, encoded, backend->stream.fd);
    if (!sent)
        peer->incoming--;
    /* If the slot cannot be taken back, the receiver has died and the slot has gone with it. */
    if (!sent && atomic_compare_exchange_strong(slot_owner, &receiver, process->pid)) {
        backend_set_activity(backend, BACKEND_CLEANING, clock_now_us());
        return false;
    }
    shared_add(backend->owner->record->backends_moved, 1);
    backend_hand_over(backend);
    return true;
}

/* Returns whether the backend is gone, sent or closed. */
static bool give(struct backend *backend, struct pool_record *peer)
{
    if (buffer_size(&backend->stream.out) || buffer_size(&backend->stream.in))
        return false;
    struct buffer encoded = { 0 };
    bool can_travel = shared_get(peer->target) == backend->login.target &&
                      (!backend->stream.tls || tunnel_wrap_backend(backend));
    backend_encode(backend, &encoded);
    can_travel &= !encoded.failed && buffer_size(&encoded) <= IPC_MAX_BODY_SIZE;
    bool gone = can_travel && send_to(backend, peer, buffer_span(&encoded));
    buffer_free(&encoded);

    /* One that was opened for a waiter here serves it first, or each login would lead to the next.
     */
    bool is_awaited = !shared_get(backend->record->uses) && pool_of(backend)->queue.waiter_count &&
                      stream_is_open(&backend->stream);
    if (can_travel || is_awaited)
        return gone;
    backend_close(backend, "another worker needs its slot, and it cannot be transferred");
    return true;
}

/* Where waiters need different defaults, the other worker may well have to replace the backend. */
static int64_t lead_needed(const struct pool *pool, int64_t wait)
{
    return pool_count_conflicts(pool) ? PASSING_OVER_US : MIN(MIN_LEAD_US + wait / 8, MAX_LEAD_US);
}

bool transfer_if_needed_elsewhere(struct backend *backend, int64_t now)
{
    struct pool *pool = pool_of(backend);
    if (!peers_exist(&pool->peers))
        return false;
    const struct fair_waiter *oldest = drover__fair_oldest(&pool->queue);
    int64_t before = oldest ? oldest->since - lead_needed(pool, now - oldest->since) : INT64_MAX;
    struct pool_record *peer = peers_find_neediest(&pool->peers, before);
    return peer && give(backend, peer);
}

void transfer_offer_idle(struct pool *pool)
{
    if (!peers_exist(&pool->peers))
        return;
    atomic_thread_fence(memory_order_seq_cst);
    for (struct pool_record *peer;
         pool->queue.idle_count && (peer = peers_find_neediest(&pool->peers, INT64_MAX));) {
        struct backend *backend = pool_newest_idle(pool);
        const char *reason = pool_reason_to_close(backend);
        if (reason) {
            backend_close(backend, reason);
        } else if (!give(backend, peer)) {
            backend_set_activity(backend, BACKEND_IDLE, backend->free_since);
            return;
        }
    }
}

void transfer_ask_for_idle(struct pool *pool)
{
    if (!peers_exist(&pool->peers))
        return;
    atomic_thread_fence(memory_order_seq_cst);
    int64_t needed = (int64_t)pool->queue.waiter_count - pool->owner.record->incoming;
    for (size_t i = 0; i < pool->peers.count && needed > 0; i++) {
        const struct pool_record *peer = pool->peers.records[i];
        uint32_t idle = peer->idle;
        struct ipc_message message = { .kind = IPC_OFFER, .index = index_of(pool, peer) };
        if (idle && mailbox_send(channel_to(pool->pools, peer), message, span_of(NULL, 0), -1))
            needed -= idle;
    }
}

/* Slots that were made over to this worker by one that died before it could say so. */
static void free_stray_slots(const struct process *process)
{
    struct shared *shared = process->shared;
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        const struct backend_record *record = &shared->backends.records[i];
        if (shared->backends.owners[i] == process->pid && record->activity == BACKEND_MOVING &&
            kill(record->sender, 0) != 0 && mailbox_is_empty(&process->mailbox))
            shared_release_backend(shared, i);
    }
}

void transfer_catch_up(struct pool *pool)
{
    /* A sender that died half way has left `incoming` raised for good. */
    int64_t now = clock_now_us();
    if (pool->owner.record->incoming == 0) {
        pool->expecting_since = 0;
    } else if (!pool->expecting_since) {
        pool->expecting_since = now;
    } else if (now - pool->expecting_since > ARRIVAL_TIMEOUT_US) {
        free_stray_slots(pool->owner.process);
        pool->owner.record->incoming = 0;
        pool->expecting_since = 0;
    }
    transfer_offer_idle(pool);
    if (pool->queue.waiter_count)
        transfer_ask_for_idle(pool);
}

void transfer_receive(struct pools *pools, const struct ipc_message *message, struct span body,
                      int fd)
{
    struct pool *pool = pool_at(pools, (int64_t)message->subject);
    if (pool && pool->owner.record->incoming > 0)
        pool->owner.record->incoming--;
    struct backend *backend = pool && fd >= 0 ? backend_new(&pool->owner, message->index) : NULL;
    if (!backend) {
        if (!pool || fd < 0)
            shared_release_backend(pools->process->shared, message->index);
        if (fd >= 0)
            close(fd);
        return;
    }
    pool->expecting_since = 0;
    if (!stream_open(&backend->stream, fd) || !backend_decode(backend, body) ||
        !tunnel_unwrap_backend(backend)) {
        backend_free(backend);
        return;
    }
    backend_start(backend);
    const char *reason = pool_reason_to_close(backend);
    if (reason)
        backend_close(backend, reason);
    else
        pool_grant_or_idle(backend, clock_now_us());
}
