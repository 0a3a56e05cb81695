/*
 * scoreboard.c - the scoreboard, its slots and snapshots, and the application's area.
 * Both are memory files without a name, so they vanish with the last process, however it ends.
 */
#include "prefork/scoreboard.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "prefork/hub.h"

/* Maps *fd, which it first creates if that is -1. Returns NULL with errno set. */
static void *map_file(int *fd, const char *name, size_t size)
{
    if (*fd < 0) {
        *fd = memfd_create(name, MFD_CLOEXEC);
        if (*fd < 0 || ftruncate(*fd, (off_t)size) < 0)
            return NULL;
    }
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static int check_inherited(drover_server *server)
{
    const struct scoreboard *board = server->scoreboard;
    if (board->version != SCOREBOARD_VERSION)
        return drover__fail(server, -EPROTO,
                            "the scoreboard has version %" PRIu32
                            ", and this binary needs %d: restart instead",
                            board->version, SCOREBOARD_VERSION);
    const struct old_area *old = &server->old_area;
    if (old->version == server->area_version && old->size == server->area_size) {
        server->area_generation = old->generation;
        return 0;
    }
    if (old->saved_fd < 0 || !server->hooks.restore)
        return drover__fail(server, -EPROTO,
                            "the shared area has version %" PRIu32 " and %" PRIu64
                            " bytes, and this binary needs version %" PRIu32
                            " and %zu bytes: restart instead",
                            old->version, old->size, server->area_version, server->area_size);
    close_fd(&server->area_fd);
    return 0;
}

static int restore_area(drover_server *server)
{
    int fd = server->old_area.saved_fd;
    off_t size = lseek(fd, 0, SEEK_END);
    void *saved = size >= 0 ? malloc((size_t)size + 1) : NULL;
    int error = saved && pread(fd, saved, (size_t)size, 0) == size
                    ? server->hooks.restore(server, saved, (size_t)size)
                    : drover__fail_errno(server, "could not read what the old server has saved");
    free(saved);
    return error > 0 ? -ECANCELED : error;
}

int drover__scoreboard_open(drover_server *server)
{
    bool inherited = server->scoreboard_fd >= 0;
    struct scoreboard *board = map_file(&server->scoreboard_fd, "drover-scoreboard", sizeof *board);
    if (!board)
        return drover__fail_errno(server, "could not map the scoreboard");
    server->scoreboard = board;
    server->area_generation = server->generation;
    if (inherited) {
        int error = check_inherited(server);
        if (error)
            return error;
    } else {
        board->version = SCOREBOARD_VERSION;
        board->area_generation = server->area_generation;
        board->sole_supervisor = server->supervisor;
    }
    if (server->area_size) {
        server->area = map_file(&server->area_fd, "drover-area", server->area_size);
        if (!server->area)
            return drover__fail_errno(server, "could not map %zu shared bytes", server->area_size);
        /* A core dump would allocate every untouched page. */
        madvise(server->area, server->area_size, MADV_DONTDUMP);
    }
    server->slot = drover__slot_claim(server, DROVER_ROLE_SUPERVISOR);
    if (server->slot < 0)
        return drover__fail(server, server->slot, "the scoreboard is full");
    server->self = slot_at(server, server->slot);
    server->self->pid = server->supervisor;
    server->log_epoch = board->log_epoch;
    bool is_new = inherited && server->area_generation == server->generation;
    int error = is_new ? restore_area(server) : 0;
    close_fd(&server->old_area.saved_fd);
    return error;
}

bool drover_server_area_is_superseded(const drover_server *server)
{
    return server->scoreboard && server->scoreboard->area_generation > server->area_generation;
}

void drover__scoreboard_close(drover_server *server)
{
    if (server->self)
        drover__slot_free(server->self);
    if (server->area)
        munmap(server->area, server->area_size);
    if (server->scoreboard)
        munmap(server->scoreboard, sizeof *server->scoreboard);
    server->self = NULL;
    server->area = NULL;
    server->scoreboard = NULL;
    close_fd(&server->area_fd);
    close_fd(&server->scoreboard_fd);
    close_fd(&server->old_area.saved_fd);
}

static void fill(const drover_server *server, struct slot *slot, enum drover_role role)
{
    slot->generation = server->generation;
    slot->role = (uint8_t)role;
    slot->state = DROVER_STATE_STARTING;
    slot->evented = setting(server, DROVER_EVENTED);
    slot->retire = slot->hurry = false;
    slot->drain_signal = (uint8_t)server->drain_signal;
    slot->stop_signal = (uint8_t)server->stop_signal;
    slot->started_us = slot->heartbeat_us = clock_now_us();
    slot->started_wall_us = clock_wall_us();
    slot->served = slot->open = slot->wasted = slot->oldest_arrival_us = slot->busy_since_us = 0;
}

int drover__slot_claim(drover_server *server, enum drover_role role)
{
    struct scoreboard *board = server->scoreboard;
    for (int i = 0; i < MAX_SLOTS; i++) {
        /* Supervisors of several generations claim slots at the same time. */
        pid_t nobody = 0;
        if (board->slots[i].owner ||
            !atomic_compare_exchange_strong(&board->slots[i].owner, &nobody, server->supervisor))
            continue;
        int used = board->slots_used;
        while (used <= i && !atomic_compare_exchange_weak(&board->slots_used, &used, i + 1))
            continue;
        fill(server, &board->slots[i], role);
        return i;
    }
    return -EAGAIN;
}

void drover__slot_free(struct slot *slot)
{
    assert(slot->owner != 0);
    slot->pid = 0;
    slot->owner = 0;
}

#define FIELD_COUNT (DROVER_FIELD_BUSY_SINCE + 1)

struct drover_snapshot {
    int64_t totals[TOTAL_COUNT];
    size_t count;
    int64_t rows[][FIELD_COUNT];
};

/* Returns false if the slot has no process, or changed hands while it was read. */
static bool copy_row(const drover_server *server, int index, int64_t *row)
{
    const struct slot *slot = slot_at(server, index);
    row[DROVER_FIELD_PID] = slot->pid;
    row[DROVER_FIELD_ROLE] = slot->role;
    row[DROVER_FIELD_GENERATION] = slot->generation;
    row[DROVER_FIELD_STATE] = slot->state;
    row[DROVER_FIELD_START_TIME] = slot->started_wall_us / US_PER_MS;
    row[DROVER_FIELD_SERVED] = slot->served;
    row[DROVER_FIELD_OPEN] = slot->open;
    row[DROVER_FIELD_WASTED_WAKEUPS] = slot->wasted;
    row[DROVER_FIELD_ACCEPTING] = server->hub->holder == index || server->hub->sysv_holder == index;
    bool busy = slot->role == DROVER_ROLE_CHILD && row[DROVER_FIELD_OPEN] > 0;
    int64_t busy_wall_us = slot->started_wall_us + (slot->busy_since_us - slot->started_us);
    row[DROVER_FIELD_BUSY_SINCE] = busy ? busy_wall_us / US_PER_MS : 0;
    return row[DROVER_FIELD_PID] != 0 && row[DROVER_FIELD_PID] == slot->pid;
}

static void add_waiters(int64_t *totals, const struct slot *lobby)
{
    int64_t oldest_us = lobby->oldest_arrival_us;
    totals[DROVER_TOTAL_WAITING] += lobby->open;
    if (oldest_us)
        totals[DROVER_TOTAL_OLDEST_WAIT] =
            max64(totals[DROVER_TOTAL_OLDEST_WAIT], (clock_now_us() - oldest_us) / US_PER_MS);
}

drover_snapshot *drover_snapshot_new(const drover_server *server)
{
    if (!server->scoreboard || !server->hub)
        return NULL;
    int used = server->scoreboard->slots_used;
    drover_snapshot *snapshot = calloc(1, sizeof *snapshot + used * sizeof snapshot->rows[0]);
    if (!snapshot)
        return NULL;
    for (size_t i = 0; i < TOTAL_COUNT; i++)
        snapshot->totals[i] = server->scoreboard->counters[i];
    for (int i = 0; i < used; i++) {
        int64_t *row = snapshot->rows[snapshot->count];
        if (!copy_row(server, i, row))
            continue;
        snapshot->count++;
        if (row[DROVER_FIELD_ROLE] == DROVER_ROLE_LOBBY)
            add_waiters(snapshot->totals, slot_at(server, i));
    }
    return snapshot;
}

void drover_snapshot_free(drover_snapshot *snapshot)
{
    free(snapshot);
}

size_t drover_snapshot_count(const drover_snapshot *snapshot)
{
    return snapshot->count;
}

int64_t drover_snapshot_field(const drover_snapshot *snapshot, size_t index,
                              enum drover_field field)
{
    bool exists = index < snapshot->count && (unsigned)field < FIELD_COUNT;
    return exists ? snapshot->rows[index][field] : -1;
}

int64_t drover_snapshot_total(const drover_snapshot *snapshot, enum drover_total total)
{
    return (unsigned)total < TOTAL_COUNT ? snapshot->totals[total] : -1;
}
