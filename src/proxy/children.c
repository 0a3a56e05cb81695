#include "proxy/children.h"

#include "backend_pool/maintenance.h"
#include "login/startup_packet.h"
#include "login/waiting_room.h"
#include "move/arrival.h"
#include "proxy/title.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static void greet(struct daemon *daemon, drover_client *client)
{
    size_t size;
    const void *note = drover_client_note(client, &size);
    struct logins *logins = &daemon->engine->logins;
    if (!arrival_is_offer(span_of(note, size)))
        startup_packet_serve(logins, drover_client_fd(client), drover_client_address(client, NULL),
                             span_of(note, size));
    /* Or a worker with child_max_connections clients would hand them on for ever. */
    else if (arrival_take(logins, drover_client_fd(client)) &&
             daemon->engine->process.role == PROCESS_WORKER)
        drover_server_discount_client(daemon->server);
}

static int start_application(drover_server *server)
{
    const struct hooks *hooks = daemon_of(server)->hooks;
    if (hooks->child_start && !hooks->child_start(hooks->proxy))
        return drover_server_fail(server, "the application's start hook has failed");
    return 0;
}

static void end_application(drover_server *server)
{
    const struct hooks *hooks = daemon_of(server)->hooks;
    if (hooks->child_exit)
        hooks->child_exit(hooks->proxy);
}

/* Workers */

static void worker_note_end(void *context, bool was_client)
{
    drover_server *server = ((struct daemon *)context)->server;
    if (!was_client)
        drover_server_discount_client(server);
    drover_server_connection_ended(server);
    title_show_worker(context);
}

static bool worker_is_crowded(void *context)
{
    const struct engine *engine = ((struct daemon *)context)->engine;
    const struct settings *settings = engine->process.settings;
    /* Those that have not said who they are count here: they take descriptors too. */
    unsigned count = HASH_COUNT(engine->relay.clients);
    struct rlimit files;
    return count >= (unsigned)settings->max_client_conn / (unsigned)settings->num_workers ||
           (getrlimit(RLIMIT_NOFILE, &files) == 0 && count >= files.rlim_cur / 2);
}

static int worker_start(drover_server *server)
{
    struct daemon *daemon = daemon_of(server);
    struct process_host host = { .busy_changed = daemon_hold_while_busy,
                                 .connection_ended = worker_note_end,
                                 .is_crowded = worker_is_crowded };
    log_set_process_name("worker");
    daemon_start_engine(daemon,
                        (struct engine_setup){ .process = { .base = drover_server_base(server),
                                                            .role = PROCESS_WORKER,
                                                            .host = host } });
    if (!daemon->engine)
        return drover_server_fail(server, "could not set up a worker");
    title_show_worker(daemon);
    int error = start_application(server);
    if (error)
        daemon_free_engine(server);
    return error;
}

static void worker_exit(drover_server *server)
{
    daemon_free_engine(server);
    end_application(server);
}

static void worker_serve(drover_server *server, drover_client *client)
{
    greet(daemon_of(server), client);
    title_show_worker(daemon_of(server));
}

/* Blocking children */

/* It runs a loop of its own, and only while it has something to do. */
static struct {
    drover_server *server; /* for the signal handler */
    struct event_base *base;
    struct event *phase_watch;
    bool stopping;
    volatile sig_atomic_t has_mail;
} child;

static void child_tear_down(drover_server *server)
{
    daemon_free_engine(server);
    loop_drop_event(&child.phase_watch);
    if (child.base)
        event_base_free(child.base);
    child.base = NULL;
}

static void child_exit(drover_server *server)
{
    child_tear_down(server);
    end_application(server);
}

static void on_wake_signal(int signal_number)
{
    (void)signal_number;
    int saved = errno;
    child.has_mail = true;
    drover_server_request_idle(child.server);
    errno = saved;
}

static void child_note_end(void *context, bool was_client)
{
    if (!was_client)
        drover_server_discount_client(((struct daemon *)context)->server);
}

static bool child_is_crowded(void *context)
{
    drover_snapshot *snapshot = drover_snapshot_new(((struct daemon *)context)->server);
    bool crowded = snapshot && drover_snapshot_total(snapshot, DROVER_TOTAL_WAITING) > 0;
    drover_snapshot_free(snapshot);
    return crowded;
}

static void on_phase_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct daemon *daemon = context;
    daemon_follow_phase(daemon->server);
    child.stopping = drover_server_phase(daemon->server) == DROVER_PHASE_STOPPING;
}

/* With three or four sockets, poll() is one system call where epoll needs two more per client. */
static struct event_base *new_small_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_avoid_method(config, "epoll");
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

/* Not before the first client: most children of a large server never get one, and stay tiny. */
static bool child_set_up(struct daemon *daemon)
{
    struct process_host host = { .connection_ended = child_note_end,
                                 .is_crowded = child_is_crowded };
    int phase_fd = drover_server_phase_fd(daemon->server);
    child.base = phase_fd >= 0 ? new_small_base() : NULL;
    if (child.base)
        child.phase_watch =
            event_new(child.base, phase_fd, EV_READ | EV_PERSIST, on_phase_readable, daemon);
    if (child.phase_watch && event_add(child.phase_watch, NULL) == 0)
        daemon_start_engine(
            daemon, (struct engine_setup){
                        .process = { .base = child.base, .role = PROCESS_CHILD, .host = host } });
    if (!daemon->engine) {
        child_tear_down(daemon->server);
        return false;
    }
    loop_drop_event(&daemon->engine->process.loop.turn_end);
    child.server = daemon->server;
    struct sigaction action = { .sa_handler = on_wake_signal, .sa_flags = SA_RESTART };
    sigaction(PROCESS_WAKE_SIGNAL, &action, NULL);
    return true;
}

/* Each socket makes every poll() dearer, so the mailbox is watched only after a sender's signal. */
static void watch_mailbox(struct engine *engine)
{
    child.has_mail = false;
    event_add(engine->process.mailbox.readable, NULL);
}

static void run_until_free(struct daemon *daemon)
{
    struct engine *engine = daemon->engine;
    do {
        loop_end_turn(&engine->process.loop);
        title_show_child(daemon);
        if (child.has_mail)
            watch_mailbox(engine);
    } while (engine->process.holds && !child.stopping &&
             event_base_loop(child.base, EVLOOP_ONCE) >= 0);
    int64_t expiry = maintenance_next_expiry(&engine->pools), now = clock_now_us();
    int64_t delay = expiry > now ? (expiry - now) / US_PER_MS + 1 : 1;
    drover_server_schedule_idle(daemon->server, expiry ? delay : -1);
}

static void child_serve(drover_server *server, drover_client *client)
{
    struct daemon *daemon = daemon_of(server);
    if (!daemon->engine && !child_set_up(daemon)) {
        waiting_room_refuse(daemon->shared, drover_client_fd(client), "53000",
                            "droverd is out of memory or file descriptors");
        return;
    }
    event_del(daemon->engine->process.mailbox.readable);
    greet(daemon, client);
    run_until_free(daemon);
}

static void child_tend(drover_server *server)
{
    struct daemon *daemon = daemon_of(server);
    if (!daemon->engine)
        return;
    watch_mailbox(daemon->engine);
    event_base_loop(child.base, EVLOOP_NONBLOCK);
    loop_end_turn(&daemon->engine->process.loop);
    engine_review(daemon->engine);
    run_until_free(daemon);
}

static void child_take_reload(drover_server *server, const void *payload, size_t size)
{
    daemon_reload_engine(server, payload, size);
    child_tend(server);
}

static int child_start(drover_server *server)
{
    log_set_process_name("child");
    title_show_child(daemon_of(server));
    return start_application(server);
}

void children_set_hooks(drover_server *server, enum process_role role)
{
    bool blocks = role == PROCESS_CHILD;
    drover_server_on_start(server, DROVER_ROLE_CHILD, blocks ? child_start : worker_start);
    drover_server_on_connection(server, blocks ? child_serve : worker_serve);
    drover_server_on_reload(server, DROVER_ROLE_CHILD,
                            blocks ? child_take_reload : daemon_reload_engine);
    drover_server_on_exit(server, DROVER_ROLE_CHILD, blocks ? child_exit : worker_exit);
    if (blocks)
        drover_server_on_idle(server, child_tend);
    else
        drover_server_on_phase(server, DROVER_ROLE_CHILD, daemon_follow_phase);
}
