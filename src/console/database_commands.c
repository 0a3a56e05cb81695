#include "console/database_commands.h"

#include "admin/names.h"
#include "admin/snapshot.h"
#include "base/clock.h"

#define LOOK_PERIOD_US (20 * US_PER_MS)
enum { LOOKS_BETWEEN_REMINDERS = 50 };

enum { LOOKED_AT, LOOKS, CLEAR_LOOKS, PAUSE_BEGAN };

static bool refuse(const struct task *task, const char *sqlstate, const char *text)
{
    answer_fail(task->answer, sqlstate, "%s", text);
    return true;
}

/* NULL, and the command has failed, if memory ran out. */
static struct snapshot *look(const struct task *task)
{
    struct snapshot *snapshot = snapshot_take(task->admin);
    if (!snapshot)
        refuse(task, "53200", "out of memory");
    return snapshot;
}

/* Whether the argument is absent or a database that is served. `action` is for the error. */
static bool has_good_argument(const struct task *task, const char *action)
{
    const char *name = task->argument;
    if (task_is_pgbouncers(task) && strcmp(name, PGBOUNCER_DATABASE) == 0) {
        answer_fail(task->answer, "42809", "cannot %s admin db: %s", action, name);
        return false;
    }
    struct snapshot *snapshot = name[0] ? snapshot_take_routes(task->admin) : NULL;
    if (name[0] && !snapshot)
        refuse(task, "53200", "out of memory");
    if (snapshot &&
        (!posted_routes_find(&snapshot->posted, name) || strcmp(name, ANY_DATABASE) == 0))
        answer_fail(task->answer, "3D000", "no such database: %s", name_show(name).text);
    snapshot_free(snapshot);
    return !task->answer->sqlstate;
}

static bool concerns(const struct task *task, const struct pool_view *pool)
{
    return pool && (!task->argument[0] || strcmp(pool->name.database, task->argument) == 0);
}

static struct route_record *orders_for(const struct task *task, const char *name)
{
    struct route_record *orders = route_orders_to_change(task_shared(task), name);
    name_copy(orders->name, name);
    task_shared(task)->has_route_orders = true;
    return orders;
}

static void tell_everybody(const struct task *task)
{
    nodes_announce_change(task->admin->process);
}

/* For a command that waits for other processes. Their mailboxes may have lost the first message. */
static bool is_time_to_look(const struct task *task)
{
    int64_t *progress = task->answer->progress, now = clock_now_us();
    if (progress[LOOKS] && now - progress[LOOKED_AT] < LOOK_PERIOD_US)
        return false;
    progress[LOOKED_AT] = now;
    if (progress[LOOKS]++ % LOOKS_BETWEEN_REMINDERS == 0)
        tell_everybody(task);
    return true;
}

/* Those of a generation with other shared memory are in no snapshot, and close once they are free.
 */
static bool has_old_backends(const struct task *task)
{
    const struct shared *shared = task_shared(task);
    uint64_t database = hash_bytes(span_of_text(task->argument));
    for (uint32_t i = 0, count = shared->old_backend_count; i < count; i++)
        if (!task->argument[0] || shared->old_backends[i].database == database)
            return true;
    return false;
}

/*
 * True once there is no backend that the command waits for; `others` counts the rest. That takes
 * two clear looks in a row: at the first, a worker may not have heard of the command yet.
 */
static bool await_backends(const struct task *task,
                           bool (*is_awaited)(const struct task *, const struct backend_view *),
                           size_t *others)
{
    if (!is_time_to_look(task))
        return false;
    struct snapshot *snapshot = snapshot_take(task->admin);
    bool is_clear = snapshot && !has_old_backends(task);
    *others = 0;
    for (size_t i = 0; is_clear && i < snapshot->backend_count; i++) {
        if (concerns(task, snapshot->backends[i].pool)) {
            is_clear = !is_awaited(task, &snapshot->backends[i]);
            ++*others;
        }
    }
    snapshot_free(snapshot);
    int64_t *clear_looks = &task->answer->progress[CLEAR_LOOKS];
    *clear_looks = is_clear ? *clear_looks + 1 : 0;
    return *clear_looks >= 2;
}

/* PAUSE, SUSPEND and RESUME */

/* Says who has paused, so that giving up a PAUSE cannot end somebody else's. Never 0. */
static uint32_t pause_mark(const struct task *task)
{
    return (uint32_t)task->client->session.id << 1 | 1;
}

static _Atomic uint32_t *pause_flag(const struct task *task)
{
    return task->argument[0] ? &orders_for(task, task->argument)->paused
                             : &task_shared(task)->paused;
}

static bool may_pause(const struct task *task, const char *action)
{
    if (task_is_pgbouncers(task) && task_shared(task)->paused)
        return !refuse(task, "55000", "already suspended/paused");
    return has_good_argument(task, action);
}

/* PgBouncer's PAUSE waits for sessions to end too. It knows no pins, so it never waits for those.
 */
static bool delays_pause(const struct task *task, const struct backend_view *backend)
{
    return !backend->is_kept ||
           (task_is_pgbouncers(task) && backend->pool->mode == POOL_MODE_SESSION);
}

bool database_pause(const struct task *task)
{
    int64_t *progress = task->answer->progress;
    if (progress[LOOKS] == 0) {
        if (!may_pause(task, "pause"))
            return true;
        progress[PAUSE_BEGAN] =
            atomic_compare_exchange_strong(pause_flag(task), &(uint32_t){ 0 }, pause_mark(task));
        if (progress[PAUSE_BEGAN])
            task_log(task, "pausing");
    } else if (!*pause_flag(task)) {
        return refuse(task, "57014", "the pause was ended before it was complete");
    }
    size_t kept;
    if (!await_backends(task, delays_pause, &kept))
        return false;
    if (kept)
        answer_notice(task->answer,
                      "%zu backend%s open, for clients that cannot give theirs back: see SHOW %s",
                      kept, kept == 1 ? " stays" : "s stay",
                      task_is_pgbouncers(task) ? "SERVERS" : "BACKENDS");
    return true;
}

void database_abandon_pause(const struct task *task)
{
    /* A script may leave PgBouncer's PAUSE to itself, and count on the pause. */
    bool has_left = task->client->stream.at_end || client_is(task->client, CLIENT_STATE_CLOSED);
    uint32_t mark = pause_mark(task);
    if (!task->answer->progress[PAUSE_BEGAN] || (task_is_pgbouncers(task) && has_left) ||
        !atomic_compare_exchange_strong(pause_flag(task), &mark, 0))
        return;
    log_message(LEVEL_LOG,
                "resuming: PAUSE was cancelled, or its client left, before it was complete");
    tell_everybody(task);
}

bool database_suspend(const struct task *task)
{
    if (!may_pause(task, "suspend"))
        return true;
    task_shared(task)->paused = pause_mark(task);
    task_shared(task)->suspended = true;
    tell_everybody(task);
    task_log(task, "suspending");
    return true;
}

static void note_paused_database(const struct task *task)
{
    struct snapshot *snapshot = snapshot_take(task->admin);
    for (size_t i = 0; snapshot && i < snapshot->route_count; i++)
        if (snapshot->routes[i].paused)
            answer_notice(task->answer, "database %s is still paused: RESUME it by name",
                          name_show(snapshot->routes[i].name).text);
    snapshot_free(snapshot);
}

static void refuse_to_resume(const struct task *task)
{
    struct shown_name name = name_show(task->argument);
    if (!task_is_pgbouncers(task))
        answer_notice(task->answer, "%s was not paused", name.text[0] ? name.text : "droverd");
    else if (name.text[0])
        answer_fail(task->answer, "55000", "database %s is not paused", name.text);
    else
        refuse(task, "55000", "pooler is not paused/suspended");
}

bool database_resume(const struct task *task)
{
    const char *name = task->argument;
    /* A reload may have removed the name since it was paused. */
    if (!route_orders(task_shared(task), name)->paused && !has_good_argument(task, "resume"))
        return true;
    if (!name[0])
        task_shared(task)->suspended = false;
    if (atomic_exchange(pause_flag(task), 0) != 0) {
        tell_everybody(task);
        task_log(task, "resuming");
    } else {
        refuse_to_resume(task);
    }
    if (!name[0] && !task_is_pgbouncers(task))
        note_paused_database(task);
    return true;
}

/* RECONNECT and WAIT_CLOSE */

bool database_reconnect(const struct task *task)
{
    struct shared *shared = task_shared(task);
    struct snapshot *snapshot = has_good_argument(task, "reconnect") ? look(task) : NULL;
    if (!snapshot)
        return true;
    if (task->argument[0])
        orders_for(task, task->argument)->backend_epoch++;
    else
        shared->backend_epoch++;
    /* Their own processes would mark them too, but perhaps only after the admin's next command. */
    for (size_t i = 0; i < snapshot->backend_count; i++) {
        const struct backend_view *backend = &snapshot->backends[i];
        struct backend_record *record = &shared->backends.records[backend->index];
        if (concerns(task, backend->pool) && backend->activity != BACKEND_OPENING &&
            record->id == backend->id)
            record->is_outdated = true;
    }
    snapshot_free(snapshot);
    tell_everybody(task);
    task_log(task, task->argument[0] ? "closing, once they are free, the backends of"
                                     : "closing every backend once it is free");
    return true;
}

static bool is_outdated(const struct task *task, const struct backend_view *backend)
{
    (void)task;
    return backend->is_outdated;
}

bool database_wait_close(const struct task *task)
{
    size_t others;
    return (!task->answer->progress[LOOKS] && !has_good_argument(task, "wait in")) ||
           await_backends(task, is_outdated, &others);
}

/* KILL */

enum { KILL_LAST_ID = CLEAR_LOOKS, KILL_LEFT, KILL_PROGRESS_AT };

/* Returns how many are still there. Those that came later wait for RESUME. */
static int64_t kill_clients(const struct task *task, const struct snapshot *snapshot)
{
    int64_t left = 0;
    for (size_t i = 0; i < snapshot->client_count; i++) {
        const struct client_view *client = &snapshot->clients[i];
        if (!concerns(task, client->pool) ||
            client->id > (uint64_t)task->answer->progress[KILL_LAST_ID])
            continue;
        process_send(task->admin->process, client->process,
                     (struct ipc_message){ IPC_KILL, client->index, client->id }, -1);
        left++;
    }
    return left;
}

static void begin_kill(const struct task *task, const struct snapshot *snapshot)
{
    if (task->argument[0])
        orders_for(task, task->argument)->paused = pause_mark(task);
    for (size_t i = 0; !task->argument[0] && i < snapshot->route_count; i++)
        if (snapshot->routes[i].pool_count)
            orders_for(task, snapshot->routes[i].name)->paused = pause_mark(task);
    task->answer->progress[KILL_LAST_ID] = (int64_t)task_shared(task)->last_client_id;
    task_log(task, task->argument[0] ? "disconnecting the clients of, and pausing,"
                                     : "disconnecting every client, and pausing its database");
}

bool database_kill(const struct task *task)
{
    int64_t *progress = task->answer->progress;
    if (!progress[LOOKS]) {
        struct snapshot *snapshot = may_pause(task, "kill") ? look(task) : NULL;
        if (!snapshot)
            return true;
        begin_kill(task, snapshot);
        snapshot_free(snapshot);
    }
    struct snapshot *snapshot = is_time_to_look(task) ? look(task) : NULL;
    if (!snapshot)
        return task->answer->sqlstate != NULL;
    int64_t left = kill_clients(task, snapshot);
    snapshot_free(snapshot);
    if (left != progress[KILL_LEFT])
        progress[KILL_PROGRESS_AT] = progress[LOOKED_AT];
    progress[KILL_LEFT] = left;
    return !left ||
           (progress[LOOKED_AT] - progress[KILL_PROGRESS_AT] > TASK_TIMEOUT_US &&
            refuse(task, "55000", "a process with clients of that database does not answer"));
}

/* DISABLE and ENABLE */

static bool set_disabled(const struct task *task, bool disabled)
{
    const char *name = task->argument;
    if (!name[0])
        return refuse(task, "42601", "a database is required");
    if (route_orders(task_shared(task), name)->disabled ||
        has_good_argument(task, disabled ? "disable" : "enable")) {
        orders_for(task, name)->disabled = disabled;
        task_log(task, disabled ? "refusing new clients of" : "admitting new clients of");
    }
    return true;
}

bool database_disable(const struct task *task)
{
    return set_disabled(task, true);
}

bool database_enable(const struct task *task)
{
    return set_disabled(task, false);
}
