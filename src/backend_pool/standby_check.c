#include "backend_pool/standby_check.h"

#include "backend_pool/login_cache.h"
#include "base/clock.h"

#define CHECK_PERIOD_US US_PER_S
/* One refused write keeps the checks going for this long. */
#define WRITE_MEMORY_US (60 * US_PER_S)

struct standby_dial {
    struct stream stream;
    struct dial *dial;
    struct standby_check *check;
    const struct backend_owner *owner;
};

void standby_check_stop(struct standby_check *check)
{
    struct standby_dial *login = check->dial;
    if (!login)
        return;
    check->dial = NULL;
    dial_abandon(&login->dial);
    dial_hang_up(&login->stream);
    loop_bury(login->stream.loop, login);
}

/* The dial itself has told the fence what it found. */
static void on_dialed(void *context, const struct dial_result *result)
{
    struct standby_dial *login = context;
    login->dial = NULL;
    if (result->outcome == DIAL_READY)
        login_cache_note_check(login->owner->process, &login->owner->key, result, NULL);
    standby_check_stop(login->check);
}

static const struct destination *find_suspect(const struct standby_check *check,
                                              const struct backend_owner *owner, int64_t now)
{
    bool wants_to_write =
        check->write_refused_at && now - check->write_refused_at < WRITE_MEMORY_US;
    backend_for_each (backend, owner) {
        const struct destination *destination = &backend->login.destination;
        /* A child that has no client runs no loop. */
        bool is_served = backend->borrower_ops || owner->process->role == PROCESS_WORKER;
        if (is_served && destination->server.role == NODE_ROLE_STANDBY &&
            backend->activity != BACKEND_CLOSING &&
            fence_standby_is_suspect(owner->process->shared, destination, wants_to_write))
            return destination;
    }
    return NULL;
}

int64_t standby_check_run(struct standby_check *check, struct backend_owner *owner,
                          const struct dial_request *request, int64_t now)
{
    /* Among several nodes the monitor finds the primary. */
    const struct route_entry *entry = route_now(&owner->route)->entry;
    const struct destination *suspect =
        entry && entry->cluster->fixed_primary ? find_suspect(check, owner, now) : NULL;
    if (!suspect)
        return 0;
    if (check->dial || route_is_paused(&owner->route) ||
        !fence_take_turn_to_check(owner->process->shared, suspect->address, CHECK_PERIOD_US))
        return now + CHECK_PERIOD_US;

    struct standby_dial *login = check->dial = calloc(1, sizeof *login);
    if (login) {
        *login = (struct standby_dial){ .check = check, .owner = owner };
        stream_init(&login->stream, &owner->process->loop, NULL);
        login->dial = dial_start(owner->process, &login->stream, request, on_dialed, login);
    }
    if (login && !login->dial)
        standby_check_stop(check);
    return now + CHECK_PERIOD_US;
}
