/*
 * drover/server.h - a preforked server without the thundering herd.
 *
 * A server is made of processes in four roles. The supervisor, which is the process that calls
 * drover_server_run(), opens the listeners and keeps the others alive. Children serve clients:
 * one at a time (blocking), or many on a libevent base (evented). The lobby takes the arrivals
 * while every blocking child is busy. Helpers run whatever else the application needs.
 * The application fills a drover_config, sets hooks on a drover_server, and runs it.
 *
 * Throughout:
 *  - A function that returns int gives 0 or a negative errno value, unless it says otherwise.
 *  - Times are milliseconds, of CLOCK_MONOTONIC unless it says otherwise.
 *  - Strings and bytes that are passed in are copied. What a _new() function returns is yours to
 *    free; any other pointer or descriptor that is returned is borrowed, unless it says otherwise.
 *  - No pointer may be NULL, unless it says so.
 *  - One server runs in a process, and only the thread that runs it may pass it, or its clients, to
 *    these functions: not a signal handler, nor a process that a hook has forked.
 *  - Every hook runs after privileges were dropped, except the log hook, which may run before.
 *  - A later release may add values to the end of any enum but drover_phase. Expect roles, states,
 *    reasons and levels that you do not know.
 *
 * Signals to the supervisor, unless drover_server_set_signal() says otherwise: SIGHUP reloads,
 * SIGUSR1 reopens logs, SIGUSR2 upgrades, SIGTERM stops once the clients are done, SIGINT and
 * SIGQUIT stop at once. They may be sent to the whole process group. In every process the library
 * owns those (SIGUSR1 stays blocked), and ignores SIGPIPE. In the supervisor it owns SIGCHLD too,
 * and reaps every child process, so wait for one of your own within the hook that forks it; any
 * other thread there must block all signals. It leaves all other signals alone; a blocking child
 * waits at the gate with the mask that its start hook left. When the server begins to drain, system
 * calls are interrupted as under SA_RESTART; when it stops at once, as without.
 *
 * A program that a hook starts would inherit the ignored and the blocked signals. Start it with
 * posix_spawn(), POSIX_SPAWN_SETSIGDEF for all signals and POSIX_SPAWN_SETSIGMASK for none, and not
 * with system() or popen().
 */
#ifndef DROVER_SERVER_H
#define DROVER_SERVER_H

#include <drover/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct event_base;

typedef struct drover_config drover_config;
typedef struct drover_server drover_server;
typedef struct drover_client drover_client;
typedef struct drover_snapshot drover_snapshot;

#define DROVER_MAX_LISTENERS 64 /* sockets of one server, its helpers' included */
#define DROVER_MAX_NOTE 16384   /* bytes; see drover_client_queue() */

/* ---- Settings ------------------------------------------------------------------------------- */

enum drover_serialize { DROVER_SERIALIZE_AUTO, DROVER_SERIALIZE_ON, DROVER_SERIALIZE_OFF };

enum drover_lock {
    DROVER_LOCK_POSIX, /* a semaphore per child; the child that became idle last goes next */
    DROVER_LOCK_SYSV,  /* one System V semaphore; children take turns */
    DROVER_LOCK_EPOLL, /* EPOLLEXCLUSIVE, and no lock */
};

enum drover_management { DROVER_MANAGE_STATIC, DROVER_MANAGE_DYNAMIC };

/* Defaults are in brackets. "Restart": a reload leaves it as it is, and its message says so. */
enum drover_setting {
    /* 1 to 16384 [32]: the number of children, or their ceiling if dynamic. Blocking children that
     * still serve a client for an older generation count too. */
    DROVER_NUM_INIT_CHILDREN,
    /* enum drover_serialize [AUTO]: AUTO serializes with more children than the threshold. Evented
     * children ignore these three: they always accept in turn, the least loaded first. */
    DROVER_SERIALIZE_ACCEPT,
    DROVER_SERIALIZE_ACCEPT_THRESHOLD, /* [32] */
    DROVER_ACCEPT_LOCK,                /* enum drover_lock [POSIX] */
    /* Recycle a child after this many clients [0: never]. */
    DROVER_CHILD_MAX_CONNECTIONS,
    /* Recycle a child that has served, and then had no client for this long [0: never]. */
    DROVER_CHILD_LIFE_TIME,
    /* enum drover_management [STATIC]. Evented children are always static. */
    DROVER_PROCESS_MANAGEMENT_MODE,
    DROVER_MIN_SPARE_CHILDREN, /* from 1 [5] */
    DROVER_MAX_SPARE_CHILDREN, /* if dynamic, no less than the minimum [10] */
    /* How long a blocking child is idle before each idle tick [1000; 0: only on request]. */
    DROVER_IDLE_INTERVAL,
    /* How long a smart stop or an upgrade waits for clients [60000; 0: for ever]. */
    DROVER_SHUTDOWN_TIMEOUT,
    /* How long DROVER_PHASE_EXPIRED lasts [2000]. */
    DROVER_SHUTDOWN_GRACE,
    /* How long a client may wait in the lobby, from its arrival [30000; 0: for ever]. */
    DROVER_WAIT_TIMEOUT,
    /* How many clients may wait for a busy child [1000; 0: none]. */
    DROVER_MAX_WAITING_CLIENTS,
    /* How many arrivals the arrival hook may have undecided, from 1 [256]. */
    DROVER_MAX_ARRIVALS,
    /* The length of each listener's queue in the kernel, from 1 [4096]. */
    DROVER_LISTEN_BACKLOG,
    /* 1: blocking children get non-blocking descriptors, as evented ones always do [0]. */
    DROVER_NONBLOCKING_CLIENTS,
    /* 1: children are evented [0]. Restart. */
    DROVER_EVENTED,
    /* 1: run in the background; see drover_server_run() [0]. A reload ignores it. */
    DROVER_DETACH,
    /* The permissions of Unix sockets [0777]. Restart. */
    DROVER_UNIX_SOCKET_MODE,
    /* A child or the lobby that stays in one hook or callback for this long, without a call of
     * drover_server_heartbeat(), is logged, killed and replaced [0: never]. A blocking child's
     * connection hook lasts as long as its client. In an evented process what counts is one turn of
     * the loop, and the kill may come a quarter of this time late. */
    DROVER_CLIENT_TIMEOUT,
    /* Recycle a child that has served, and has more than this many bytes of anonymous memory
     * resident (RssAnon in /proc) [0: never]. It looks after each client; if evented, also once a
     * second. No client is cut off for it. */
    DROVER_CHILD_MAX_MEMORY,
    /* 0 to 100 [0]: each child raises DROVER_CHILD_MAX_CONNECTIONS and DROVER_CHILD_LIFE_TIME by a
     * random share of up to this many percent, so that they are not all recycled together. */
    DROVER_CHILD_RECYCLE_JITTER,
    /* 1: after an upgrade, DROVER_PHASE_EXPIRED has no end, so each old process lives for as long
     * as it has work, or until the server is stopped [0]. */
    DROVER_PATIENT_UPGRADE,
    /* 1: other servers of the same user may listen on the same TCP ports, by SO_REUSEPORT, and the
     * kernel spreads new connections over them. Helpers' sockets are not shared [0]. Restart. */
    DROVER_REUSE_PORT,
};

/* NULL or "" unsets one, which is the default. All need a restart. */
enum drover_text_setting {
    DROVER_PID_FILE,          /* locked while the server runs, and removed when it stops */
    DROVER_RUN_AS_USER,       /* whom the server becomes, once it has bound its sockets */
    DROVER_UNIX_SOCKET_GROUP, /* a name or a number */
};

/*
 * A config holds the defaults at first; NULL if memory is short. The drover_config functions may be
 * called in any process and thread. Each fails with -EINVAL for a bad value or a setting that this
 * release does not know, or -ENOMEM. The config also remembers its first failure, and a start or
 * reload with it is refused with a message that names the cause, so checking each call is optional.
 */
drover_config *drover_config_new(void);
void drover_config_free(drover_config *config); /* NULL is allowed */
int drover_config_set(drover_config *config, enum drover_setting setting, int64_t value);
int drover_config_set_text(drover_config *config, enum drover_text_setting setting,
                           const char *value);

/*
 * Listen on TCP. `host` is an address, a name (all its addresses) or "*" (every interface); a
 * family that the machine lacks is passed over. With port 0 the kernel chooses; see
 * drover_server_port(). Clients inherit TCP_NODELAY and SO_KEEPALIVE. If systemd passes sockets
 * (LISTEN_FDS), children accept from those instead.
 *
 * A reload opens the listeners that are new, or else is refused, and closes those that are gone.
 * If it changes any, or a name, every child and the lobby are recycled; if it changes a socket of
 * drover_config_bind(), every helper is. Clients that are being served, or that wait, carry on.
 */
int drover_config_listen(drover_config *config, const char *host, int port);

/*
 * Listen on a Unix socket. A stale socket file is replaced; anything else there is an error.
 * After a leading '@' comes an abstract name, which has no file and no permissions.
 */
int drover_config_listen_unix(drover_config *config, const char *path);

/*
 * Accept from a listening stream socket (else -EINVAL). The server duplicates `fd` when it starts,
 * and gives the socket O_NONBLOCK, TCP_NODELAY and SO_KEEPALIVE; the original stays yours. The
 * server keeps the socket and its name over reloads and upgrades, without being told again.
 */
int drover_config_adopt(drover_config *config, int fd);

/*
 * Name the listener that one of those three calls has just added, for drover_client_listener(). A
 * name has 1 to 31 bytes and no colon; listeners may share one. Sockets from systemd have the first
 * 31 bytes of their FileDescriptorName. Fails with -EINVAL if there is no such listener.
 */
int drover_config_name_listener(drover_config *config, const char *name);

/*
 * Bind TCP sockets for the helpers, with the listeners and in the same way. No child accepts from
 * them. Helpers find them by `name`, of 1 to 31 bytes and without a colon, with
 * drover_server_socket().
 */
int drover_config_bind(drover_config *config, const char *name, const char *host, int port);

/* Up to 256 MB that a reload carries to the reload hooks; a start ignores them. `payload` may be
 * NULL if `size` is 0. */
int drover_config_set_payload(drover_config *config, const void *payload, size_t size);

/* ---- Setting a server up: call these before drover_server_run() ----------------------------- */

enum drover_role {
    DROVER_ROLE_SUPERVISOR,
    DROVER_ROLE_CHILD,
    DROVER_ROLE_LOBBY,
    DROVER_ROLE_HELPER,
};

/* `data` is the application's own, and may be NULL. Returns NULL if memory is short. */
drover_server *drover_server_new(void *data);
void drover_server_free(drover_server *server); /* NULL is allowed; not from a hook */

/*
 * Reserve `size` bytes of zeroed memory that all processes share; untouched pages cost nothing. An
 * upgraded server inherits it, at another address, so it must hold no pointers. An upgrade to a
 * binary with another size or version fails, unless both use drover_server_on_area_change(). The
 * version also stands for the format of notes.
 * There is one area: a second call replaces the first. If it cannot be mapped, the start fails.
 */
void drover_server_reserve_area(drover_server *server, size_t size, uint32_t version);

/*
 * Add a helper: a process with a libevent base, which is restarted (with back-off) when it ends.
 * Fails with -EINVAL (empty, or over 31 bytes), -EEXIST or -ENOSPC (over 16 helpers).
 */
int drover_server_add_helper(drover_server *server, const char *name);

enum drover_signal_action {
    DROVER_SIGNAL_NONE, /* the library leaves the signal alone, in every process */
    DROVER_SIGNAL_IGNORE,
    DROVER_SIGNAL_RELOAD,
    DROVER_SIGNAL_UPGRADE,
    DROVER_SIGNAL_STOP_SMART, /* sent to a child, the lobby or a helper alone, it recycles that */
    DROVER_SIGNAL_STOP_FAST,
    DROVER_SIGNAL_REOPEN_LOGS,
    DROVER_SIGNAL_HOOK,       /* see drover_server_on_signal() */
    DROVER_SIGNAL_STOP_DRAIN, /* as STOP_SMART, and see drover_server_stop_is_prompt() */
};

/*
 * Choose what a signal to the supervisor does. The other processes ignore it, unless it stops them.
 * They keep SIGUSR1 for the library, whatever it does in the supervisor. The library needs another
 * signal for each kind of stop: if you leave it none, it takes SIGRTMAX-1 (smart) or SIGRTMAX-2.
 *   -EINVAL  no such signal or action; those two; DROVER_SIGNAL_NONE for SIGUSR1; or SIGKILL,
 *            SIGSTOP, SIGCHLD, SIGPIPE, SIGABRT, SIGBUS, SIGFPE, SIGILL or SIGSEGV
 *   -EBUSY   the server runs, or has run
 */
int drover_server_set_signal(drover_server *server, int signal_number,
                             enum drover_signal_action action);

/*
 * Let the server's processes show titles in ps: "PROGRAM: child" and the like, or what
 * drover_server_set_title() says. A title is written over the program's arguments and environment,
 * so this moves those, and updates argv and environ. Call it first in main(), before a thread
 * exists and before anything keeps a pointer from argv or getenv(). Fails with -ENOMEM.
 */
int drover_enable_titles(void);

/* ---- Hooks ---------------------------------------------------------------------------------- */

/* Set them before drover_server_run(). All but the connection hook are optional, and NULL unsets
 * one. A hook for a role that does not have such a hook is never called. */

enum drover_log_level { DROVER_LOG_DEBUG, DROVER_LOG_INFO, DROVER_LOG_WARNING, DROVER_LOG_ERROR };

/*
 * One line without a newline, in the process that logs; it lasts for the call. The server may not
 * be running yet, or any more: ask it only for its data and role. Without this hook nothing is
 * printed.
 */
typedef void drover_log_hook(drover_server *server, enum drover_log_level level, const char *line);
void drover_server_on_log(drover_server *server, drover_log_hook *hook);

/* A ready-made log hook: all but debug lines go to stderr, each in one write. */
void drover_log_to_stderr(drover_server *server, enum drover_log_level level, const char *line);

/*
 * A process of this role starts. Return 0, or drover_server_fail(). In the supervisor it runs with
 * the sockets bound and the area mapped, before the first fork, and failure fails the start. Any
 * other process that fails is tried again, with back-off. An upgrade first tries one child, which
 * starts and exits without serving; if that fails, so does the upgrade. A forked process may change
 * its user here and nowhere later, if the supervisor can still signal it; DROVER_LOCK_SYSV then
 * does not work.
 */
typedef int drover_start_hook(drover_server *server);
void drover_server_on_start(drover_server *server, enum drover_role role, drover_start_hook *hook);

/*
 * A process of this role, which started well, is about to end. Its base, if any, still exists. All
 * but the supervisor then flush stdio and call _exit(), so no atexit() handler runs; in a program
 * with LeakSanitizer they check for leaks first.
 */
typedef void drover_hook(drover_server *server);
void drover_server_on_exit(drover_server *server, enum drover_role role, drover_hook *hook);

/*
 * A child has a client. The descriptor is yours to close; `client` lasts until the hook returns.
 * A blocking child serves the client and returns. An evented child adds it to its base, returns,
 * and calls drover_server_connection_ended() once it is done with it, which may be at once.
 */
typedef void drover_client_hook(drover_server *server, drover_client *client);
void drover_server_on_connection(drover_server *server, drover_client_hook *hook);

/*
 * The idle tick of a blocking child, at the gate or not. Ticks begin after the child's first
 * client, and come every DROVER_IDLE_INTERVAL; see also drover_server_schedule_idle().
 */
void drover_server_on_idle(drover_server *server, drover_hook *hook);

/*
 * In the supervisor: a reload was asked for. `next` holds the defaults: fill it completely and
 * return 0, or refuse with drover_server_fail(). The library frees `next`, and may still refuse it,
 * so switch to the new settings only in the supervisor's reload hook. Without this hook, reloads
 * are refused.
 */
typedef int drover_configure_hook(drover_server *server, drover_config *next);
void drover_server_on_configure(drover_server *server, drover_configure_hook *hook);

/* In the configure hook: your setting `name` has changed, but keeps its old value until a restart.
 * The reload's message lists it, with the library's own of that kind. */
void drover_server_needs_restart(drover_server *server, const char *name);

/*
 * A reload took effect. The supervisor hears first, and processes forked after that inherit its
 * memory and hear nothing. A busy blocking child hears after its client, and only of the latest
 * reload; all others hear at once, and before their next client. `payload` lasts for the call,
 * and is NULL if `size` is 0.
 */
typedef void drover_reload_hook(drover_server *server, const void *payload, size_t size);
void drover_server_on_reload(drover_server *server, enum drover_role role,
                             drover_reload_hook *hook);

/*
 * In the supervisor: a reload was refused, by the configure hook or by the library, and the old
 * settings stay. Every reload ends in either this hook or the supervisor's reload hook. One that
 * comes during a stop or an upgrade ends here without a call of the configure hook. `message` is
 * the line that is logged and that drover_control() gives; it lasts for the call.
 */
typedef void drover_reload_refused_hook(drover_server *server, const char *message);
void drover_server_on_reload_refused(drover_server *server, drover_reload_refused_hook *hook);

/*
 * In an evented child, the lobby or a helper: the phase, or the reason for it, has changed; ask
 * drover_server_phase(). A phase may be skipped. The process ends once it is past RUNNING and has
 * no connection, arrival, waiter or hold left, or when this hook returns in phase STOPPING.
 */
void drover_server_on_phase(drover_server *server, enum drover_role role, drover_hook *hook);

/*
 * In the supervisor: a child, lobby or helper has ended, however it did. Those of an older
 * generation are reported to their own supervisor, or here if that was killed.
 */
typedef void drover_reaped_hook(drover_server *server, pid_t pid);
void drover_server_on_reaped(drover_server *server, drover_reaped_hook *hook);

/* In the reaped hook: the status from waitpid(), for WIFEXITED() and the like; or -1 if the process
 * was another supervisor's, which alone could know. */
int drover_server_reaped_status(const drover_server *server);

/*
 * Let an upgrade change the area's size or version. As any upgrade begins, `save` runs in the old
 * supervisor, and writes to the file `fd` what must survive, in a form that other versions can
 * read. If the new server cannot inherit the area it gets a zeroed one, and `restore` runs in its
 * supervisor, before the start hook, with those bytes. Each returns 0, or drover_server_fail(),
 * which fails the upgrade. The old generation keeps the old area. Notes still pass from it to the
 * new one, so they need a version of their own.
 */
typedef int drover_save_hook(drover_server *server, int fd);
typedef int drover_restore_hook(drover_server *server, const void *saved, size_t size);
void drover_server_on_area_change(drover_server *server, drover_save_hook *save,
                                  drover_restore_hook *restore);

/* In the supervisor's loop, and not in a handler: a signal with DROVER_SIGNAL_HOOK has come. */
typedef void drover_signal_hook(drover_server *server, int signal_number);
void drover_server_on_signal(drover_server *server, drover_signal_hook *hook);

/*
 * In every process of every generation: open the log files again, as after a rotation. Processes
 * that are forked later inherit the supervisor's. A busy blocking child hears when it calls
 * drover_server_phase(), or else after its client; all others at once, and before another client.
 */
void drover_server_on_reopen_logs(drover_server *server, drover_hook *hook);

/*
 * In the lobby: a client arrived while every child was busy. Look at it without blocking, on the
 * lobby's base, and end with drover_client_queue() or drover_client_take(), now or later. Until
 * then `client` lasts, and you keep its descriptor, which is non-blocking, open. An arrival that
 * stays undecided for DROVER_WAIT_TIMEOUT (at least a second, at most a minute), or for a second
 * when DROVER_MAX_ARRIVALS is reached or the server stops, has its socket shut down, which reads as
 * a hang-up. Without this hook every arrival is queued.
 */
void drover_server_on_arrival(drover_server *server, drover_client_hook *hook);

enum drover_refusal {
    DROVER_REFUSED_TIMEOUT,  /* DROVER_WAIT_TIMEOUT passed */
    DROVER_REFUSED_TOO_MANY, /* DROVER_MAX_WAITING_CLIENTS were waiting already */
    DROVER_REFUSED_STOPPING, /* the server is stopping */
};

/*
 * In the lobby: tell a client why it is not served, without blocking. The descriptor is yours to
 * close; `client` lasts until the hook returns. Without this hook the descriptor is just closed.
 * Closing with input unread would reset the connection, and could lose your answer. So if the hook
 * closes the descriptor, the library shuts down the sending side, and discards input until the
 * client hangs up, for up to two seconds. To answer later, keep this very descriptor open.
 */
typedef void drover_refusal_hook(drover_server *server, drover_client *client,
                                 enum drover_refusal reason);
void drover_server_on_refusal(drover_server *server, drover_refusal_hook *hook);

/*
 * In the lobby: a client that was queued is leaving the queue: `passed_on` to a child or to the
 * next lobby, or else refused or hung up. Its descriptor is not yours; `client` lasts until the
 * hook returns. The hook may run before drover_client_queue() returns, more than once for a client
 * that is passed on and comes back, and for one that another lobby had queued.
 */
typedef void drover_dequeue_hook(drover_server *server, drover_client *client, bool passed_on);
void drover_server_on_dequeue(drover_server *server, drover_dequeue_hook *hook);

/* ---- Running -------------------------------------------------------------------------------- */

/*
 * Run until stopped, or until upgraded and drained; once for each server. `config` stays yours and
 * must not change meanwhile. Only the supervisor returns: 0, or why it could not start, with the
 * text in drover_server_error():
 *   -EINVAL      a bad config, nothing to listen on, or no connection hook
 *   -EADDRINUSE  another program listens there
 *   -EEXIST      another server has locked the pid file
 *   -EBUSY       this server has run before
 *   or what the supervisor's start hook returned, or the error of a system call
 *
 * With DROVER_DETACH the supervisor is a new process in a session of its own, and the caller
 * returns as soon as that serves or has failed. The supervisor keeps the working directory, and
 * stdout and stderr if they are regular files. It returns from here too, after it has stopped;
 * drover_server_supervisor() is 0 in the caller alone.
 *
 * An upgrade runs the same command line again, in the current directory, with the program that is
 * then at its path: so do not call chdir(), or overwrite argv by yourself. Under systemd
 * (NOTIFY_SOCKET) readiness, reloads, stops and the new main pid are reported.
 */
int drover_server_run(drover_server *server, const drover_config *config);

/* After drover_server_run() or drover_server_fail(): why it failed, or "". Lasts until the next of
 * those, or until the server is freed. */
const char *drover_server_error(const drover_server *server);

/* In a start or configure hook, or before drover_server_run(): record why it fails. Returns
 * -ECANCELED, for the hook to return. */
__attribute__((format(printf, 2, 3))) int drover_server_fail(drover_server *server,
                                                             const char *format, ...);

/*
 * For a program that gives up before drover_server_run(), over bad settings perhaps: if an upgrade
 * started it, tell the old server why. Otherwise this does nothing.
 */
void drover_decline_upgrade(const char *reason);

/* ---- Inside a running server: any process, unless it says otherwise ------------------------- */

/* These three may be asked at any time. The supervisor is this generation's; 0 before it runs. */
void *drover_server_data(const drover_server *server);
enum drover_role drover_server_role(const drover_server *server);
pid_t drover_server_supervisor(const drover_server *server);

/* 1 after a fresh start, and higher after each upgrade: then area and sockets are inherited. It
 * may be asked before drover_server_run(). */
uint32_t drover_server_generation(const drover_server *server);

/* The shared area, until this process's exit hook has returned; NULL if none was reserved. */
void *drover_server_area(const drover_server *server);

/* Whether a newer generation has taken over with another area than this process has. */
bool drover_server_area_is_superseded(const drover_server *server);

/* This helper's name; NULL in other roles. */
const char *drover_server_helper_name(const drover_server *server);

/* The base of an evented child, the lobby or a helper; NULL elsewhere. The library runs it and
 * frees it. It has one priority. */
struct event_base *drover_server_base(const drover_server *server);

/* The port of the first TCP listener; 0 if there is none. */
int drover_server_port(const drover_server *server);

/*
 * In a helper, or in the supervisor's start hook: the index-th non-blocking socket bound under
 * `name`, or -ENOENT. Stop watching it in the phase hook: the library closes it after that. Give a
 * dup() to whatever would close it.
 * With a NULL name, in the supervisor's start or reload hook: the index-th listener. Clients
 * inherit most of its socket options, which is cheaper than to set those on each.
 */
int drover_server_socket(const drover_server *server, const char *name, size_t index);

enum drover_phase {
    DROVER_PHASE_RUNNING,
    DROVER_PHASE_DRAINING, /* no new clients come; those that are here may finish */
    DROVER_PHASE_EXPIRED,  /* the deadline has passed: close each client at its next safe point */
    DROVER_PHASE_STOPPING, /* end now; SIGKILL follows in two seconds */
};

enum drover_drain_reason {
    DROVER_DRAIN_NONE,
    DROVER_DRAIN_RECYCLE, /* this process alone, as after drover_server_retire(); no deadline */
    DROVER_DRAIN_UPGRADE,
    DROVER_DRAIN_STOP,
    DROVER_DRAIN_ORPHANED, /* the supervisor died; no deadline */
};

/* This process's phase, which only moves forward. It clears drover_server_phase_fd(). */
enum drover_phase drover_server_phase(drover_server *server);

/* Why the phase is not RUNNING. It can change, as when a stop overtakes an upgrade. */
enum drover_drain_reason drover_server_drain_reason(const drover_server *server);

/*
 * Whether the server stops by DROVER_COMMAND_STOP_DRAIN or DROVER_SIGNAL_STOP_DRAIN: close each
 * client at its next safe point, without waiting for DROVER_PHASE_EXPIRED. Phases and deadlines are
 * those of a smart stop, which this one may overtake; that counts as a change of the reason.
 */
bool drover_server_stop_is_prompt(const drover_server *server);

/*
 * In a blocking child: a descriptor that turns readable when the phase may have changed. Watch it
 * while serving, and then call drover_server_phase(); never read or close it. It is the same for
 * the child's whole life, and may stay in an epoll set. Fails with -EMFILE, -ENFILE or -ENOMEM, or
 * with -EINVAL in any other process.
 */
int drover_server_phase_fd(drover_server *server);

/*
 * In any hook of a blocking child: the next idle tick comes in `delay`, or as soon after as the
 * child is idle. That replaces the interval for one tick. With a negative `delay` there is none
 * until the child has had another client.
 */
void drover_server_schedule_idle(drover_server *server, int64_t delay);

/* In a blocking child: an idle tick as soon as it is idle. Safe in a signal handler. */
void drover_server_request_idle(drover_server *server);

/* In any hook or callback: this process is not hung, and DROVER_CLIENT_TIMEOUT begins anew. It
 * makes no system call, and is safe in a signal handler and in any thread. */
void drover_server_heartbeat(drover_server *server);

/*
 * In a child, the lobby or a helper, but not in the start hook: recycle this process. A blocking
 * child ends when the hook returns; any other drains, with DROVER_DRAIN_RECYCLE.
 */
void drover_server_retire(drover_server *server);

/*
 * Show "PROGRAM: TEXT" for this process in ps, cut to 255 bytes or to the room that the arguments
 * and the environment had. Control characters become '?'. Every user of the machine can read it. It
 * makes no system call, and does nothing without drover_enable_titles().
 */
__attribute__((format(printf, 2, 3))) void drover_server_set_title(drover_server *server,
                                                                   const char *format, ...);

/*
 * A descriptor that turns readable, and stays so, when this process must stop at once
 * (DROVER_PHASE_STOPPING). It is for code that waits without knowing the server, in any thread;
 * never read or close it. Fails with -ESRCH outside a child, the lobby or a helper, or with
 * -EMFILE, -ENFILE or -ENOMEM.
 */
int drover_stop_fd(void);

/* In a child: one connection (the current one, if blocking) does not count as a client served. */
void drover_server_discount_client(drover_server *server);

/* In an evented child, once for each call of the connection hook: that connection has ended. */
void drover_server_connection_ended(drover_server *server);

/* In an evented child, the lobby or a helper: while holds outnumber releases, a draining process
 * lives on, until phase STOPPING. */
void drover_server_hold(drover_server *server);
void drover_server_release(drover_server *server);

/*
 * In a child or lobby that drains for an upgrade or for recycling: send a copy of the socket `fd`,
 * with a note, to a process that is running. A child's goes to a child's connection hook, ahead of
 * any waiter. A lobby's goes to the next lobby's arrival hook, or to a child if there is no lobby.
 * It has no address, no listener and no timeout, and is closed if the server stops first. From now
 * on a blocking child does not count against DROVER_NUM_INIT_CHILDREN, so there is room for one
 * that takes it. `note` may be NULL if `size` is 0. -EAGAIN    too many are on their way; try again
 * later -EMSGSIZE  the note is longer than DROVER_MAX_NOTE -EINVAL    this process has another
 * role, phase or reason or the error of a system call
 */
int drover_server_pass_on(drover_server *server, int fd, const void *note, size_t size);

/* ---- Clients: for as long as their hook says, which also bounds the pointers returned ------- */

/* The connected socket, with FD_CLOEXEC. Each hook says whose it is. */
int drover_client_fd(const drover_client *client);

/* The peer of the socket that was accepted, even if the lobby queued another descriptor. `size`
 * may be NULL. */
const struct sockaddr *drover_client_address(const drover_client *client, socklen_t *size);

/* The name that its listener had when the client was accepted; "" if none. */
const char *drover_client_listener(const drover_client *client);

/* What was written about it when it was queued or passed on; else NULL and size 0. Not aligned. */
const void *drover_client_note(const drover_client *client, size_t *size);

/* How long ago the lobby took this client; 0 if it came straight from a listener. */
int64_t drover_client_waited(const drover_client *client);

/*
 * In the lobby: let an arrival wait for a child, in the order of arrival. `fd` is its own
 * descriptor, or another socket (then its own stays yours). Remove your events from `fd` first: it
 * now belongs to the library, and `client` is gone. A waiter that hangs up is closed. The refusal
 * hook may run before this returns. Fails, changing nothing, with -EMSGSIZE (DROVER_MAX_NOTE) or
 * -ENOMEM. `note` may be NULL if `size` is 0. Not from the refusal or dequeue hook.
 */
int drover_client_queue(drover_client *client, int fd, const void *note, size_t size);

/* In the lobby: keep an arrival, to serve it or to close it. The descriptor is yours, and `client`
 * is gone. Use drover_server_hold() if the lobby must stay for it. */
void drover_client_take(drover_client *client);

/* ---- The scoreboard ------------------------------------------------------------------------- */

enum drover_state {
    DROVER_STATE_STARTING,
    DROVER_STATE_IDLE,
    DROVER_STATE_BUSY,     /* a child with at least one client */
    DROVER_STATE_DRAINING, /* takes no new clients; a blocking child, once it has passed one on */
    DROVER_STATE_EXITING,
};

enum drover_field {
    DROVER_FIELD_PID,
    DROVER_FIELD_ROLE, /* enum drover_role */
    DROVER_FIELD_GENERATION,
    DROVER_FIELD_STATE,      /* enum drover_state */
    DROVER_FIELD_START_TIME, /* milliseconds since 1970 */
    DROVER_FIELD_SERVED,     /* clients, the present ones included */
    DROVER_FIELD_OPEN,       /* a child's connections; the lobby's waiters */
    DROVER_FIELD_WASTED_WAKEUPS,
    DROVER_FIELD_ACCEPTING, /* 1 for the child that holds the gate, if there is such a thing */
    /* Since when a child has had a client without a break, in milliseconds since 1970; else 0. */
    DROVER_FIELD_BUSY_SINCE,
};

/* Counters run from the fresh start, through recycling and upgrades. */
enum drover_total {
    DROVER_TOTAL_ACCEPTS,
    DROVER_TOTAL_WASTED_WAKEUPS, /* a child woke for a client and found none */
    DROVER_TOTAL_RECYCLED,
    DROVER_TOTAL_CRASHED,
    DROVER_TOTAL_QUEUED, /* clients that have had to wait in the lobby */
    DROVER_TOTAL_REFUSED,
    DROVER_TOTAL_WAITING,     /* now */
    DROVER_TOTAL_OLDEST_WAIT, /* now; 0 if nobody waits */
    DROVER_TOTAL_TIMED_OUT,   /* killed for DROVER_CLIENT_TIMEOUT; they count as crashed too */
};

/*
 * Copy the scoreboard: every process of every role and generation, in no stated order. It takes no
 * lock, so values may be an instant apart. Call it in any process of a running server. Returns NULL
 * if memory is short or the server is not running. The copy may be read in any thread, and may
 * outlive the server.
 */
drover_snapshot *drover_snapshot_new(const drover_server *server);
void drover_snapshot_free(drover_snapshot *snapshot); /* NULL is allowed */
size_t drover_snapshot_count(const drover_snapshot *snapshot);

/* Both give -1 for an index, field or total that does not exist. */
int64_t drover_snapshot_field(const drover_snapshot *snapshot, size_t index,
                              enum drover_field field);
int64_t drover_snapshot_total(const drover_snapshot *snapshot, enum drover_total total);

/* ---- Steering a server from another process ------------------------------------------------- */

enum drover_command {
    DROVER_COMMAND_RELOAD,
    DROVER_COMMAND_UPGRADE,
    DROVER_COMMAND_STOP_SMART,  /* once the clients are done */
    DROVER_COMMAND_STOP_FAST,   /* at once */
    DROVER_COMMAND_REOPEN_LOGS, /* answered once the supervisor has; the others follow */
    DROVER_COMMAND_STOP_DRAIN,  /* see drover_server_stop_is_prompt() */
};

/*
 * Give a command to the server that holds `pid_file`, as root or as the server's user, and wait for
 * the outcome, however long that takes: new settings in force, the new binary serving, or every
 * process gone. Call it in any thread of any process but that server's own. `message` gets a line
 * for the operator in every case, cut to `size`; it may be NULL if `size` is 0. A reload that had
 * to leave out settings which need a restart returns 0, and its message names them.
 *   -ESRCH       no server runs
 *   -EPERM       the caller is another user
 *   -EBUSY       the server is stopping or upgrading
 *   -ECANCELED   the reload or upgrade failed, and the server carries on as it was
 *   -EINVAL      the server does not know the command
 *   -ECONNRESET  it ended without an answer
 *   or the error of a system call
 */
int drover_control(const char *pid_file, enum drover_command command, char *message, size_t size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
