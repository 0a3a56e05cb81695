/*
 * guard.c - a pgpool-style server: preforked children, each with its own PostgreSQL connection. It
 * logs how long each statement takes, and refuses DROP TABLE.
 *
 *     guard 6432 localhost 5432 [NAME=VALUE]...
 *     psql -h localhost -p 6432
 */
#include <drover/proxy.h>

#include <stdio.h>
#include <string.h>

/* One statement may hold several commands. Their kinds are free of comments and letter case. */
static void check_statement(drover_session *session, drover_statement *statement)
{
    const char *kind;
    while ((kind = drover_statement_next_command(statement)))
        if (strcmp(kind, "DROP TABLE") == 0)
            drover_statement_refuse(statement, "42501", "%s may not drop tables here",
                                    drover_session_user(session));
}

static void log_duration(drover_session *session, const char *text, int64_t microseconds,
                         const char *sqlstate)
{
    drover_session_log(session, "duration: %.3f ms  %s: %s", (double)microseconds / 1000,
                       sqlstate ? "failed statement" : "statement", text);
}

int main(int argc, char **argv)
{
    if (argc < 4) {
        fputs("usage: guard PORT BACKEND_HOST BACKEND_PORT [NAME=VALUE]...\n", stderr);
        return 2;
    }
    drover_proxy *proxy = drover_proxy_new(NULL);
    if (!proxy)
        return 1;

    drover_proxy_set(proxy, "port", argv[1]);
    drover_proxy_set(proxy, "backend_hostname0", argv[2]);
    drover_proxy_set(proxy, "backend_port0", argv[3]);
    /* PostgreSQL checks the passwords. Set up TLS before you listen beyond localhost. */
    drover_proxy_set(proxy, "allow_clear_text_frontend_auth", "on");

    /* Any of droverd's settings may follow, such as serialize_accept=off. */
    for (int i = 4; i < argc; i++) {
        char name[64];
        int length = (int)strcspn(argv[i], "=");
        snprintf(name, sizeof name, "%.*s", length, argv[i]);
        drover_proxy_set(proxy, name, argv[i][length] ? argv[i] + length + 1 : "");
    }

    drover_proxy_on_statement(proxy, check_statement);
    drover_proxy_on_statement_end(proxy, log_duration);

    int status = drover_proxy_run(proxy);
    drover_proxy_free(proxy);
    return status;
}
