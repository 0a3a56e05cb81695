/*
 * hub.c - what the processes of one generation tell each other: new settings, and who is idle.
 * Settings go out under a sequence number. Readers copy them and check the number afterwards, so a
 * reader that is slow, stopped or dead never holds up a reload.
 */
#include "prefork/hub.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

int drover__hub_open(drover_server *server)
{
    struct hub *hub =
        mmap(NULL, sizeof *hub, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (hub == MAP_FAILED)
        return drover__fail_errno(server, "could not map shared memory");
    server->hub = hub;
    hub->holder = hub->sysv_holder = NOBODY;
    hub->semaphore = -1;
    hub->last_ticket = 1; /* which is for children that never served */
    hub->may_recycle = true;

    server->payload_fd = memfd_create("drover-payload", MFD_CLOEXEC);
    server->lobby_bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    server->supervisor_bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (server->payload_fd < 0 || server->lobby_bell < 0 || server->supervisor_bell < 0)
        return drover__fail_errno(server, "could not open the server's descriptors");
    if (server->handoff[HANDOFF_LOBBY] < 0 &&
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, server->handoff) < 0)
        return drover__fail_errno(server, "could not open the lobby's socket pair");
    return 0;
}

void drover__hub_close(drover_server *server)
{
    if (server->hub)
        munmap(server->hub, sizeof *server->hub);
    server->hub = NULL;
    close_fd(&server->payload_fd);
    close_fd(&server->lobby_bell);
    close_fd(&server->supervisor_bell);
    close_fd(&server->handoff[HANDOFF_LOBBY]);
    close_fd(&server->handoff[HANDOFF_CHILDREN]);
}

/* Payloads alternate between two places, so a write that fails spoils nothing. */
static off_t payload_offset(uint64_t epoch)
{
    return (off_t)(epoch / 2 % 2 * MAX_PAYLOAD);
}

int drover__hub_publish(drover_server *server, const drover_config *config)
{
    struct hub *hub = server->hub;
    size_t size = config->payload_size;
    assert(server->role == DROVER_ROLE_SUPERVISOR && hub->epoch == server->epoch);
    errno = ENOSPC; /* what a short write means */
    if (size && pwrite(server->payload_fd, config->payload, size,
                       payload_offset(server->epoch + 2)) != (ssize_t)size)
        return drover__fail_errno(server, "could not share the new settings");
    hub->epoch++;
    hub->settings = server->settings = config->settings;
    hub->payload_size = size;
    hub->port = server->port;
    server->epoch = ++hub->epoch;
    return 0;
}

bool drover__hub_reopen_logs(drover_server *server)
{
    uint64_t epoch = server->scoreboard->log_epoch;
    if (epoch == server->log_epoch)
        return false;
    server->log_epoch = epoch;
    if (server->hooks.reopen_logs)
        server->hooks.reopen_logs(server);
    return true;
}

bool drover__hub_has_news(const drover_server *server)
{
    uint64_t epoch = server->hub->epoch;
    return (epoch != server->epoch && epoch % 2 == 0) ||
           server->scoreboard->log_epoch != server->log_epoch;
}

void drover__hub_catch_up(drover_server *server)
{
    drover__hub_reopen_logs(server);
    const struct hub *hub = server->hub;
    uint64_t epoch = hub->epoch;
    /* A poke follows every write, so a read that met one need not be tried again here. */
    if (epoch == server->epoch || epoch % 2)
        return;
    drover_reload_hook *hook = server->hooks.reload[server->role];
    struct prefork_settings settings = hub->settings;
    int port = hub->port;
    size_t size = hook ? hub->payload_size : 0;
    void *payload = size ? malloc(size) : NULL;
    bool whole = !size || (payload && pread(server->payload_fd, payload, size,
                                            payload_offset(epoch)) == (ssize_t)size);
    atomic_thread_fence(memory_order_acquire);
    if (hub->epoch == epoch) {
        server->epoch = epoch;
        server->settings = settings;
        server->port = port;
        if (!whole) {
            drover__log(server, DROVER_LOG_WARNING,
                        "no memory for the new settings; a new process takes over");
            server->recycling = true;
        } else if (hook) {
            hook(server, payload, size);
        }
    }
    free(payload);
}

static uint64_t bit_of(int slot)
{
    return UINT64_C(1) << slot % 64;
}

void drover__idle_set(drover_server *server, int slot)
{
    server->hub->idle[slot / 64] |= bit_of(slot);
}

void drover__idle_clear(drover_server *server, int slot)
{
    struct hub *hub = server->hub;
    uint64_t neighbours = atomic_fetch_and(&hub->idle[slot / 64], ~bit_of(slot)) & ~bit_of(slot);
    if (!neighbours && hub->lobby_asleep && drover__idle_count(server) == 0 &&
        atomic_exchange(&hub->lobby_asleep, false))
        drover__bell_ring(server->lobby_bell);
}

bool drover__idle_has(const drover_server *server, int slot)
{
    return server->hub->idle[slot / 64] & bit_of(slot);
}

int drover__idle_count(const drover_server *server)
{
    int count = 0, used = server->scoreboard->slots_used;
    for (int i = 0; i * 64 < used; i++)
        count += __builtin_popcountll(server->hub->idle[i]);
    return count;
}

void drover__poke(const drover_server *server, int slot)
{
    pid_t pid = slot_at(server, slot)->pid;
    if (pid <= 0)
        return;
    kill(pid, SIGUSR1);
    if (!setting(server, DROVER_EVENTED))
        sem_post(&server->hub->wake[slot]);
}

void drover__bell_ring(int bell)
{
    eventfd_write(bell, 1);
}

void drover__bell_clear(int bell)
{
    eventfd_t rings;
    eventfd_read(bell, &rings);
}
