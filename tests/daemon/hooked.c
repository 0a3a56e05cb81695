/*
 * hooked.c - droverd with every hook of <drover/proxy.h>, for test_hooks.py. Each hook logs what it
 * is told. $HOOKS, if set, names the only ones to set.
 */
#include <drover/proxy.h>

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool start_child(drover_proxy *proxy)
{
    drover_proxy_log(proxy, "hook start|%s|%d", (const char *)drover_proxy_data(proxy), getpid());
    return !getenv("FAIL_IF") || access(getenv("FAIL_IF"), F_OK) != 0;
}

static void exit_child(drover_proxy *proxy)
{
    drover_proxy_log(proxy, "hook exit|%d", getpid());
}

/* The database "to_NAME" leads to the route NAME. */
static void judge_login(drover_session *session)
{
    const char *database = drover_session_database(session);
    const char *certificate = drover_session_certificate_name(session);
    char host[NI_MAXHOST] = "local";
    if (drover_session_address(session)->sa_family != AF_UNIX)
        getnameinfo(drover_session_address(session), sizeof(struct sockaddr_storage), host,
                    sizeof host, NULL, 0, NI_NUMERICHOST);
    drover_session_log(session, "hook login|%s|%s|%s|%s|%s", drover_session_user(session), database,
                       host, drover_session_has_tls(session) ? "tls" : "plain",
                       certificate ? certificate : "");
    if (drover_session_is_moving(session))
        drover_session_log(session, "hook arrived|%s", drover_session_user(session));
    drover_session_set_data(session, calloc(1, sizeof(int)));
    if (strcmp(drover_session_user(session), "other") == 0)
        drover_session_refuse(session, "28000", "not %s, not now", "you");
    if (strncmp(database, "to_", 3) == 0)
        drover_session_set_route(session, database + 3);
}

static void end_client(drover_session *session)
{
    int *statements = drover_session_data(session);
    drover_session_log(session, "hook end|%s|%d", drover_session_user(session),
                       statements ? *statements : -1);
    if (drover_session_is_moving(session))
        drover_session_log(session, "hook left|%s", drover_session_user(session));
    free(statements);
}

static void judge_statement(drover_session *session, drover_statement *statement)
{
    const char *text = drover_statement_text(statement), *kind;
    int *statements = drover_session_data(session);
    if (statements)
        ++*statements;
    drover_session_log(session, "hook statement|%zu|%.60s", strlen(text), text);
    if (strstr(text, "refuse all"))
        drover_statement_refuse(statement, "bad", "%s %s", "it's 100% n\xc3\xb6! \\ \xff", text);
    while ((kind = drover_statement_next_command(statement))) {
        size_t size;
        const char *command = drover_statement_command_text(statement, &size);
        if (strcmp(kind, "DROP TABLE") == 0)
            drover_statement_refuse(statement, "42501", "the hook says no");
        else if (memmem(command, size, "forbidden", strlen("forbidden")))
            drover_statement_refuse(statement, "42P01", "the hook says no");
    }
}

static void end_statement(drover_session *session, const char *text, int64_t microseconds,
                          const char *sqlstate)
{
    drover_session_log(session, "hook ran|%.60s|%s|%lld", text, sqlstate ? sqlstate : "ok",
                       (long long)microseconds);
}

static void end_transaction(drover_session *session, int64_t microseconds,
                            enum drover_outcome outcome)
{
    static const char *const names[] = { [DROVER_COMMITTED] = "committed",
                                         [DROVER_ROLLED_BACK] = "rolled back",
                                         [DROVER_FAILED] = "failed",
                                         [DROVER_PREPARED] = "prepared",
                                         [DROVER_CUT_OFF] = "cut off" };
    drover_session_log(session, "hook transaction|%s|%lld", names[outcome],
                       (long long)microseconds);
}

static bool wants(const char *hook)
{
    return !getenv("HOOKS") || strstr(getenv("HOOKS"), hook);
}

int main(int argc, char **argv)
{
    static char data[] = "data";
    drover_proxy *proxy = drover_proxy_new(data);
    if (!proxy)
        return 1;
    if (getenv("SET_NAME"))
        drover_proxy_set(proxy, getenv("SET_NAME"), getenv("SET_VALUE"));
    if (getenv("SET_FILE"))
        drover_proxy_set_file(proxy, getenv("SET_FILE"));
    drover_proxy_on_child_start(proxy, wants("start") ? start_child : NULL);
    drover_proxy_on_child_exit(proxy, wants("exit") ? exit_child : NULL);
    drover_proxy_on_login(proxy, wants("login") ? judge_login : NULL);
    drover_proxy_on_client_end(proxy, wants("end") ? end_client : NULL);
    drover_proxy_on_statement(proxy, wants("statement") ? judge_statement : NULL);
    drover_proxy_on_statement_end(proxy, wants("ran") ? end_statement : NULL);
    drover_proxy_on_transaction_end(proxy, wants("transaction") ? end_transaction : NULL);
    int status = drover_proxy_main(proxy, argc, argv);
    drover_proxy_free(proxy);
    return status;
}
