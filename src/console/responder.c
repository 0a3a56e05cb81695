#include "console/responder.h"

#include "console/admin_commands.h"
#include "console/database_commands.h"
#include "console/node_commands.h"
#include "console/pgbouncer_views.h"

#include <stdio.h>

static bool refuse_unknown(const struct task *task)
{
    if (task_is_pgbouncers(task))
        answer_fail(task->answer, "42601", "invalid command '%s', use SHOW HELP;",
                    name_show(task->value).text);
    else
        answer_fail(
            task->answer, "42601",
            "the console takes one of the commands of SHOW HELP at a time, and no other SQL");
    return true;
}

static bool refuse_lacking(const struct task *task)
{
    answer_fail(task->answer, "0A000", "droverd lacks this command of pgpool-II");
    return true;
}

static bool set_in_pgbouncer(const struct task *task)
{
    if (!pgbouncer_fixed_parameter(task->argument))
        return admin_set(task);
    answer_notice(task->answer, "SET ignored");
    return true;
}

static bool begin_transaction(const struct task *task)
{
    local_set_in_transaction(task->client, true);
    return true;
}

static bool end_transaction(const struct task *task)
{
    local_set_in_transaction(task->client, false);
    return true;
}

static bool deallocate(const struct task *task)
{
    if (task->argument[0] && !local_has_statement(task->client, task->argument))
        answer_fail(task->answer, "26000", "there is no prepared statement of that name");
    local_drop_statement(task->client, task->argument[0] ? task->argument : NULL);
    return true;
}

/* A verb has a view, or a tag and perhaps a step. */
static const struct meaning {
    const struct view *view;
    const char *tag;
    bool (*step)(const struct task *task);
    bool is_for_admins;
} meanings[VERB_COUNT] = {
    [VERB_UNKNOWN] = { .step = refuse_unknown },
    [VERB_POOL_NODES] = { .view = &pool_nodes_view },
    [VERB_POOL_PROCESSES] = { .view = &pool_processes_view },
    [VERB_POOL_POOLS] = { .view = &pool_pools_view },
    [VERB_POOL_STATUS] = { .view = &pool_status_view },
    [VERB_POOL_VERSION] = { .view = &pool_version_view },
    [VERB_PGPOOL_SHOW_GROUP] = { .view = &pool_status_view },
    [VERB_PGPOOL_SHOW] = { .view = &pgpool_show_view },
    [VERB_PGPOOL_OTHER] = { .step = refuse_lacking },
    [VERB_SHOW_DATABASES] = { .view = &databases_view },
    [VERB_SHOW_POOLS] = { .view = &pools_view },
    [VERB_SHOW_CLIENTS] = { .view = &clients_view },
    [VERB_SHOW_BACKENDS] = { .view = &backends_view },
    [VERB_SHOW_SUSPECTS] = { .view = &suspects_view },
    [VERB_SHOW_CHILDREN] = { .view = &children_view },
    [VERB_SHOW_STATS] = { .view = &stats_view },
    [VERB_SHOW_CONFIG] = { .view = &config_view },
    [VERB_SHOW_HELP] = { .view = &help_view },
    [VERB_RELOAD] = { .tag = "RELOAD", .step = admin_reload, .is_for_admins = true },
    [VERB_KILL_CLIENT] = { .tag = "KILL_CLIENT", .step = admin_kill_client, .is_for_admins = true },
    [VERB_SHUTDOWN] = { .tag = "SHUTDOWN", .step = admin_shutdown, .is_for_admins = true },
    [VERB_PAUSE] = { .tag = "PAUSE", .step = database_pause, .is_for_admins = true },
    [VERB_RESUME] = { .tag = "RESUME", .step = database_resume, .is_for_admins = true },
    [VERB_RECONNECT] = { .tag = "RECONNECT", .step = database_reconnect, .is_for_admins = true },
    [VERB_WAIT_CLOSE] = { .tag = "WAIT_CLOSE", .step = database_wait_close, .is_for_admins = true },
    [VERB_KILL] = { .tag = "KILL", .step = database_kill, .is_for_admins = true },
    [VERB_DISABLE] = { .tag = "DISABLE", .step = database_disable, .is_for_admins = true },
    [VERB_ENABLE] = { .tag = "ENABLE", .step = database_enable, .is_for_admins = true },
    [VERB_DETACH] = { .tag = "DETACH", .step = node_detach, .is_for_admins = true },
    [VERB_ATTACH] = { .tag = "ATTACH", .step = node_attach, .is_for_admins = true },
    [VERB_PGBOUNCER_SET] = { .tag = "SET", .step = set_in_pgbouncer },
    [VERB_SUSPEND] = { .tag = "SUSPEND", .step = database_suspend, .is_for_admins = true },
    [VERB_BEGIN] = { .tag = "BEGIN", .step = begin_transaction },
    [VERB_COMMIT] = { .tag = "COMMIT", .step = end_transaction },
    [VERB_ROLLBACK] = { .tag = "ROLLBACK", .step = end_transaction },
    [VERB_SET] = { .tag = "SET" },
    [VERB_DEALLOCATE] = { .tag = "DEALLOCATE", .step = deallocate },
    [VERB_DEALLOCATE_ALL] = { .tag = "DEALLOCATE ALL", .step = deallocate },
    [VERB_DISCARD_ALL] = { .tag = "DISCARD ALL", .step = deallocate },
};

static struct meaning meaning_of(const struct local_command *command)
{
    struct meaning meaning = meanings[command->code];
    if (command->code == VERB_PGBOUNCER_SET)
        meaning.is_for_admins = !pgbouncer_fixed_parameter(command->argument);
    if (command->code != VERB_PGBOUNCER_SHOW)
        return meaning;
    const struct view *view = pgbouncer_view(command->argument);
    return (struct meaning){ .view = view, .is_for_admins = view == &pgbouncer_fds_view };
}

/* The error for what is unknown repeats the text, which is kept as the value for that. */
static enum verb parse_for_pgbouncer(struct span text, struct local_command *command)
{
    enum verb verb = command_parse_pgbouncer(text, command->argument, command->value);
    if (verb != VERB_UNKNOWN && (verb != VERB_PGBOUNCER_SHOW || pgbouncer_view(command->argument)))
        return verb;
    (void)snprintf(command->value, sizeof command->value, "%.*s", (int)text.size,
                   (const char *)text.data);
    return VERB_UNKNOWN;
}

static bool recognize(void *context, const struct client *client, struct span text,
                      struct local_command *command)
{
    (void)context;
    enum verb verb = client->record->console == CONSOLE_PGBOUNCER
                         ? parse_for_pgbouncer(text, command)
                         : command_parse_with_value(text, command->argument, command->value);
    command->code = verb;
    const struct view *view = meaning_of(command).view;
    command->columns = view && column_count(view->columns) ? view->columns : NULL;
    /* The server has never heard of our statements, so it could not deallocate one. */
    return client_is(client, CLIENT_STATE_CONSOLE) || verb_is_pgpools(verb) ||
           (verb == VERB_DEALLOCATE && local_has_statement(client, command->argument));
}

/* By the settings in force, since a reload may have taken away what it had at its login. */
static enum console_rights rights_of(const struct task *task)
{
    const struct client_record *record = task->client->record;
    if (record->is_own_user)
        return RIGHTS_ADMIN;
    enum console_rights rights = shared_settings_rights_of(task->admin->settings, record->user);
    bool is_open =
        record->is_console && task->client->process->settings->auth_type == AUTH_TYPE_ANY;
    return rights == RIGHTS_NONE && is_open ? RIGHTS_STATS : rights;
}

static bool may_begin(const struct task *task, const struct meaning *meaning)
{
    enum console_rights rights = rights_of(task);
    if (rights == RIGHTS_NONE && task->client->record->is_console)
        answer_fail(task->answer, "42501", "this user is no longer in admin_users or stats_users");
    else if (meaning->is_for_admins && rights != RIGHTS_ADMIN)
        answer_fail(task->answer, "42501", "admin access needed%s",
                    task_is_pgbouncers(task) ? "" : ": stats_users may only run SHOW");
    return !task->answer->sqlstate;
}

static void show(const struct task *task, const struct view *view)
{
    const struct client *client = task->client;
    const char *user = client->record->user;
    bool sees_all = rights_of(task) != RIGHTS_NONE;
    struct snapshot *snapshot = snapshot_take(task->admin);
    struct question question = { .snapshot = snapshot,
                                 .process = client->process,
                                 .posted = task->admin->settings,
                                 .argument = task->argument,
                                 .database = client->pool ? client->pool->owner.key.database : NULL,
                                 .only_user = sees_all ? NULL : user };
    if (snapshot)
        view->fill(&question, task->answer);
    else
        answer_fail(task->answer, "53200", "out of memory");
    snapshot_free(snapshot);
}

static bool take_step(const struct task *task, const struct meaning *meaning)
{
    /* A command that has begun is finished, even a RELOAD that removes its own user. */
    if (!task->answer->tag && !may_begin(task, meaning))
        return true;
    task->answer->tag = meaning->view ? "SHOW" : meaning->tag;
    if (meaning->view)
        show(task, meaning->view);
    return !meaning->step || meaning->step(task);
}

static bool run(void *context, struct client *client, const struct local_command *command,
                struct answer *answer)
{
    struct meaning meaning = meaning_of(command);
    struct task task = { context, client, command->argument, command->value, answer };
    if (!take_step(&task, &meaning))
        return false;
    /* PgBouncer has one SQLSTATE for every error but that of a reload. */
    if (task_is_pgbouncers(&task) && answer->sqlstate && strcmp(answer->sqlstate, "F0000") != 0)
        answer->sqlstate = "08P01";
    return true;
}

static void abandon(void *context, struct client *client, const struct local_command *command,
                    struct answer *answer)
{
    if (command->code == VERB_PAUSE)
        database_abandon_pause(
            &(struct task){ context, client, command->argument, command->value, answer });
}

const struct responder admin_responder = { recognize, run, abandon };
