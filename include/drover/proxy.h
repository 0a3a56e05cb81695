/*
 * drover/proxy.h - a PostgreSQL pooler as a library: all of droverd, with hooks for your own rules.
 *
 * The application makes a drover_proxy, gives it settings and hooks, and runs it. The calling
 * process becomes the supervisor, which forks the children: by default preforked ones behind the
 * accept gate, each with one client and its own backends; with pool_mode = transaction, evented
 * workers with many clients each. Logins, TLS, cancel requests, signals, reloads, upgrades and the
 * console are as droverd's manual describes them. examples/guard.c is a whole program.
 *
 * Throughout:
 *  - Strings that are passed in are copied. A string that is returned lasts until the hook returns,
 *    unless it says otherwise. No pointer may be NULL, unless it says so.
 *  - One proxy runs in a process, once. Only the thread that runs it may call these functions.
 *    What <drover/server.h> says of signals, threads and starting programs holds here too.
 *  - Hooks run in the children, each of which has its own copy of the application's memory. While a
 *    hook runs, its child does nothing else: in a worker, a hook that waits holds up many clients.
 *  - Clients of the console reach no hook.
 *  - A later release may add values to the end of an enum.
 */
#ifndef DROVER_PROXY_H
#define DROVER_PROXY_H

#include <drover/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct drover_proxy drover_proxy;
typedef struct drover_session drover_session;     /* one client, from its login to its end */
typedef struct drover_statement drover_statement; /* the SQL of one Query or Parse message */

#define DROVER_MAX_STATEMENT (64 * 1024 * 1024) /* bytes; see drover_proxy_on_statement() */

/* ---- Setting up and running ----------------------------------------------------------------- */

/* `data` is the application's own, and may be NULL. Returns NULL if memory is short. */
drover_proxy *drover_proxy_new(void *data);
void drover_proxy_free(drover_proxy *proxy); /* NULL is allowed; not from a hook */
void *drover_proxy_data(const drover_proxy *proxy);

/*
 * Give one of droverd's settings a value, as its option -c does, or name the file of settings. A
 * value from a call wins over the file, which is read at the start and at each reload.
 * pool_hba.conf and pool_passwd are looked for beside the file, or else in the current directory.
 *
 * Names and values are checked together when the proxy starts, which also fails if one of these
 * calls has run out of memory. Call them before that.
 */
void drover_proxy_set(drover_proxy *proxy, const char *name, const char *value);
void drover_proxy_set_file(drover_proxy *proxy, const char *path);

/*
 * Serve in the foreground until stopped, or until upgraded and drained. Returns an exit status for
 * main(): 0, or 1 if it could not start, and has then printed every reason on stderr. Only the
 * supervisor returns.
 *
 * An upgrade runs the program again with the same arguments. For titles in ps, call
 * drover_enable_titles() of <drover/server.h> first in main().
 */
int drover_proxy_run(drover_proxy *proxy);

/*
 * In place of drover_proxy_run(): do what these arguments would make droverd do. That is to start,
 * --check, status, reload, upgrade or stop, with all of its options. -c wins over
 * drover_proxy_set(), and -f over drover_proxy_set_file(); with neither -f nor that call, the file
 * is droverd's own, if there is one. Returns an exit status: 0, 1, or 2 for a mistake in the
 * arguments. After a start without -n, both the caller and, at its end, the supervisor return.
 *
 * It shows titles in ps, in the memory of the arguments and the environment. So copy whatever you
 * have taken from argv or getenv() before this call, if you need it afterwards.
 */
int drover_proxy_main(drover_proxy *proxy, int argc, char **argv);

/*
 * Write one line to the proxy's log, at level LOG, in any hook. Control characters are escaped, so
 * a client's text cannot forge a line. The second names the client, as log_line_prefix asks.
 */
__attribute__((format(printf, 2, 3))) void drover_proxy_log(const drover_proxy *proxy,
                                                            const char *format, ...);
__attribute__((format(printf, 2, 3))) void drover_session_log(const drover_session *session,
                                                              const char *format, ...);

/* ---- Hooks: set them before the proxy runs. One that is not set costs nothing --------------- */

/*
 * A child or worker starts: open here what it needs for itself. If this returns false, the process
 * ends, and another is tried after a pause. An upgrade first tries one that serves nobody. The exit
 * hook runs in each that has started, after its last client's end, unless it is killed.
 */
typedef bool drover_child_start_hook(drover_proxy *proxy);
typedef void drover_child_exit_hook(drover_proxy *proxy);
void drover_proxy_on_child_start(drover_proxy *proxy, drover_child_start_hook *hook);
void drover_proxy_on_child_exit(drover_proxy *proxy, drover_child_exit_hook *hook);

/*
 * A client has said who it is and which database it wants. The hook may refuse it, choose its
 * route, or just return to admit it. A client that is admitted has yet to pass pool_hba.conf and to
 * give its password, so its user's name is only a claim until its first statement.
 */
typedef void drover_session_hook(drover_session *session);
void drover_proxy_on_login(drover_proxy *proxy, drover_session_hook *hook);

/*
 * A client's session has ended, however it did; also one that was refused, or whose password was
 * wrong. Free its data here. `session` is gone when the hook returns.
 */
void drover_proxy_on_client_end(drover_proxy *proxy, drover_session_hook *hook);

/*
 * A client has sent a Query or a Parse, and nothing of it has gone to the server. The hook allows
 * it by returning, or calls drover_statement_refuse(). It sees each such message once and whole,
 * also those that the proxy answers itself, and those of a pipeline that an error will skip. A
 * prepared statement is seen when it is parsed, and not each time that it runs. A FunctionCall
 * message has no SQL, and is not seen.
 *
 * The proxy itself refuses, without the hook, a message that is malformed (08P01), longer than
 * DROVER_MAX_STATEMENT (54000), or that would make one process hold over 512 MB of them (53200).
 */
typedef void drover_statement_hook(drover_session *session, drover_statement *statement);
void drover_proxy_on_statement(drover_proxy *proxy, drover_statement_hook *hook);

/*
 * A Query or an Execute has been answered, or a statement has failed before its Execute. `text` is
 * its first 255 bytes; or "" if it is not known, as for a cursor or statement that SQL has made, or
 * one that is not among the last 1,024 that the client has used. `sqlstate` is NULL if all went
 * well. The time runs from its arrival, or from the end of the one before it in a pipeline, and
 * includes any wait for a backend.
 */
typedef void drover_statement_end_hook(drover_session *session, const char *text,
                                       int64_t microseconds, const char *sqlstate);
void drover_proxy_on_statement_end(drover_proxy *proxy, drover_statement_end_hook *hook);

enum drover_outcome {
    DROVER_COMMITTED,
    DROVER_ROLLED_BACK, /* as the client asked */
    DROVER_FAILED,      /* rolled back after an error */
    DROVER_PREPARED,    /* by PREPARE TRANSACTION */
    DROVER_CUT_OFF,     /* the session has ended first; a COMMIT that was sent may have worked */
};

/*
 * A transaction has ended: a block, or statements outside of one. The time runs from the arrival of
 * its first statement. What a procedure commits by itself is not seen.
 */
typedef void drover_transaction_end_hook(drover_session *session, int64_t microseconds,
                                         enum drover_outcome outcome);
void drover_proxy_on_transaction_end(drover_proxy *proxy, drover_transaction_end_hook *hook);

/* ---- A session: in any hook that is given it ------------------------------------------------ */

drover_proxy *drover_session_proxy(const drover_session *session);

/* The application's own pointer; NULL at first. */
void drover_session_set_data(drover_session *session, void *data);
void *drover_session_data(const drover_session *session);

/* As the client gave them. They last as long as the session. */
const char *drover_session_user(const drover_session *session);
const char *drover_session_database(const drover_session *session);

/* Of AF_INET, AF_INET6 or AF_UNIX; the last has no path. It lasts as long as the session. */
const struct sockaddr *drover_session_address(const drover_session *session);

bool drover_session_has_tls(const drover_session *session);

/* The common name of the client's certificate, if ssl_ca_cert has signed that; or else NULL. It
 * lasts as long as the session. */
const char *drover_session_certificate_name(const drover_session *session);

/*
 * An upgrade, or the recycling of a worker, moves clients to another process between transactions.
 * Your pointer cannot go along. So the client_end hook runs in the old process and the login hook
 * in the new one, and in those two calls this is true. The login hook may still refuse the client,
 * but its route stays. If the old program had no hooks, it has kept no certificate's name, and the
 * database is the route's name.
 */
bool drover_session_is_moving(const drover_session *session);

/*
 * In the login hook: send the client this FATAL error, and close it. The first refusal counts. An
 * `sqlstate` has five digits or capitals, or else XX000 is sent. The message is UTF-8, and is cut
 * to 1,000 bytes.
 */
__attribute__((format(printf, 3, 4))) void
drover_session_refuse(drover_session *session, const char *sqlstate, const char *format, ...);

/*
 * In the login hook: serve the client as if it had asked for the database `name`, which is looked
 * up under [databases] if the settings have that section. A name that is not served fails the login
 * (3D000). pool_hba.conf still goes by the name that the client gave.
 */
void drover_session_set_route(drover_session *session, const char *name);

/* ---- A statement: in the statement hook ----------------------------------------------------- */

/* All of its text, in the client's encoding. */
const char *drover_statement_text(const drover_statement *statement);

/*
 * Step to the next of its commands, at first to the first, and return its kind. Returns NULL after
 * the last, and after a refusal. The text is split where PostgreSQL would split it; one that cannot
 * be, for a dollar quote's tag of over 126 bytes, is refused (54000).
 *
 * The kind is the command's first word in capitals, whatever comments, parentheses and letter case
 * it has: "SELECT", "TRUNCATE"; or "" if it starts with no word.
 *  - CREATE, ALTER and DROP come with the object's type, and without options such as TEMP, UNIQUE
 *    and OR REPLACE: "DROP TABLE", "CREATE INDEX", "ALTER MATERIALIZED VIEW", "DROP OWNED".
 *  - Synonyms are one kind: "BEGIN" (START), "COMMIT" (END), "ROLLBACK" (ABORT), "SELECT" (TABLE,
 *    VALUES), "ANALYZE" (ANALYSE), "CREATE ROLE" (USER, GROUP).
 *  - These are kinds of their own: "ROLLBACK TO", "PREPARE TRANSACTION", "COMMIT PREPARED" and
 *    "ROLLBACK PREPARED".
 * The kind does not say what runs within: "WITH", "EXPLAIN", "PREPARE", "DO" and any function that
 * is called can hold other commands. Only PostgreSQL's privileges stop a user who means harm.
 * The string lasts until the next call.
 */
const char *drover_statement_next_command(drover_statement *statement);

/* That command's part of the text, which has no terminator of its own. Before the first command
 * and after the last, all of the text. */
const char *drover_statement_command_text(const drover_statement *statement, size_t *size);

/*
 * Fail the statement with this error, as if PostgreSQL had raised it at the present command; or at
 * its start, if there is no present command. So the commands before it run, and are rolled back
 * unless they commit; the rest never reach the server. An open transaction fails, and a pipeline is
 * skipped up to its Sync. If something fails earlier, or the transaction has failed already, the
 * client gets the server's error for that instead. The arguments are as for
 * drover_session_refuse(), and the first refusal counts.
 */
__attribute__((format(printf, 3, 4))) void
drover_statement_refuse(drover_statement *statement, const char *sqlstate, const char *format, ...);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
