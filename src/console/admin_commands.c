#include "console/admin_commands.h"

#include "admin/snapshot.h"
#include "base/clock.h"

#include <errno.h>
#include <inttypes.h>

/* For another process to act. A reload may wait for ssl_passphrase_command or a slow disk. */
#define START_TIMEOUT_US (5 * US_PER_S)
#define RELOAD_TIMEOUT_US (60 * US_PER_S)
#define PAUSE_LOOK_US (20 * US_PER_MS)
enum { LOOKS_BETWEEN_REMINDERS = 50 };

static void log_order(const struct task *task, const char *what)
{
    client_log(task->client, LEVEL_LOG, "%s, at the request of %s", what,
               task->client->record->user);
}

static void tell_everybody(const struct admin *admin)
{
    process_ask_all_to_review(admin->process);
}

/* RELOAD */

enum { RELOAD_ASKED_AT, RELOAD_AWAITED };

static bool ask_for_reload(const struct task *task)
{
    drover_server *server = task->admin->server;
    enum drover_drain_reason reason = drover_server_drain_reason(server);
    task->answer->progress[RELOAD_ASKED_AT] = clock_now_us();
    /* One that has begun already may have read the files before they were changed. */
    task->answer->progress[RELOAD_AWAITED] = task->admin->settings->reloads_begun + 1;
    if (reason != DROVER_DRAIN_NONE && reason != DROVER_DRAIN_RECYCLE)
        answer_fail(task->answer, "55000",
                    "this session is with a droverd that is stopping, or has been replaced");
    else if (kill(drover_server_supervisor(server), SIGHUP) != 0)
        answer_fail(task->answer, "58000", "could not signal the supervisor: %s", strerror(errno));
    else
        log_order(task, "reloading");
    return !task->answer->sqlstate;
}

bool admin_reload(const struct task *task)
{
    const struct shared_settings *posted = task->admin->settings;
    struct answer *answer = task->answer;
    if (!answer->progress[RELOAD_ASKED_AT])
        return !ask_for_reload(task);
    int64_t awaited = answer->progress[RELOAD_AWAITED];
    if (posted->reloads_ended >= awaited) {
        if (posted->last_good_reload < awaited)
            answer_fail(answer, "F0000", "%.*s", RELOAD_ERROR_SIZE, posted->reload_error);
        return true;
    }
    int64_t timeout = posted->reloads_begun >= awaited ? RELOAD_TIMEOUT_US : START_TIMEOUT_US;
    if (clock_now_us() - answer->progress[RELOAD_ASKED_AT] < timeout)
        return false;
    answer_fail(answer, "55000", "the supervisor has not reloaded: its log says why");
    return true;
}

bool admin_reconnect(const struct task *task)
{
    task->admin->process->shared->backend_epoch++;
    tell_everybody(task->admin);
    log_order(task, "closing every backend once it is free");
    return true;
}

/* KILL_CLIENT */

enum { KILL_ASKED_AT, KILL_INDEX, KILL_POSTED };

static int32_t find_client(const struct shared *shared, uint64_t id)
{
    for (int32_t i = 0, used = table_used(shared->clients); id && i < used; i++)
        if (shared_get(shared->clients.owners[i]) && shared->clients.records[i].id == id)
            return i;
    return -1;
}

bool admin_kill_client(const struct task *task)
{
    const struct shared *shared = task->admin->process->shared;
    int64_t *progress = task->answer->progress;
    uint64_t id = strtoull(task->argument, NULL, 10);
    if (!progress[KILL_ASKED_AT]) {
        progress[KILL_ASKED_AT] = clock_now_us();
        progress[KILL_INDEX] = find_client(shared, id);
        if (progress[KILL_INDEX] < 0) {
            answer_fail(task->answer, "42704", "there is no client %s", task->argument);
            return true;
        }
        log_order(task, "disconnecting a client");
    }
    struct ipc_message message = { IPC_KILL, (int32_t)progress[KILL_INDEX], id };
    const struct client_record *record = &shared->clients.records[message.index];
    if (record->id != id)
        return true;
    if (!progress[KILL_POSTED])
        progress[KILL_POSTED] = process_send(task->admin->process, record->process, message, -1);
    if (clock_now_us() - progress[KILL_ASKED_AT] < START_TIMEOUT_US)
        return false;
    answer_fail(task->answer, "55000", "the process of client %" PRIu64 " does not answer", id);
    return true;
}

/* PAUSE and RESUME */

enum { PAUSE_LOOKED_AT, PAUSE_LOOKS, PAUSE_CLEAR_LOOKS, PAUSE_BEGAN };

/* Says who has paused, so that giving up a PAUSE cannot end somebody else's. Never 0. */
static uint32_t pause_mark(const struct client *client)
{
    return (uint32_t)client->session.id << 1 | 1;
}

/* Returns whether all that are open are kept by their clients. */
static bool only_kept_are_open(const struct admin *admin, size_t *kept)
{
    struct snapshot *snapshot = snapshot_take(admin);
    bool clear = snapshot != NULL;
    for (size_t i = 0; clear && i < snapshot->backend_count; i++)
        clear = snapshot->backends[i].is_kept;
    *kept = clear ? snapshot->backend_count : 0;
    snapshot_free(snapshot);
    return clear;
}

/* It takes two clear looks in a row: at the first, a worker may be about to open a backend. */
bool admin_pause(const struct task *task)
{
    struct shared *shared = task->admin->process->shared;
    int64_t *progress = task->answer->progress, now = clock_now_us();
    if (progress[PAUSE_LOOKS] == 0) {
        bool began = atomic_compare_exchange_strong(&shared->paused, &(uint32_t){ 0 },
                                                    pause_mark(task->client));
        progress[PAUSE_BEGAN] = began;
        if (began)
            log_order(task, "pausing");
    } else if (!shared->paused) {
        answer_fail(task->answer, "57014", "the pause was ended before it was complete");
        return true;
    } else if (now - progress[PAUSE_LOOKED_AT] < PAUSE_LOOK_US) {
        return false;
    }
    progress[PAUSE_LOOKED_AT] = now;
    if (progress[PAUSE_LOOKS]++ % LOOKS_BETWEEN_REMINDERS == 0)
        tell_everybody(task->admin);
    size_t kept;
    progress[PAUSE_CLEAR_LOOKS] =
        only_kept_are_open(task->admin, &kept) ? progress[PAUSE_CLEAR_LOOKS] + 1 : 0;
    if (progress[PAUSE_CLEAR_LOOKS] < 2)
        return false;
    if (kept)
        answer_notice(task->answer,
                      "%zu backend%s open, for clients that cannot give theirs back: see SHOW "
                      "BACKENDS",
                      kept, kept == 1 ? " stays" : "s stay");
    return true;
}

void admin_abandon_pause(const struct admin *admin, const struct client *client,
                         const struct answer *answer)
{
    uint32_t mark = pause_mark(client);
    if (!answer->progress[PAUSE_BEGAN] ||
        !atomic_compare_exchange_strong(&admin->process->shared->paused, &mark, 0))
        return;
    log_message(LEVEL_LOG, "resuming: PAUSE was given up before it was complete");
    tell_everybody(admin);
}

bool admin_resume(const struct task *task)
{
    if (atomic_exchange(&task->admin->process->shared->paused, 0) == 0) {
        answer_notice(task->answer, "droverd was not paused");
        return true;
    }
    tell_everybody(task->admin);
    log_order(task, "resuming");
    return true;
}
