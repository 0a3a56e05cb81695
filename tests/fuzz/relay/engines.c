#include "engines.h"

#include "../support.h"
#include "base/clock.h"
#include "console/command.h"
#include "hooks/hooks.h"
#include "login/startup_packet.h"
#include "monitor/user_lookup.h"
#include "proxy/engine.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_ENGINES = 3 };

/* With no pool_wait_timeout, a client that is forgotten hangs for all to see. */
static const char common_settings[] = "backend_hostname0 = '/nowhere'\nbackend_sslmode = disable\n"
                                      "pool_mode = transaction\nadmin_users = admin\n"
                                      "pool_wait_timeout = 0\npool_size = 2\nmax_pool = 2\n"
                                      "max_prepared_statements = 2\nuse_io_uring = off\n";
static const char rules[] = "local all scram scram-sha-256\nlocal all md5 md5\n"
                            "local all ann trust\nlocal all all password\n";
static const char passwords[] = "ann:pw\nmd5:pw\nscram:pw\nlookup:pw\n";

static struct setup {
    uint8_t letter;
    enum process_role role;
    unsigned engine_count;
    const char *settings;
    char file[FUZZ_PATH_SIZE];
    struct config_source source;
    struct config *config;
} setups[] = {
    { 't', PROCESS_WORKER, 1, .settings = "" },
    { 'w', PROCESS_WORKER, 2, .settings = "max_backend_connections = 3\n" },
    { 'b', PROCESS_WORKER, 1, .settings = "batch_reads = on\npool_size = 1\n" },
    { 'k', PROCESS_WORKER, 1, .settings = "" }, /* with an application's hooks */
    { 's', PROCESS_CHILD, MAX_ENGINES, .settings = "" },
    { 'h', PROCESS_WORKER, 1, .settings = "enable_pool_hba = on\nauth_user = lookup\n" },
    { 'l', PROCESS_WORKER, 1,
      .settings = "pool_size = 1\npool_wait_timeout = 1\nmax_waiting_clients = 2\n"
                  "client_idle_limit = 3\nclient_idle_in_transaction_limit = 2\n"
                  "connection_life_time = 1\nmax_prepared_bytes_per_client = 1kB\n" },
};

static int64_t now_us = 1000 * US_PER_S;
static const struct setup *running;
static struct event_base *base;
static struct shared *shared;
static struct engine *engines[MAX_ENGINES];
static struct process monitor;
static struct user_lookup *lookup;

/* In place of the C library's, for libevent too. The wall clock is left to libFuzzer. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    if (clock_id != CLOCK_MONOTONIC && clock_id != CLOCK_MONOTONIC_COARSE)
        return (int)syscall(SYS_clock_gettime, clock_id, tp);
    *tp = timespec_from_us(++now_us);
    return 0;
}

void engines_prepare(void)
{
    static char hba_file[FUZZ_PATH_SIZE], passwd_file[FUZZ_PATH_SIZE];
    if (*hba_file)
        return;
    log_configure(&(struct log_options){ .line_prefix = "", .syslog_ident = "" });
    fuzz_make_file(span_of_text(rules), hba_file);
    fuzz_make_file(span_of_text(passwords), passwd_file);
    for (struct setup *setup = setups; setup < setups + ARRAY_LENGTH(setups); setup++) {
        struct buffer text = { 0 };
        struct problems problems = { 0 };
        buffer_printf(&text, "%spool_passwd = '%s'\n%s", common_settings, passwd_file,
                      setup->settings);
        fuzz_make_file(buffer_span(&text), setup->file);
        setup->source =
            (struct config_source){ .settings.file = setup->file, .hba_file = hba_file };
        setup->config = config_load(&setup->source, NULL, &problems);
        if (!setup->config)
            fuzz_fail(problems_first_error(&problems), __FILE__, __LINE__);
        problems_free(&problems);
        buffer_free(&text);
    }
}

static const struct setup *setup_for(uint8_t letter)
{
    const struct setup *setup = setups + ARRAY_LENGTH(setups) - 1;
    while (setup > setups && setup->letter != letter)
        setup--;
    return setup;
}

/* The console's grammar, with one made-up view for all that shows something. */
static bool recognize(void *context, const struct client *client, struct span text,
                      struct local_command *command)
{
    static const struct column columns[] = {
        { NULL, COLUMN_TEXT },
        { "n", COLUMN_INT8 },
        { "s", COLUMN_FLOAT8 },
        { "b", COLUMN_BOOL },
        { 0 },
    };
    (void)context;
    enum verb verb = command_parse(text, command->argument);
    command->code = verb;
    command->columns = verb != VERB_UNKNOWN && verb <= VERB_SHOW_HELP ? columns : NULL;
    return client_is(client, CLIENT_STATE_CONSOLE) || verb_is_pgpools(verb) ||
           (verb == VERB_DEALLOCATE && local_has_statement(client, command->argument));
}

static bool run(void *context, struct client *client, const struct local_command *command,
                struct answer *answer)
{
    (void)context;
    enum verb verb = command->code;
    answer->tag = verb == VERB_EMPTY ? NULL : "DONE";
    for (int row = 0; command->columns && row < 3; row++) {
        answer_text(answer, command->argument);
        answer_int(answer, -row);
        answer_seconds(answer, row);
        row ? answer_bool(answer, row == 1) : answer_null(answer);
    }
    if (verb == VERB_UNKNOWN)
        answer_fail(answer, "42601", "no such command");
    else if (verb == VERB_BEGIN || verb == VERB_COMMIT)
        local_set_in_transaction(client, verb == VERB_BEGIN);
    else if (verb >= VERB_DEALLOCATE)
        local_drop_statement(client, command->argument[0] ? command->argument : NULL);
    return verb != VERB_PAUSE || ++answer->progress[0] > 3;
}

static void abandon(void *context, struct client *client, const struct local_command *command,
                    struct answer *answer)
{
    (void)context, (void)client, (void)command, (void)answer;
}

static void on_monitors_message(void *context, const struct ipc_message *message, struct span body,
                                int fd)
{
    (void)context, (void)fd;
    user_lookup_take_message(lookup, message, body);
}

static void judge_statement(drover_session *session, drover_statement *statement)
{
    (void)session;
    for (const char *kind; (kind = drover_statement_next_command(statement));)
        if (strcmp(kind, "DROP TABLE") == 0)
            drover_statement_refuse(statement, "42501", "%s", drover_statement_text(statement));
}

static void end_statement(drover_session *session, const char *text, int64_t microseconds,
                          const char *sqlstate)
{
    (void)session;
    REQUIRE(strlen(text) <= 255 && microseconds >= 0 && (!sqlstate || strlen(sqlstate) <= 5));
}

static void end_transaction(drover_session *session, int64_t microseconds,
                            enum drover_outcome outcome)
{
    (void)session;
    REQUIRE(microseconds >= 0 && outcome <= DROVER_CUT_OFF);
}

static struct hooks hooks = { .statement = judge_statement,
                              .statement_end = end_statement,
                              .transaction_end = end_transaction };

void engines_start(uint8_t setup)
{
    static const struct responder responder = { .recognize = recognize,
                                                .run = run,
                                                .abandon = abandon };

    running = setup_for(setup);
    base = event_base_new();
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(base && shared != MAP_FAILED && shared_init(shared));
    REQUIRE(process_init(
        &monitor, &(struct process_setup){ base, PROCESS_HELPER, running->config, shared, { 0 } },
        on_monitors_message, NULL));
    REQUIRE((lookup = user_lookup_new(&monitor)));
    shared->monitor_mailbox = monitor.mailbox.name;
    for (unsigned i = 0; i < running->engine_count; i++) {
        struct process_setup process = {
            .base = base, .role = running->role, .config = running->config, .shared = shared
        };
        engines[i] =
            engine_new(&(struct engine_setup){ .process = process, .responder = &responder });
        REQUIRE(engines[i]);
        engines[i]->relay.hooks = setup == 'k' ? &hooks : NULL;
    }
}

void engines_reload(uint8_t setup)
{
    shared->logins_changed_at = clock_now_us();
    for (unsigned i = 0; i < running->engine_count; i++)
        if (running->role == PROCESS_WORKER || !engines[i]->process.holds)
            engine_reload(engines[i], setup_for(setup)->config);
}

void engines_serve(int fd, unsigned preferred)
{
    static const struct sockaddr_storage address = { .ss_family = AF_UNIX };
    for (unsigned i = 0; i < running->engine_count; i++) {
        /* A child takes one client at a time. The first that is free has the warm backends. */
        bool session = running->role == PROCESS_CHILD;
        struct engine *engine = engines[session ? i : preferred % running->engine_count];
        if (!engine->process.draining && !(session && engine->process.holds)) {
            startup_packet_serve(&engine->logins, fd, (const struct sockaddr *)&address,
                                 span_of(NULL, 0));
            return;
        }
    }
    close(fd);
}

void engines_turn(void)
{
    REQUIRE(event_base_loop(base, EVLOOP_NONBLOCK) >= 0);
}

void engines_pass_time(int64_t us)
{
    now_us += us;
}

void engines_expire(void)
{
    engine_drain(engines[0], DEPARTURE_END, true);
}

bool engines_is_at_rest(void)
{
    for (unsigned i = 0; i < running->engine_count; i++)
        if (engines[i]->relay.clients || engines[i]->process.holds ||
            engines[i]->commands.unread_bytes)
            return false;
    return shared_count_clients(shared) == 0 && shared_count_statement_bytes(shared) == 0;
}

static bool is_unowned(const _Atomic pid_t *owners, int32_t count)
{
    while (count > 0 && !owners[count - 1])
        count--;
    return count == 0;
}

#define IS_EMPTY(table) is_unowned((table).owners, table_used(table))

void engines_stop(void)
{
    bool at_rest = engines_is_at_rest();
    for (unsigned i = 0; i < running->engine_count; i++)
        engine_free(engines[i]);
    REQUIRE(hooks.held_bytes == 0);
    user_lookup_free(lookup);
    process_destroy(&monitor);
    REQUIRE(IS_EMPTY(shared->clients) && IS_EMPTY(shared->pools) && IS_EMPTY(shared->processes));
    REQUIRE(IS_EMPTY(shared->backends) || !at_rest);
    munmap(shared, sizeof *shared);
    event_base_free(base);
}
