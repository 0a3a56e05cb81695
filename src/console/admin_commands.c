#include "console/admin_commands.h"

#include "base/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

/* A reload may wait for ssl_passphrase_command or a slow disk. */
#define RELOAD_TIMEOUT_US (60 * US_PER_S)

static bool signal_supervisor(const struct task *task, int signal_number)
{
    if (kill(drover_server_supervisor(task->admin->server), signal_number) != 0)
        answer_fail(task->answer, "58000", "could not signal the supervisor: %s", strerror(errno));
    return !task->answer->sqlstate;
}

/* RELOAD and SET */

enum { RELOAD_ASKED_AT, RELOAD_AWAITED, RELOAD_ENDED_AT };

static bool can_reload(const struct task *task)
{
    enum drover_drain_reason reason = drover_server_drain_reason(task->admin->server);
    if (reason != DROVER_DRAIN_NONE && reason != DROVER_DRAIN_RECYCLE)
        answer_fail(task->answer, "55000",
                    "this session is with a droverd that is stopping, or has been replaced");
    return !task->answer->sqlstate;
}

static void expect_next_reload(const struct task *task)
{
    task->answer->progress[RELOAD_ASKED_AT] = clock_now_us();
    /* One that has begun already may have read the files before they were changed. */
    task->answer->progress[RELOAD_AWAITED] = task->admin->settings->reloads_begun + 1;
}

static bool some_worker_is_behind(const struct shared *shared, int64_t asked_at)
{
    for (int32_t i = 0, used = table_used(shared->processes); i < used; i++) {
        int64_t configured_at = shared->processes.records[i].configured_at;
        if (configured_at && configured_at < asked_at)
            return true;
    }
    return false;
}

/* The admin's next step may rely on the new settings, so the workers are given time to take them.
 */
static bool await_reload(const struct task *task)
{
    const struct shared_settings *posted = task->admin->settings;
    struct answer *answer = task->answer;
    int64_t *progress = answer->progress, awaited = progress[RELOAD_AWAITED], now = clock_now_us();
    if (posted->reloads_ended < awaited) {
        int64_t timeout = posted->reloads_begun >= awaited ? RELOAD_TIMEOUT_US : TASK_TIMEOUT_US;
        if (now - progress[RELOAD_ASKED_AT] >= timeout)
            answer_fail(answer, "55000", "the reload has not finished in time: see droverd's log");
        return answer->sqlstate != NULL;
    }
    if (posted->last_good_reload < awaited) {
        answer_fail(answer, "F0000", "%.*s", RELOAD_ERROR_SIZE, posted->reload_error);
        return true;
    }
    if (!progress[RELOAD_ENDED_AT] && posted->unapplied[0])
        answer_notice(answer, "settings reloaded, except for what needs a restart: %.*s",
                      RELOAD_ERROR_SIZE, posted->unapplied);
    if (!progress[RELOAD_ENDED_AT])
        progress[RELOAD_ENDED_AT] = now;
    return !some_worker_is_behind(task_shared(task), progress[RELOAD_ASKED_AT]) ||
           now - progress[RELOAD_ENDED_AT] >= TASK_TIMEOUT_US;
}

bool admin_reload(const struct task *task)
{
    const int64_t *progress = task->answer->progress;
    /* Somebody's SET may have taken the place of the reload that was asked for. */
    if (progress[RELOAD_ASKED_AT] && task->admin->settings->last_change != progress[RELOAD_AWAITED])
        return await_reload(task);
    expect_next_reload(task);
    if (!can_reload(task) || !signal_supervisor(task, SIGHUP))
        return true;
    task_log(task, "reloading");
    return false;
}

/* One SET at a time. The supervisor ends the claim, unless its client has died too soon. */
static bool claim_change(struct shared_settings *posted)
{
    int64_t claimed_at = posted->change_claimed_at, now = clock_now_us();
    return (!claimed_at || now - claimed_at > RELOAD_TIMEOUT_US) &&
           atomic_compare_exchange_strong(&posted->change_claimed_at, &claimed_at, now);
}

static bool post_change(const struct task *task)
{
    struct shared_settings *posted = task->admin->settings;
    _Static_assert(sizeof posted->change.value == COMMAND_VALUE_SIZE, "a value must fit");
    if (!can_reload(task))
        return true;
    if (posted->reloads_begun != posted->reloads_ended || !claim_change(posted))
        return false;
    name_copy(posted->change.name, task->argument);
    memcpy(posted->change.value, task->value, COMMAND_VALUE_SIZE);
    expect_next_reload(task);
    posted->change_is_posted = true;
    task_log(task, "setting");
    return !signal_supervisor(task, SETTING_CHANGE_SIGNAL);
}

bool admin_set(const struct task *task)
{
    struct answer *answer = task->answer;
    struct shared_settings *posted = task->admin->settings;
    if (!(answer->progress[RELOAD_ASKED_AT] ? await_reload(task) : post_change(task)))
        return false;
    /* A change that has failed must not be made by some later reload. */
    if (answer->sqlstate && answer->progress[RELOAD_ASKED_AT] &&
        posted->last_change < answer->progress[RELOAD_AWAITED] &&
        atomic_exchange(&posted->change_is_posted, false))
        posted->change_claimed_at = 0;
    (void)snprintf(answer->tag_text, sizeof answer->tag_text, "SET %s=%s", task->argument,
                   task->value);
    answer->tag = answer->tag_text;
    if (answer->sqlstate) {
        char reason[sizeof answer->message];
        const char *cause = strstr(answer->message, "stay: ");
        (void)snprintf(reason, sizeof reason, "%s",
                       cause ? cause + strlen("stay: ") : answer->message);
        answer_fail(answer, "22023", "SET failed: %s", reason);
    }
    return true;
}

/* SHUTDOWN */

/* With a drover.conf no signal is set aside for a smart stop, so libdrover's own is used. */
static int stop_signal(const struct task *task)
{
    bool is_pgbouncer = task->admin->process->settings->is_pgbouncer;
    if (strcmp(task->argument, "wait_for_clients") == 0)
        return is_pgbouncer ? SIGTERM : SIGRTMAX - 1;
    if (strcmp(task->argument, "wait_for_servers") == 0)
        return is_pgbouncer ? SIGINT : SIGTERM;
    return SIGQUIT;
}

bool admin_shutdown(const struct task *task)
{
    int64_t *asked_at = &task->answer->progress[0];
    /* The supervisor of a daemon that has been replaced is not the one that the admin means. */
    if (drover_server_drain_reason(task->admin->server) == DROVER_DRAIN_UPGRADE)
        return !can_reload(task);
    if (!*asked_at) {
        *asked_at = clock_now_us();
        task_log(task, "SHUTDOWN");
        if (!signal_supervisor(task, stop_signal(task)))
            return true;
    }
    /* As with PgBouncer, the answer to a plain SHUTDOWN is the end of the connection. */
    return task->argument[0] || clock_now_us() - *asked_at > TASK_TIMEOUT_US;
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
    const struct shared *shared = task_shared(task);
    int64_t *progress = task->answer->progress;
    uint64_t id = strtoull(task->argument, NULL, 10);
    if (!progress[KILL_ASKED_AT]) {
        progress[KILL_ASKED_AT] = clock_now_us();
        progress[KILL_INDEX] = find_client(shared, id);
        if (progress[KILL_INDEX] < 0) {
            if (task_is_pgbouncers(task))
                answer_fail(task->answer, "42704", "client not found");
            else
                answer_fail(task->answer, "42704", "there is no client %s", task->argument);
            return true;
        }
        task_log(task, "disconnecting client");
    }
    struct ipc_message message = { IPC_KILL, (int32_t)progress[KILL_INDEX], id };
    const struct client_record *record = &shared->clients.records[message.index];
    if (record->id != id)
        return true;
    if (!progress[KILL_POSTED])
        progress[KILL_POSTED] = process_send(task->admin->process, record->process, message, -1);
    if (clock_now_us() - progress[KILL_ASKED_AT] < TASK_TIMEOUT_US)
        return false;
    answer_fail(task->answer, "55000", "the process of client %" PRIu64 " does not answer", id);
    return true;
}
