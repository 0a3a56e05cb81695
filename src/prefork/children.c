/*
 * children.c - keeping the right processes alive, and mending what a dead one held.
 * It remembers almost nothing: each call counts what the scoreboard shows, and acts on the
 * difference, so it is safe to call after any change. After a failure it starts one child at a
 * time, with back-off, until one has lived; one that hangs while starting is not waited for.
 */
#include "prefork/children.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "prefork/blocking.h"
#include "prefork/evented.h"
#include "prefork/gate.h"
#include "prefork/lobby.h"
#include "prefork/loop.h"
#include "prefork/policy.h"
#include "prefork/process.h"

/* Signals and commands get a look in after this many forks. */
#define FORK_BATCH 32
/* A child whose exit hook takes longer than this is replaced without waiting for it. */
#define SLOW_EXIT_US (50 * US_PER_MS)
/* During back-off, a child that takes longer than this to start no longer holds up the next. */
#define SLOW_START_US US_PER_S
#define HEALTHY_AFTER_US (50 * US_PER_MS)
/* Just after an upgrade the old idle children leave, and nothing tells us when. */
#define TAKE_OVER_US US_PER_S
#define TAKE_OVER_POLL_US (2 * US_PER_MS)

/* A process that fails sooner than this, with nothing done, will probably fail again. */
#define EARLY_FAILURE_US US_PER_S

static int run_role(drover_server *server)
{
    if (server->role == DROVER_ROLE_HELPER)
        drover_server_set_title(server, "helper %s", server->helper_name);
    else
        drover_server_set_title(server, server->role == DROVER_ROLE_LOBBY ? "lobby" : "child");
    if (server->role == DROVER_ROLE_HELPER)
        return drover__loop_run(server, &(struct loop_client){ 0 });
    if (server->role == DROVER_ROLE_LOBBY)
        return drover__lobby_main(server);
    return setting(server, DROVER_EVENTED) ? drover__evented_main(server)
                                           : drover__blocking_main(server);
}

/* Hundreds may fail alike, so the supervisor does the logging. */
static void leave_failure_note(drover_server *server)
{
    int none = FAILURE_NONE;
    if (!atomic_compare_exchange_strong(&server->hub->failure_note, &none, FAILURE_WRITING))
        return;
    memcpy(server->hub->failure, server->error, MESSAGE_SIZE);
    server->hub->failure_note = FAILURE_WRITTEN;
}

/* NULL unless the program has LeakSanitizer, whose own check runs only at exit(). */
__attribute__((weak, visibility("default"))) void __lsan_do_leak_check(void);

static void check_for_leaks(drover_server *server)
{
    /* The check is slow. Children that never had a client are alike, so one stands for all. */
    if (server->role == DROVER_ROLE_CHILD && !server->self->busy_since_us &&
        atomic_exchange(&server->hub->leak_check_epoch, server->epoch + 1) == server->epoch + 1)
        return;
    /* The checker needs descriptors, and to trace this process, which a change of user forbids. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    close_fd(&server->lobby_bell);
    close_fd(&server->supervisor_bell);
    prctl(PR_SET_DUMPABLE, 1);
    __lsan_do_leak_check();
}

static _Noreturn void run_process(drover_server *server)
{
    int error = run_role(server);
    if (error)
        leave_failure_note(server);
    if (getppid() != server->supervisor)
        drover__sysv_remove(server);
    /* Not exit(): the application's atexit handlers belong to the supervisor. */
    (void)fflush(NULL);
    if (__lsan_do_leak_check)
        check_for_leaks(server);
    _exit(error ? EXIT_FAILURE : EXIT_SUCCESS);
}
/* Returns the slot, or an error. */
static int spawn(struct children *children, enum drover_role role, const char *name)
{
    drover_server *server = children->server;
    int index = drover__slot_claim(server, role);
    if (index < 0)
        return index;
    struct slot *slot = slot_at(server, index);
    slot->retire = children->on_trial;
    sem_init(&server->hub->wake[index], 1, 0);
    (void)fflush(NULL); /* or the child would write it again */
    pid_t pid = fork();
    if (pid == 0) {
        children->after_fork(children);
        server->helper_name = name;
        drover__process_init(server, index);
        run_process(server);
    }
    if (pid < 0) {
        int error = -errno;
        drover__slot_free(slot);
        return error;
    }
    slot->pid = pid;
    return index;
}

static void note_fork_failure(struct children *children, struct backoff *backoff, int error)
{
    backoff_fail(backoff, clock_now_us());
    if (drover__may_complain(&children->fork_logged_us))
        drover__log(children->server, DROVER_LOG_ERROR, "could not fork: %s; backing off",
                    strerror(-error));
}

int drover__children_init(struct children *children)
{
    drover_server *server = children->server;
    struct service *service = children->services;
    if (!setting(server, DROVER_EVENTED))
        *service++ = (struct service){ .role = DROVER_ROLE_LOBBY, .slot = NOBODY };
    for (size_t i = 0; i < server->helper_count; i++)
        *service++ = (struct service){
            .role = DROVER_ROLE_HELPER,
            .name = server->helpers[i],
            .slot = NOBODY,
        };
    children->service_count = (size_t)(service - children->services);
    children->on_trial = started_by_upgrade(server);
    int slot = children->on_trial ? spawn(children, DROVER_ROLE_CHILD, NULL) : 0;
    return slot < 0 ? drover__fail(server, slot, "could not fork: %s", strerror(-slot)) : 0;
}

void drover__children_retry(struct children *children)
{
    backoff_reset(&children->backoff);
    children->start_logged_us = 0;
}

static int64_t maintain_service(struct children *children, struct service *service)
{
    /* A lobby that drains needs another to take its waiters, and may relay for a long time yet. */
    if (service->role == DROVER_ROLE_LOBBY && service->slot != NOBODY &&
        slot_at(children->server, service->slot)->state == DROVER_STATE_DRAINING)
        service->slot = NOBODY;
    if (service->slot == NOBODY && clock_now_us() >= service->backoff.until_us) {
        int slot = spawn(children, service->role, service->name);
        if (slot >= 0)
            service->slot = slot;
        else
            note_fork_failure(children, &service->backoff, slot);
    }
    return service->slot == NOBODY ? service->backoff.until_us : NEVER;
}

static bool is_serving(const struct slot *slot, int64_t now_us)
{
    uint8_t state = slot->state;
    if (state == DROVER_STATE_EXITING)
        return !slot->evented && now_us - slot->exiting_us < SLOW_EXIT_US;
    return state != DROVER_STATE_DRAINING;
}

static bool is_spare(const drover_server *server, int index)
{
    return slot_at(server, index)->state == DROVER_STATE_STARTING ||
           drover__idle_has(server, index);
}

static void count_own(struct children *children, int index, int64_t now_us,
                      struct child_counts *counts)
{
    const struct slot *slot = slot_at(children->server, index);
    bool starting = slot->state == DROVER_STATE_STARTING;
    counts->processes++;
    counts->starting += starting && now_us - slot->started_us < SLOW_START_US;
    if (!starting && slot->started_us > children->last_failure_us &&
        now_us - slot->started_us > HEALTHY_AFTER_US)
        backoff_reset(&children->backoff);
    if (!is_serving(slot, now_us))
        return;
    counts->serving++;
    if (slot->retire || slot->state == DROVER_STATE_EXITING)
        return;
    counts->staying++;
    counts->spare += is_spare(children->server, index);
}

static struct child_counts count_children(struct children *children, int64_t now_us)
{
    const drover_server *server = children->server;
    struct child_counts counts = { 0 };
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        const struct slot *slot = slot_at(server, i);
        if (slot->pid <= 0 || slot->role != DROVER_ROLE_CHILD)
            continue;
        if (slot->owner == server->supervisor) {
            count_own(children, i, now_us, &counts);
        } else if (slot->generation < server->generation && !slot->evented &&
                   is_serving(slot, now_us)) {
            counts.old++;
            counts.old_leaving += slot->open == 0;
        }
    }
    assert(counts.spare <= counts.staying && counts.serving <= counts.processes);
    if (drover__policy_is_dynamic(&server->settings))
        counts.demand = server->hub->waiting + drover__listeners_queued(&server->listeners);
    return counts;
}

/* Those that lose least go first. */
enum rank { RANK_UNUSED, RANK_SPARE, RANK_BUSY };

static void retire(const drover_server *server, int64_t count, enum rank up_to)
{
    for (enum rank rank = RANK_UNUSED; rank <= up_to; rank++) {
        for (int i = server->scoreboard->slots_used - 1; count > 0 && i >= 0; i--) {
            struct slot *slot = slot_at(server, i);
            if (!is_own_process(server, i) || slot->role != DROVER_ROLE_CHILD || slot->retire ||
                slot->state > DROVER_STATE_BUSY)
                continue;
            if (rank != (slot->open ? RANK_BUSY : slot->served ? RANK_SPARE : RANK_UNUSED))
                continue;
            slot->retire = true;
            drover__poke(server, i);
            count--;
        }
    }
}

static void retire_surplus(struct children *children, const struct child_counts *counts,
                           int64_t now_us)
{
    const drover_server *server = children->server;
    int64_t excess = drover__policy_excess(&server->settings, counts);
    int64_t surplus = drover__policy_surplus(&server->settings, counts);
    if (excess)
        retire(server, excess, RANK_BUSY);
    else if (surplus && now_us >= children->next_shrink_us)
        retire(server, surplus, RANK_SPARE);
    else if (surplus)
        return;
    children->next_shrink_us = now_us + US_PER_S;
}

static int64_t start_children(struct children *children, const struct child_counts *counts,
                              int64_t now_us)
{
    struct backoff *backoff = &children->backoff;
    int64_t wanted = drover__policy_to_start(&children->server->settings, counts);
    if (wanted == 0 || (backoff->delay_us && counts->starting > 0))
        return NEVER;
    if (now_us < backoff->until_us)
        return backoff->until_us;
    int64_t count = backoff->delay_us ? 1 : min64(wanted, FORK_BATCH);
    for (int64_t i = 0; i < count; i++) {
        int slot = spawn(children, DROVER_ROLE_CHILD, NULL);
        if (slot < 0) {
            children->last_failure_us = clock_now_us();
            note_fork_failure(children, backoff, slot);
            return backoff->until_us;
        }
    }
    if (backoff->delay_us)
        return now_us + 2 * HEALTHY_AFTER_US;
    return wanted > count ? 0 : NEVER;
}

static int64_t maintain_services(struct children *children)
{
    int64_t due_us = NEVER;
    for (size_t i = 0; i < children->service_count; i++)
        due_us = min64(due_us, maintain_service(children, &children->services[i]));
    return due_us;
}

int64_t drover__children_maintain(struct children *children)
{
    drover_server *server = children->server;
    /* No helper starts before a process that accepts, so none can report that there is none. */
    bool has_lobby = !setting(server, DROVER_EVENTED);
    int64_t due_us = has_lobby ? maintain_services(children) : NEVER;

    /* Before the count, so that a child that takes a client after it rings again. */
    bool dynamic = drover__policy_is_dynamic(&server->settings);
    server->hub->wants_demand = dynamic;
    int64_t now_us = clock_now_us();
    struct child_counts counts = count_children(children, now_us);
    bool can_grow = !children->backoff.delay_us &&
                    (drover__policy_room(&server->settings, &counts) > 0 || counts.old_leaving > 0);
    if (!can_grow)
        server->hub->wants_demand = false;
    server->hub->can_grow = can_grow;
    server->hub->may_recycle = drover__policy_may_recycle(&server->settings, &counts);

    retire_surplus(children, &counts, now_us);
    due_us = min64(due_us, start_children(children, &counts, now_us));
    if (!has_lobby)
        due_us = min64(due_us, maintain_services(children));
    if (counts.old && now_us - children->took_over_us < TAKE_OVER_US)
        due_us = min64(due_us, now_us + TAKE_OVER_POLL_US);
    return due_us;
}

void drover__children_signal(const drover_server *server, int signal_number)
{
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        if (is_own_process(server, i))
            kill(slot_at(server, i)->pid, signal_number);
    }
}

void drover__children_poke(const drover_server *server)
{
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        if (is_own_process(server, i))
            drover__poke(server, i);
    }
}

bool drover__children_are_gone(const drover_server *server)
{
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        if (is_own_process(server, i))
            return false;
    }
    return true;
}

static int find_slot(const drover_server *server, pid_t pid)
{
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        if (slot_at(server, i)->pid == pid && is_own_process(server, i))
            return i;
    }
    return NOBODY;
}

static struct service *find_service(struct children *children, int slot)
{
    for (size_t i = 0; i < children->service_count; i++) {
        if (children->services[i].slot == slot)
            return &children->services[i];
    }
    return NULL;
}

/* Who ended and how, in `text` of MESSAGE_SIZE bytes. */
static void describe_end(const drover_server *server, const struct slot *slot,
                         const struct service *service, int status, char *text)
{
    char who[SHORT_NAME_SIZE + 16] = "child", how[STATUS_TEXT_SIZE];
    if (service && service->name)
        (void)snprintf(who, sizeof who, "helper \"%s\"", service->name);
    else if (slot->role == DROVER_ROLE_LOBBY)
        (void)snprintf(who, sizeof who, "lobby");
    drover__describe_status(status, how);

    struct hub *hub = server->hub;
    if (WIFEXITED(status) && hub->failure_note == FAILURE_WRITTEN) {
        (void)snprintf(text, MESSAGE_SIZE, "%s %d could not start: %.900s", who, slot->pid,
                       hub->failure);
        hub->failure_note = FAILURE_NONE;
    } else {
        (void)snprintf(text, MESSAGE_SIZE, "%s %d %s%s", who, slot->pid, how,
                       slot->state == DROVER_STATE_STARTING ? " while starting" : "");
    }
}

static bool failed_early(const struct slot *slot, int status)
{
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    return slot->state == DROVER_STATE_STARTING ||
           (!killed && slot->served == 0 && clock_now_us() - slot->started_us < EARLY_FAILURE_US);
}

static void end_trial(struct children *children, const char *failure)
{
    children->on_trial = false;
    children->took_over_us = clock_now_us();
    children->trial_ended(children, failure);
}

static void handle_crash(struct children *children, const struct slot *slot,
                         struct service *service, int status)
{
    drover_server *server = children->server;
    char text[MESSAGE_SIZE];
    describe_end(server, slot, service, status, text);
    if (children->on_trial) {
        end_trial(children, text);
        return;
    }
    count_one(server, DROVER_TOTAL_CRASHED);
    bool replaced_already = !service && slot->role != DROVER_ROLE_CHILD;
    if (replaced_already || !failed_early(slot, status)) {
        drover__log(server, DROVER_LOG_WARNING, "%s", text);
        return;
    }
    backoff_fail(service ? &service->backoff : &children->backoff, clock_now_us());
    if (!service)
        children->last_failure_us = clock_now_us();
    if (drover__may_complain(service ? &service->logged_us : &children->start_logged_us))
        drover__log(server, DROVER_LOG_ERROR, "%s; backing off", text);
}

static void release_slot(drover_server *server, int index, int status)
{
    server->reaped_status = status;
    struct slot *slot = slot_at(server, index);
    if (server->hooks.reaped && slot->pid > 0 && slot->role != DROVER_ROLE_SUPERVISOR)
        server->hooks.reaped(server, slot->pid);
    drover__slot_free(slot);
}

static void handle_exit(struct children *children, int index, int status)
{
    drover_server *server = children->server;
    const struct slot *slot = slot_at(server, index);
    struct service *service = find_service(children, index);
    if (service && slot->role == DROVER_ROLE_LOBBY)
        server->hub->waiting = 0;
    if (service) {
        service->slot = NOBODY;
        if (clock_now_us() - slot->started_us >= EARLY_FAILURE_US)
            backoff_reset(&service->backoff);
    }

    bool orderly = status == 0 && slot->state == DROVER_STATE_EXITING;
    bool by_us = server->hub->phase == DROVER_PHASE_STOPPING && WIFSIGNALED(status) &&
                 WTERMSIG(status) == SIGKILL;
    if (orderly && children->on_trial)
        end_trial(children, NULL);
    else if (orderly && slot->role == DROVER_ROLE_CHILD &&
             slot->started_us > children->last_failure_us)
        backoff_reset(&children->backoff);
    else if (!orderly && !by_us)
        handle_crash(children, slot, service, status);
    if (!orderly)
        drover__turn_repair(server);
    release_slot(server, index, status);
}

bool drover__children_reap(struct children *children, pid_t pid, int status)
{
    drover_server *server = children->server;
    int index = find_slot(server, pid);
    if (index == NOBODY)
        return false;
    drover__gate_evict(server, index);
    if (WIFSTOPPED(status))
        drover__poke(server, index); /* so that it rejoins when it continues */
    else
        handle_exit(children, index, status);
    return true;
}

void drover__children_reap_orphans(drover_server *server)
{
    pid_t known_alive = server->supervisor;
    for (int i = 0; i < server->scoreboard->slots_used; i++) {
        struct slot *slot = slot_at(server, i);
        pid_t owner = slot->owner, pid = slot->pid;
        if (owner == 0 || owner == server->supervisor || owner == known_alive)
            continue;
        if (drover__process_exists(owner))
            known_alive = owner;
        else if ((pid <= 0 || !drover__process_exists(pid)) &&
                 atomic_compare_exchange_strong(&slot->owner, &owner, server->supervisor))
            release_slot(server, i, -1);
    }
}
