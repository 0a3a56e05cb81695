#include "monitor/read_index.h"

#include "base/clock.h"
#include "cluster/standbys.h"
#include "monitor/node_session.h"
#include "monitor/pacer.h"
#include "monitor/wal_marks.h"

#include <stdlib.h>
#include <sys/param.h>

/* Without readers, a standby is looked at each second; or at each tick, while it is not right. */
#define TICK_US (100 * US_PER_MS)
#define IDLE_PERIOD_US US_PER_S
/* A node that has not answered for this long counts as down, so its reads run again elsewhere. */
#define SILENCE_US (2 * US_PER_S)
#define REOPEN_PAUSE_US (500 * US_PER_MS)
/* A standby that is not there yet is asked again after a quarter of its lag, within these. */
#define SHORTEST_PAUSE_US 50
#define LONGEST_PAUSE_US (20 * US_PER_MS)
/*
 * A question costs a server about as much as a small read. So the more readers the last one has
 * served, the longer the next one waits for more; a lone reader does not wait at all.
 */
#define GATHERING_PER_READER_US 50
#define LONGEST_GATHERING_US 800

/* One that is neither open nor being opened is tried again then. */
struct link {
    struct node_session session;
    struct watched_cluster *cluster;
    const struct node *node;
    int64_t reopen_at;
};

struct standby {
    struct link link;
    uint64_t address;
    struct read_record *record;
    enum standby_state state; /* as it was logged */
    int64_t wanted_at;        /* by the tick */
    uint32_t waits;           /* the record's, as of the last question to the primary */
    /* Its last answer. */
    int64_t asked_at, answered_at, replayed, xmin;
    bool is_in_recovery, is_paused, knows_timeline;
    uint32_t timeline;
    bool has_been_ahead; /* of the primary, so it follows another */
};

struct watched_cluster {
    struct watched_cluster *next;
    struct process *process;
    const struct cluster *cluster;
    struct link primary;
    struct wal_marks marks;
    struct pacer pacer;
    int64_t gathering; /* the least time between two questions to the primary */
    size_t count;
    struct standby standbys[]; /* the primary is among them, and is passed over */
};

static void advance(struct watched_cluster *cluster);

/* During an upgrade there are two monitors. */
static bool is_in_charge(const struct process *process)
{
    return process->shared->monitor_mailbox == process->mailbox.name;
}

static void wake_readers(const struct standby *standby)
{
    const struct process *process = standby->link.cluster->process;
    const struct read_record *record = standby->record;
    bool is_over = record->state != STANDBY_READY ||
                   record->delay_us > process->settings->standby_wait_timeout;
    int64_t known_at = record->known_at, current_at = record->current_at;
    for (int32_t i = 0, used = table_used(process->shared->processes); i < used; i++) {
        struct process_record *reader = &process->shared->processes.records[i];
        struct read_wait *wait = &reader->read_wait;
        int64_t since = wait->since;
        if (!since || (wait->address && wait->address != standby->address) ||
            (!is_over && (wait->is_strict ? current_at : known_at) <= since) ||
            !atomic_compare_exchange_strong(&wait->since, &since, 0))
            continue;
        /* Our socket has room for only some hundred messages that have yet to be read. */
        if (!mailbox_post(&process->mailbox, reader->mailbox,
                          (struct ipc_message){ .kind = IPC_STANDBY_NEWS }, span_of(NULL, 0), -1) &&
            process->shared->processes.owners[i])
            atomic_compare_exchange_strong(&wait->since, &(int64_t){ 0 }, since);
    }
}

static void set_state(struct standby *standby, enum standby_state state, const char *reason)
{
    const struct node *node = standby->link.node;
    if (state == standby->record->state && state == standby->state)
        return;
    standby->record->state = state;
    if (state == STANDBY_READY && standby->state != state)
        log_message(LEVEL_LOG, "node %d (%s:%d) takes reads", node->id, node->hostname, node->port);
    else if (reason && standby->state != state)
        log_message(LEVEL_WARNING, "node %d (%s:%d) takes no reads: %s", node->id, node->hostname,
                    node->port, reason);
    standby->state = state;
    wake_readers(standby);
}

/* Judging a standby */

/*
 * A standby that follows the primary is never ahead of it. That gives away a copy of the cluster,
 * and one that has left the timeline: without pg_monitor, only an old timeline may be shown.
 */
static bool is_unconfirmed(const struct standby *standby)
{
    return standby->replayed > standby->link.cluster->marks.latest.position;
}

/* NULL if it may take reads. */
static const char *find_flaw(const struct standby *standby, enum standby_state *state)
{
    const struct server_facts *primary = &standby->link.cluster->primary.session.server;
    *state = STANDBY_PROMOTED;
    if (!standby->is_in_recovery)
        return "it is not in recovery";
    *state = STANDBY_DIVERGED;
    if (!primary->system_id || !primary->timeline)
        return "sr_check_user may not ask the primary for its system identifier and timeline";
    if (standby->link.session.server.system_id != primary->system_id)
        return "its system identifier is not the primary's";
    if (standby->timeline != primary->timeline)
        return standby->knows_timeline ? "it is on another timeline than the primary"
                                       : "it is not known to be on the primary's timeline; is it "
                                         "streaming, and is sr_check_user a member of pg_monitor?";
    if (standby->has_been_ahead)
        return "it has replayed WAL that the primary has not written";
    *state = standby->is_paused ? STANDBY_PAUSED : STANDBY_READY;
    return standby->is_paused ? "its replay is paused" : NULL;
}

static void judge(struct standby *standby)
{
    const struct watched_cluster *cluster = standby->link.cluster;
    const struct wal_answer *latest = &cluster->marks.latest;
    struct read_record *record = standby->record;
    if (!standby->asked_at || !cluster->marks.count || !is_in_charge(cluster->process))
        return;
    standby->has_been_ahead |= is_unconfirmed(standby) && latest->asked_at > standby->answered_at;

    enum standby_state state;
    const char *flaw = find_flaw(standby, &state);
    if (!flaw && is_unconfirmed(standby))
        return;

    struct wal_progress progress = wal_marks_judge(&cluster->marks, standby->replayed,
                                                   standby->knows_timeline ? standby->xmin : 0);
    int64_t known_at = MIN(standby->asked_at, latest->asked_at);
    uint64_t primary = node_address(cluster->primary.node);
    if (record->follows != primary || record->instance != standby->link.session.server.instance)
        record->known_at = record->current_at = 0;
    record->follows = primary;
    record->instance = standby->link.session.server.instance;
    record->delay_bytes = progress.behind_since ? MAX(latest->position - standby->replayed, 0) : 0;
    record->delay_us =
        progress.behind_since ? MAX(standby->asked_at - progress.behind_since, 0) : 0;
    set_state(standby, state, flaw);
    record->current_at = flaw ? 0 : MIN(progress.current_at, known_at);
    record->known_at = known_at;

    wake_readers(standby);
}

static void forget(struct standby *standby, enum standby_state state, const char *reason)
{
    standby->asked_at = 0;
    standby->has_been_ahead = false;
    if (!is_in_charge(standby->link.cluster->process))
        return;
    standby->record->known_at = standby->record->current_at = 0;
    set_state(standby, state, reason);
}

/* Answers */

/* The defaults of its open backends may have changed. */
static void note_load_time(const struct link *link, int64_t load_time)
{
    struct read_record *record =
        standbys_record(link->cluster->process->shared, node_address(link->node));
    if (record->load_time == load_time || !is_in_charge(link->cluster->process))
        return;
    if (record->load_time)
        record->reloaded_at = clock_now_us();
    record->load_time = load_time;
}

static void on_standby_answered(struct node_session *session, struct reader row)
{
    struct standby *standby = container_of(session, struct standby, link.session);
    standby->asked_at = session->asked_at;
    standby->answered_at = clock_now_us();
    standby->replayed = node_session_read(&row);
    int64_t received = node_session_read(&row), xmin = node_session_read(&row);
    /* In the midst of a commit, its invalidations may not have been sent yet. */
    standby->xmin = received <= standby->replayed ? xmin : 0;
    int64_t timeline = node_session_read(&row), mode = node_session_read(&row);
    standby->has_been_ahead &= standby->timeline == llabs(timeline);
    standby->knows_timeline = timeline > 0;
    standby->timeline = (uint32_t)llabs(timeline);
    standby->is_in_recovery = mode != 0;
    standby->is_paused = mode == 2;
    note_load_time(&standby->link, node_session_read(&row));
    standby->record->lock_waiters = node_session_read(&row);

    judge(standby);
    advance(standby->link.cluster);
}

static void on_standby_changed(struct node_session *session, const char *reason)
{
    struct standby *standby = container_of(session, struct standby, link.session);
    standby->link.reopen_at = clock_now_us() + REOPEN_PAUSE_US;
    standby->wanted_at = clock_now_us();

    if (reason)
        forget(standby, STANDBY_DOWN, reason);
    advance(standby->link.cluster);
}

/* A name or a virtual address may have been given to another server, while the old one runs on. */
static bool has_been_replaced(const struct link *primary)
{
    const struct address_record *record =
        keyed_find(primary->cluster->process->shared->addresses, node_address(primary->node));
    return record->primary_met_at > primary->session.dialed_at &&
           record->instance != primary->session.server.instance;
}

static void on_primary_answered(struct node_session *session, struct reader row)
{
    struct watched_cluster *cluster =
        container_of(session, struct watched_cluster, primary.session);
    if (has_been_replaced(&cluster->primary)) {
        node_session_close(session);
        session->ops->changed(session, "its address leads to another server now");
        return;
    }
    struct wal_answer answer = { .asked_at = session->asked_at };
    answer.position = node_session_read(&row);
    answer.page_size = node_session_read(&row);
    answer.snapshot = node_session_read(&row);
    answer.xmax = node_session_read(&row);
    note_load_time(&cluster->primary, node_session_read(&row));
    wal_marks_add(&cluster->marks, answer);
    for (size_t i = 0; i < cluster->count; i++)
        judge(&cluster->standbys[i]);
    advance(cluster);
}

static void forget_primary(struct watched_cluster *cluster)
{
    cluster->marks.count = 0;
    for (struct standby *each = cluster->standbys; each < cluster->standbys + cluster->count;
         each++)
        if (each->state != STANDBY_DOWN || each->link.node == cluster->primary.node)
            forget(each, STANDBY_UNKNOWN, NULL);
}

static void on_primary_changed(struct node_session *session, const char *reason)
{
    struct watched_cluster *cluster =
        container_of(session, struct watched_cluster, primary.session);
    cluster->primary.reopen_at = clock_now_us() + REOPEN_PAUSE_US;
    /* If it were promoted now, its timeline would be unknown. */
    if (!reason && session->server.role != NODE_ROLE_PRIMARY)
        node_session_close(session);
    if (reason && cluster->marks.count)
        log_message(LEVEL_WARNING, "no standby takes reads until node %d answers again: %s",
                    cluster->primary.node->id, reason);
    forget_primary(cluster);
    for (size_t i = 0; i < cluster->count; i++)
        cluster->standbys[i].wanted_at = clock_now_us();
    advance(cluster);
}

static const struct node_session_ops primary_ops = {
    .question = "SELECT pg_wal_lsn_diff(pg_current_wal_insert_lsn(), '0/0')::int8,"
                " current_setting('wal_block_size')::int8,"
                " hashtextextended(txid_current_snapshot()::text, 0),"
                " txid_snapshot_xmax(txid_current_snapshot()), pg_conf_load_time()",
    .answered = on_primary_answered,
    .changed = on_primary_changed,
};

/*
 * The order counts: the timeline and the role are those of a moment after the position. The locks
 * are dear to list, so that is done only if replay is stuck, or a second behind.
 */
static const struct node_session_ops standby_ops = {
    .question =
        "SELECT pg_wal_lsn_diff(pg_last_wal_replay_lsn(), '0/0')::int8,"
        " pg_wal_lsn_diff(pg_last_wal_receive_lsn(), '0/0')::int8,"
        " txid_snapshot_xmin(txid_current_snapshot()),"
        " coalesce(nullif((pg_stat_get_wal_receiver()).received_tli, 0),"
        " -greatest((pg_control_checkpoint()).timeline_id,"
        " (pg_control_recovery()).min_recovery_end_timeline))::int8,"
        " CASE WHEN pg_is_in_recovery() THEN 1 + pg_is_wal_replay_paused()::int ELSE 0 END::int8,"
        " pg_conf_load_time(),"
        " CASE WHEN now() - pg_last_xact_replay_timestamp() < '1 s' OR pg_last_wal_replay_lsn() >="
        " pg_last_wal_receive_lsn() AND (pg_stat_get_wal_receiver()).pid > 0 THEN 0"
        " ELSE (SELECT bit_or(1::int8 << pid % 63) FROM pg_lock_status()"
        " WHERE NOT granted AND mode = 'AccessShareLock') END",
    .answered = on_standby_answered,
    .changed = on_standby_changed,
};

/* Questions */

static void on_pause_over(struct pacer *pacer)
{
    advance(container_of(pacer, struct watched_cluster, pacer));
}

/* Whether it may be asked now. If not, advance() runs again when it may. */
static bool is_due(struct link *link, int64_t when, int64_t now)
{
    if (!link->session.is_asking && when > now)
        pacer_fire_by(&link->cluster->pacer, when);
    return !link->session.is_asking && when <= now;
}

static void ask_primary(struct watched_cluster *cluster)
{
    int64_t readers = 0;
    for (struct standby *each = cluster->standbys; each < cluster->standbys + cluster->count;
         each++) {
        uint32_t waits = each->record->waits;
        readers += waits - each->waits;
        each->waits = waits;
    }
    int64_t wanted = MIN(MAX(readers - 1, 0) * GATHERING_PER_READER_US, LONGEST_GATHERING_US);
    cluster->gathering = (3 * cluster->gathering + wanted) / 4;
    node_session_ask(&cluster->primary.session);
}

/* Sends what the latest wish calls for. Returns whether advance() will run again by itself. */
static bool serve(struct standby *standby, int64_t now)
{
    struct watched_cluster *cluster = standby->link.cluster;
    const struct read_record *record = standby->record;
    const struct node_session *primary = &cluster->primary.session;
    int64_t timeout = cluster->process->settings->standby_wait_timeout;
    int64_t by_reader = record->wanted_at, wanted_at = MAX(by_reader, standby->wanted_at);
    if (!standby->link.session.is_open || !primary->is_open)
        return true; /* by the tick */

    /* While readers pass it over, it is watched closely, so that a hiccup does not last. */
    bool is_ready = record->state == STANDBY_READY, lags = record->delay_us > timeout;
    if (is_ready && lags && now - by_reader < TICK_US)
        wanted_at = now;
    int64_t pause = is_ready ? MIN(MAX(record->delay_us / 4, SHORTEST_PAUSE_US), LONGEST_PAUSE_US)
                             : LONGEST_PAUSE_US;
    int64_t between_rounds = is_ready && !lags ? cluster->gathering : pause;

    bool is_in_doubt = standby->asked_at && is_unconfirmed(standby) && !standby->has_been_ahead;
    bool needs_position = !cluster->marks.count || cluster->marks.latest.asked_at <= wanted_at;
    if ((needs_position || is_in_doubt) &&
        is_due(&cluster->primary, is_in_doubt ? now : primary->asked_at + between_rounds, now))
        ask_primary(cluster);

    /* It is asked along with the primary; and again, while it lacks what a reader waits for. */
    bool is_outdated = standby->asked_at <= MIN(wanted_at, primary->asked_at - 1);
    bool is_awaited = is_ready && !is_in_doubt && now - by_reader < timeout &&
                      record->current_at < record->known_at && record->current_at <= by_reader;
    int64_t again_at =
        standby->link.session.asked_at + (is_outdated && is_ready && !lags ? 0 : pause);
    if ((is_outdated || is_awaited) && is_due(&standby->link, again_at, now))
        node_session_ask(&standby->link.session);
    return needs_position || is_in_doubt || is_outdated || is_awaited;
}

static void follow_primary(struct watched_cluster *cluster)
{
    const struct node *primary = nodes_primary(cluster->process->shared, cluster->cluster);
    if (primary == cluster->primary.node)
        return;
    node_session_close(&cluster->primary.session);
    cluster->primary.node = primary;
    cluster->primary.reopen_at = 0;
    for (struct standby *each = cluster->standbys; each < cluster->standbys + cluster->count;
         each++)
        if (each->link.node == primary)
            node_session_close(&each->link.session);
    forget_primary(cluster);
}

static void keep_open(struct link *link, int64_t now)
{
    if (link->node && now >= link->reopen_at)
        node_session_open(&link->session, link->node);
}

/* Safe to call after any change. */
static void advance(struct watched_cluster *cluster)
{
    int64_t now = clock_now_us();
    if (!is_in_charge(cluster->process))
        return;
    follow_primary(cluster);
    keep_open(&cluster->primary, now);
    for (struct standby *each = cluster->standbys; each < cluster->standbys + cluster->count;
         each++) {
        if (each->link.node == cluster->primary.node)
            continue;
        keep_open(&each->link, now);
        /* A reader raises its wish and then looks at the flag, so one of us sees the other. */
        each->record->is_attended = false;
        if (serve(each, now))
            each->record->is_attended = true;
    }
}

static void check_silence(struct link *link, int64_t now)
{
    /* The monitor itself may have been held up. */
    if (link->session.is_asking && now - link->session.asked_at > SILENCE_US &&
        !stream_read(&link->session.stream) && link->session.is_asking) {
        node_session_close(&link->session);
        link->session.ops->changed(&link->session, "it does not answer");
    }
}

static void tend(struct watched_cluster *cluster, int64_t now)
{
    check_silence(&cluster->primary, now);
    for (struct standby *each = cluster->standbys; each < cluster->standbys + cluster->count;
         each++) {
        check_silence(&each->link, now);
        if (each->record->state != STANDBY_READY || each->record->delay_bytes ||
            now - each->record->known_at > IDLE_PERIOD_US)
            each->wanted_at = now;
    }
    advance(cluster);
}

static void close_sessions(struct watched_cluster *cluster)
{
    node_session_close(&cluster->primary.session);
    cluster->marks.count = 0;
    for (size_t i = 0; i < cluster->count; i++) {
        node_session_close(&cluster->standbys[i].link.session);
        cluster->standbys[i].asked_at = 0;
    }
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct read_index *index = context;
    for (struct watched_cluster *cluster = index->clusters; cluster; cluster = cluster->next) {
        if (is_in_charge(index->process))
            tend(cluster, clock_now_us());
        else
            close_sessions(cluster);
    }
    loop_set_timer(&index->process->loop, &index->tick, TICK_US, on_tick, index);
}

/* Which nodes are watched */

static struct standby *find_standby(struct watched_cluster *clusters, uint64_t address)
{
    for (struct watched_cluster *cluster = clusters; cluster; cluster = cluster->next)
        for (size_t i = 0; i < cluster->count; i++)
            if (cluster->standbys[i].address == address)
                return &cluster->standbys[i];
    return NULL;
}

void read_index_attend(struct read_index *index, uint64_t address)
{
    struct standby *standby = find_standby(index->clusters, address);
    if (standby)
        advance(standby->link.cluster);
    for (struct watched_cluster *each = index->clusters; each && !address; each = each->next)
        advance(each);
}

/* A node that is in several lists of hosts has one record, so only the first of them watches it. */
static bool watch_cluster(struct read_index *index, const struct cluster *nodes)
{
    struct watched_cluster *cluster =
        calloc(1, sizeof *cluster + nodes->node_count * sizeof(struct standby));
    if (!cluster)
        return false;
    *cluster = (struct watched_cluster){ .next = index->clusters,
                                         .process = index->process,
                                         .cluster = nodes };
    index->clusters = cluster;
    cluster->primary.cluster = cluster;
    bool has_pacer = pacer_open(&cluster->pacer, &index->process->loop, on_pause_over);
    node_session_init(&cluster->primary.session, index->process, &primary_ops);
    for (const struct node *node = nodes->nodes; node < nodes->nodes + nodes->node_count; node++) {
        uint64_t address = node_address(node);
        if (find_standby(index->clusters, address))
            continue;
        struct standby *standby = &cluster->standbys[cluster->count++];
        *standby = (struct standby){ .link = { .cluster = cluster, .node = node },
                                     .address = address,
                                     .record = standbys_record(index->process->shared, address) };
        standby->state = standby->record->state % STANDBY_STATES;
        node_session_init(&standby->link.session, index->process, &standby_ops);
    }
    return has_pacer;
}

static void free_clusters(struct read_index *index)
{
    for (struct watched_cluster *cluster; (cluster = index->clusters);) {
        index->clusters = cluster->next;
        close_sessions(cluster);
        for (size_t i = 0; i < cluster->count; i++)
            forget(&cluster->standbys[i], STANDBY_UNKNOWN, NULL);
        pacer_close(&cluster->pacer);
        loop_bury(&index->process->loop, cluster);
    }
}

void read_index_clear(struct read_index *index)
{
    free_clusters(index);
    loop_drop_event(&index->tick);
    config_unref(index->config);
    index->config = NULL;
}

bool read_index_configure(struct read_index *index, struct process *process)
{
    const struct settings *settings = process->settings;
    bool is_whole = true;
    read_index_clear(index);
    index->process = process;
    index->config = config_ref(process->config);
    for (size_t i = 0; i < settings->routes.cluster_count; i++)
        if (standbys_are_used(settings, settings->routes.clusters[i]))
            is_whole &= watch_cluster(index, settings->routes.clusters[i]);
    return is_whole &&
           (!index->clusters || loop_set_timer(&process->loop, &index->tick, 0, on_tick, index));
}
