/*
 * gate.c - the accept gates. A child holds the gate across both its wait and its accept().
 * Listeners are non-blocking, so two holders cost one wasted wake-up, while no holder is an outage:
 * every recovery errs toward two. Each wait here ends at a poke, without a race: SIGUSR1 is blocked
 * everywhere else, so it stays pending until the wait lets it in.
 */
#include "prefork/gate.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/sem.h>

#include "prefork/process.h"

#define SYSV_LONGEST_WAIT_US (86400 * US_PER_S)
#define SYSV_RETRY_US (20 * US_PER_MS)

/*
 * The turn: the right to accept, under the posix gate and among evented children, without a lock.
 * One word names the holder, and each child that wants the turn shows a ticket. Every step is a
 * single store, so there is no list to mend after a death. A child writes its ticket and then reads
 * the word; a passer writes the word and then reads the tickets: so one of them sees the other.
 */

/* Tickets rise with time, so this is the child that became idle last, and is warmest. */
static int highest_ticket(const drover_server *server)
{
    int best = NOBODY, used = server->scoreboard->slots_used;
    uint64_t highest = 0;
    for (int i = 0; i < used; i++) {
        uint64_t ticket = server->hub->tickets[i];
        if (ticket > highest) {
            highest = ticket;
            best = i;
        }
    }
    return best;
}

static int least_loaded(const drover_server *server)
{
    int best = NOBODY, used = server->scoreboard->slots_used;
    int64_t least = INT64_MAX;
    for (int i = 0; i < used; i++) {
        int64_t open = server->hub->tickets[i] ? slot_at(server, i)->open : INT64_MAX;
        if (open < least) {
            least = open;
            best = i;
        }
    }
    return best;
}

int drover__turn_next(const drover_server *server)
{
    return setting(server, DROVER_EVENTED) ? least_loaded(server) : highest_ticket(server);
}

static void wake(const drover_server *server, int slot)
{
    if (setting(server, DROVER_EVENTED))
        drover__poke(server, slot);
    else
        sem_post(&server->hub->wake[slot]);
}

bool drover__turn_enlist(drover_server *server, uint64_t ticket)
{
    assert(ticket > 0);
    int holder = NOBODY;
    server->hub->tickets[server->slot] = ticket;
    return atomic_compare_exchange_strong(&server->hub->holder, &holder, server->slot) ||
           holder == server->slot;
}

void drover__turn_pass(drover_server *server, int from)
{
    struct hub *hub = server->hub;
    while (hub->holder == from) {
        int next = drover__turn_next(server);
        if (next == from || !atomic_compare_exchange_strong(&hub->holder, &from, next))
            return;
        if (next != NOBODY && hub->tickets[next]) {
            wake(server, next);
            return;
        }
        from = next; /* it withdrew meanwhile, or it is nobody and someone may have come since */
    }
}

void drover__turn_withdraw(drover_server *server, int slot)
{
    server->hub->tickets[slot] = 0;
    drover__turn_pass(server, slot);
}

void drover__turn_repair(drover_server *server)
{
    int holder = server->hub->holder;
    if (holder != NOBODY && server->hub->tickets[holder])
        wake(server, holder);
    else
        drover__turn_pass(server, holder);
}

/*
 * The System V semaphore, unlike all else, outlives its processes. The supervisor removes it, or
 * else its orphans do. If all are killed at once it stays, but its key comes from the address that
 * the server listens on, so the next start there finds and removes it.
 */

union semun {
    int val;
    struct semid_ds *buf;
};

/* An upgrade needs two at once, so generations alternate between two keys. */
static key_t key_of(const drover_server *server, uint32_t generation)
{
    uint32_t hash = drover__listener_hash(&server->listeners.at[0]);
    return (key_t)(UINT32_C(0x40000000) | (hash << 1 & 0x3ffffffe) | generation % 2);
}

static void remove_by_key(key_t key)
{
    struct semid_ds status = { 0 };
    int id = semget(key, 0, 0);
    if (id >= 0 && semctl(id, 0, IPC_STAT, (union semun){ .buf = &status }) == 0 &&
        status.sem_nsems == 1 && status.sem_perm.cuid == geteuid())
        semctl(id, 0, IPC_RMID);
}

void drover__sysv_remove_stale(const drover_server *server)
{
    remove_by_key(key_of(server, server->generation));
    if (server->generation == 1)
        remove_by_key(key_of(server, 0));
}

void drover__sysv_remove_next(const drover_server *server)
{
    remove_by_key(key_of(server, server->generation + 1));
}

int drover__sysv_create(drover_server *server)
{
    if (server->hub->semaphore >= 0 && semctl(server->hub->semaphore, 0, GETVAL) >= 0)
        return 0;
    int id = semget(key_of(server, server->generation), 1, IPC_CREAT | IPC_EXCL | 0600);
    if (id < 0 && errno == EEXIST)
        id = semget(IPC_PRIVATE, 1, 0600);
    if (id < 0)
        return drover__fail_errno(server, "could not create the semaphore for accept_lock = sysv");
    server->hub->semaphore = id;
    drover__sysv_force_open(server);
    return 0;
}

void drover__sysv_remove(drover_server *server)
{
    int id = atomic_exchange(&server->hub->semaphore, -1);
    if (id >= 0)
        semctl(id, 0, IPC_RMID);
}

/* SETVAL also cancels what SEM_UNDO would do when the old holder exits. */
void drover__sysv_force_open(drover_server *server)
{
    server->hub->sysv_holder = NOBODY;
    semctl(server->hub->semaphore, 0, SETVAL, (union semun){ .val = 1 });
}

/* A holder that was evicted gives nothing back, so two holders soon become one again. */
static void sysv_unlock(drover_server *server)
{
    struct sembuf give = { .sem_op = 1, .sem_flg = SEM_UNDO };
    int self = server->slot;
    if (atomic_compare_exchange_strong(&server->hub->sysv_holder, &self, NOBODY))
        semop(server->hub->semaphore, &give, 1);
}

/* Fails with -EAGAIN at the deadline, -EINTR, or as semtimedop() does. */
static int sysv_lock(drover_server *server, int64_t deadline_us)
{
    struct sembuf take = { .sem_op = -1, .sem_flg = SEM_UNDO };
    int64_t wait_us = min64(SYSV_LONGEST_WAIT_US, max64(0, deadline_us - clock_now_us()));
    const struct timespec *timeout = drover__process_admit_pokes(wait_us);
    int error = semtimedop(server->hub->semaphore, &take, 1, timeout) < 0 ? -errno : 0;
    bool poked = drover__process_block_pokes();
    if (!error)
        server->hub->sysv_holder = server->slot;
    if (!error && poked) {
        sysv_unlock(server);
        return -EINTR;
    }
    return error;
}

/* The four kinds of gate for blocking children. */

static int poll_until(struct pollfd *fds, size_t count, int64_t deadline_us)
{
    struct timespec timeout, *limit = NULL;
    if (deadline_us != NEVER) {
        timeout = timespec_from_us(max64(0, deadline_us - clock_now_us()));
        limit = &timeout;
    }
    int ready = ppoll(fds, count, limit, drover__process_wait_mask());
    return ready >= 0 ? ready : errno == EINTR ? 0 : -errno;
}

void drover__gate_sleep(int64_t deadline_us)
{
    poll_until(NULL, 0, deadline_us);
}

int drover__gate_wait_for_handoff(struct gate *gate, int64_t deadline_us)
{
    struct pollfd handoff = { .fd = gate->server->handoff[HANDOFF_CHILDREN], .events = POLLIN };
    int ready = poll_until(&handoff, 1, deadline_us);
    return ready < 0 ? ready : ready ? FOUND_HANDOFF : FOUND_NOTHING;
}

/* `ready` has a bit for each listener. They take turns, so that a flood on one starves no other. */
static int choose_listener(struct gate *gate, uint64_t ready)
{
    size_t count = gate->server->listeners.count;
    for (size_t i = 1; i <= count; i++) {
        size_t index = (gate->rotation + i) % count;
        if (ready >> index & 1) {
            gate->rotation = index;
            return (int)index;
        }
    }
    return FOUND_NOTHING;
}

static int wait_with_poll(struct gate *gate, int64_t deadline_us)
{
    const drover_server *server = gate->server;
    size_t count = server->listeners.count;
    struct pollfd fds[DROVER_MAX_LISTENERS + 1];
    for (size_t i = 0; i < count; i++)
        fds[i] = (struct pollfd){ .fd = server->listeners.at[i].fd, .events = POLLIN };
    fds[count] = (struct pollfd){ .fd = server->handoff[HANDOFF_CHILDREN], .events = POLLIN };

    int result = poll_until(fds, count + 1, deadline_us);
    if (result <= 0)
        return result < 0 ? result : FOUND_NOTHING;
    if (fds[count].revents)
        return FOUND_HANDOFF;
    uint64_t ready = 0;
    for (size_t i = 0; i < count; i++)
        ready |= (uint64_t)(fds[i].revents != 0) << i;
    return choose_listener(gate, ready);
}

static int watch_exclusively(int epoll_fd, int fd, size_t found)
{
    struct epoll_event event = { .events = EPOLLIN | EPOLLEXCLUSIVE, .data.u64 = found };
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

static int open_epoll(struct gate *gate)
{
    const drover_server *server = gate->server;
    gate->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (gate->epoll_fd < 0)
        return -errno;
    int error = watch_exclusively(gate->epoll_fd, server->handoff[HANDOFF_CHILDREN], FOUND_HANDOFF);
    for (size_t i = 0; !error && i < server->listeners.count; i++)
        error = watch_exclusively(gate->epoll_fd, server->listeners.at[i].fd, i);
    if (error)
        close_fd(&gate->epoll_fd);
    return error;
}

/*
 * An arrival wakes one child, and the others' epoll sets may never hear of it. If that child dies,
 * or takes a client from another listener, the arrival is overlooked: children then look for
 * themselves, one after another, until one finds nothing.
 */
static int wait_with_epoll(struct gate *gate, int64_t deadline_us)
{
    struct hub *hub = gate->server->hub;
    if (hub->overlooked && atomic_exchange(&hub->overlooked, false)) {
        int found = wait_with_poll(gate, 0);
        if (found != FOUND_NOTHING)
            hub->overlooked = true;
        return found;
    }
    int error = gate->epoll_fd < 0 ? open_epoll(gate) : 0;
    if (error)
        return error;

    struct epoll_event events[DROVER_MAX_LISTENERS + 1];
    int count = epoll_pwait(gate->epoll_fd, events, DROVER_MAX_LISTENERS + 1, ms_until(deadline_us),
                            drover__process_wait_mask());
    if (count < 0)
        return errno == EINTR ? FOUND_NOTHING : -errno;
    if (count > 1)
        hub->overlooked = true;
    uint64_t ready = 0;
    for (int i = 0; i < count; i++) {
        if (events[i].data.u64 == FOUND_HANDOFF)
            return FOUND_HANDOFF;
        ready |= UINT64_C(1) << events[i].data.u64;
    }
    return choose_listener(gate, ready);
}

/* A child that is still idle will look by itself; one that is not wakes another. */
static void leave_epoll(struct gate *gate)
{
    const drover_server *server = gate->server;
    if (!server->hub->overlooked || drover__idle_has(server, server->slot))
        return;
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        pid_t pid = slot_at(server, i)->pid;
        if (pid > 0 && drover__idle_has(server, i) && kill(pid, SIGUSR1) == 0)
            return;
    }
}

static bool enter_posix(struct gate *gate, int64_t deadline_us)
{
    drover_server *server = gate->server;
    if (drover__turn_enlist(server, gate->ticket))
        return true;
    sem_t *own = &server->hub->wake[server->slot];
    if (deadline_us == NEVER) {
        sem_wait(own);
    } else {
        struct timespec deadline = timespec_from_us(deadline_us);
        sem_clockwait(own, CLOCK_MONOTONIC, &deadline);
    }
    if (server->hub->holder == server->slot)
        return true;
    drover__turn_withdraw(server, server->slot);
    return false;
}

static bool enter_sysv(struct gate *gate, int64_t deadline_us)
{
    int error = sysv_lock(gate->server, deadline_us);
    /* The semaphore is gone, and the supervisor is about to make another. */
    if (error && error != -EINTR && error != -EAGAIN)
        drover__gate_sleep(min64(deadline_us, clock_now_us() + SYSV_RETRY_US));
    return !error;
}

bool drover__gate_enter(struct gate *gate, int64_t deadline_us)
{
    gate->kind = drover__gate_kind(&gate->server->settings);
    if (gate->kind != GATE_EPOLL)
        close_fd(&gate->epoll_fd);
    if (gate->kind == GATE_POSIX)
        return enter_posix(gate, deadline_us);
    return gate->kind != GATE_SYSV || enter_sysv(gate, deadline_us);
}

int drover__gate_wait(struct gate *gate, int64_t deadline_us)
{
    return (gate->kind == GATE_EPOLL ? wait_with_epoll : wait_with_poll)(gate, deadline_us);
}

void drover__gate_leave(struct gate *gate)
{
    if (gate->kind == GATE_POSIX)
        drover__turn_withdraw(gate->server, gate->server->slot);
    else if (gate->kind == GATE_SYSV)
        sysv_unlock(gate->server);
    else if (gate->kind == GATE_EPOLL)
        leave_epoll(gate);
}

void drover__gate_evict(drover_server *server, int slot)
{
    drover__idle_clear(server, slot);
    drover__turn_withdraw(server, slot);
    if (server->hub->sysv_holder == slot)
        drover__sysv_force_open(server);
}

enum gate_kind drover__gate_kind(const struct prefork_settings *settings)
{
    static const enum gate_kind by_lock[] = {
        [DROVER_LOCK_POSIX] = GATE_POSIX,
        [DROVER_LOCK_SYSV] = GATE_SYSV,
        [DROVER_LOCK_EPOLL] = GATE_EPOLL,
    };
    const int64_t *value = settings->value;
    bool on = value[DROVER_SERIALIZE_ACCEPT] == DROVER_SERIALIZE_ON ||
              (value[DROVER_SERIALIZE_ACCEPT] == DROVER_SERIALIZE_AUTO &&
               value[DROVER_NUM_INIT_CHILDREN] > value[DROVER_SERIALIZE_ACCEPT_THRESHOLD]);
    return on && !value[DROVER_EVENTED] ? by_lock[value[DROVER_ACCEPT_LOCK]] : GATE_OFF;
}

void drover__gate_log_choice(drover_server *server)
{
    static const char *const locks[] = {
        [GATE_OFF] = "every idle child polls the listeners",
        [GATE_POSIX] = "accept_lock = posix",
        [GATE_SYSV] = "accept_lock = sysv",
        [GATE_EPOLL] = "accept_lock = epoll",
    };
    enum gate_kind kind = drover__gate_kind(&server->settings);
    const char *choice = kind == GATE_OFF ? "off" : "on";
    int64_t children = setting(server, DROVER_NUM_INIT_CHILDREN);
    if (setting(server, DROVER_EVENTED))
        drover__log(server, DROVER_LOG_INFO, "serving clients with %" PRId64 " event-driven %s",
                    children, children == 1 ? "worker" : "workers");
    else if (setting(server, DROVER_SERIALIZE_ACCEPT) == DROVER_SERIALIZE_AUTO)
        drover__log(server, DROVER_LOG_INFO,
                    "serialize_accept is %s (auto: %" PRId64
                    " children, %s the threshold of %" PRId64 "); %s",
                    choice, children, kind == GATE_OFF ? "not above" : "above",
                    setting(server, DROVER_SERIALIZE_ACCEPT_THRESHOLD), locks[kind]);
    else
        drover__log(server, DROVER_LOG_INFO,
                    "serialize_accept is %s (as set, with %" PRId64 " children); %s", choice,
                    children, locks[kind]);
}
