#include "console/responder.h"

#include "console/admin_commands.h"
#include "console/command.h"
#include "console/view.h"

static bool refuse_unknown(const struct task *task)
{
    answer_fail(task->answer, "42601",
                "the console takes one of the commands of SHOW HELP at a time, and no other SQL");
    return true;
}

static bool refuse_lacking(const struct task *task)
{
    answer_fail(task->answer, "0A000", "droverd lacks this command of pgpool-II");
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
    [VERB_SHOW_POOLS] = { .view = &pools_view },
    [VERB_SHOW_CLIENTS] = { .view = &clients_view },
    [VERB_SHOW_BACKENDS] = { .view = &backends_view },
    [VERB_SHOW_SUSPECTS] = { .view = &suspects_view },
    [VERB_SHOW_CHILDREN] = { .view = &children_view },
    [VERB_SHOW_STATS] = { .view = &stats_view },
    [VERB_SHOW_CONFIG] = { .view = &config_view },
    [VERB_SHOW_HELP] = { .view = &help_view },
    [VERB_RELOAD] = { .tag = "RELOAD", .step = admin_reload },
    [VERB_RECONNECT] = { .tag = "RECONNECT", .step = admin_reconnect },
    [VERB_KILL_CLIENT] = { .tag = "KILL_CLIENT", .step = admin_kill_client },
    [VERB_PAUSE] = { .tag = "PAUSE", .step = admin_pause },
    [VERB_RESUME] = { .tag = "RESUME", .step = admin_resume },
    [VERB_BEGIN] = { .tag = "BEGIN", .step = begin_transaction },
    [VERB_COMMIT] = { .tag = "COMMIT", .step = end_transaction },
    [VERB_ROLLBACK] = { .tag = "ROLLBACK", .step = end_transaction },
    [VERB_SET] = { .tag = "SET" },
    [VERB_DEALLOCATE] = { .tag = "DEALLOCATE", .step = deallocate },
    [VERB_DEALLOCATE_ALL] = { .tag = "DEALLOCATE ALL", .step = deallocate },
    [VERB_DISCARD_ALL] = { .tag = "DISCARD ALL", .step = deallocate },
};

static bool recognize(void *context, const struct client *client, struct span text,
                      struct local_command *command)
{
    (void)context;
    enum verb verb = command_parse(text, command->argument);
    command->code = verb;
    command->columns = meanings[verb].view ? meanings[verb].view->columns : NULL;
    /* The server has never heard of our statements, so it could not deallocate one. */
    return client_is(client, CLIENT_STATE_CONSOLE) || verb_is_pgpools(verb) ||
           (verb == VERB_DEALLOCATE && local_has_statement(client, command->argument));
}

static void show(const struct task *task, const struct view *view)
{
    const struct client *client = task->client;
    const char *user = client->record->user;
    bool is_admin = client_is(client, CLIENT_STATE_CONSOLE) ||
                    string_list_has(&client->process->settings->admin_users, user);
    struct snapshot *snapshot = snapshot_take(task->admin);
    struct question question = { .snapshot = snapshot,
                                 .process = client->process,
                                 .posted = task->admin->settings,
                                 .argument = task->argument,
                                 .only_user = is_admin ? NULL : user };
    if (snapshot)
        view->fill(&question, task->answer);
    else
        answer_fail(task->answer, "53200", "out of memory");
    snapshot_free(snapshot);
}

static bool run(void *context, struct client *client, const struct local_command *command,
                struct answer *answer)
{
    const struct meaning *meaning = &meanings[command->code];
    struct task task = { context, client, command->argument, answer };
    answer->tag = meaning->view ? "SHOW" : meaning->tag;
    if (meaning->view)
        show(&task, meaning->view);
    return !meaning->step || meaning->step(&task);
}

static void abandon(void *context, struct client *client, const struct local_command *command,
                    const struct answer *answer)
{
    if (command->code == VERB_PAUSE)
        admin_abandon_pause(context, client, answer);
}

const struct responder admin_responder = { recognize, run, abandon };
