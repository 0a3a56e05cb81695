#include "io/share.h"

#include "base/clock.h"

#include <sys/param.h>

/* A turn's share is this long, or half as long as the rest of a busy turn, up to the second. */
#define SHORTEST_SHARE_US US_PER_MS
#define LONGEST_SHARE_US (8 * US_PER_MS)
enum { MAX_STEPS = 64 };

void share_init(struct share *share, struct loop *loop)
{
    *share = (struct share){ .loop = loop, .turn = loop->turn - 1 };
    list_init(&share->chores);
}

void share_destroy(struct share *share)
{
    loop_drop_event(&share->timer);
}

void share_join(struct share *share, struct chore *chore, void (*run)(struct chore *chore))
{
    *chore = (struct chore){ .run = run };
    list_push_back(&share->chores, &chore->link);
}

void share_leave(struct share *share, struct chore *chore)
{
    if (share->next == &chore->link)
        share->next = chore->link.next;
    share->due_count -= chore->is_due;
    chore->is_due = false;
    list_remove(&chore->link);
}

void share_rest(struct share *share, int64_t duration_us)
{
    share->rests_until = clock_now_us() + duration_us;
}

static void begin_turn(struct share *share, int64_t ends_at)
{
    share->turn = share->loop->turn;
    share->steps = 0;
    share->turn_ends_at = ends_at;
    loop_schedule_turn_end(share->loop);
}

static bool take_step(struct share *share, int64_t now)
{
    return now < share->turn_ends_at && now >= share->rests_until && share->steps++ < MAX_STEPS;
}

static void run_due(evutil_socket_t fd, short what, void *context);

/* By a timer, so that every other socket is looked at first. */
static bool run_later(struct share *share, int64_t now)
{
    share->last_ended_at = MAX(now, share->rests_until);
    return loop_set_timer(share->loop, &share->timer, share->rests_until - now, run_due, share);
}

static void run_due(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct share *share = context;
    /* What the others have to send need not wait for this. */
    loop_end_turn(share->loop);
    int64_t now = clock_now_us(), half_of_rest = (now - share->last_ended_at) / 2;
    begin_turn(share, now + MIN(MAX(half_of_rest, SHORTEST_SHARE_US), LONGEST_SHARE_US));
    for (share->next = share->chores.next; share->due_count && share->next != &share->chores;) {
        struct chore *chore = container_of(share->next, struct chore, link);
        share->next = chore->link.next;
        if (!chore->is_due)
            continue;
        if (!take_step(share, now))
            break;
        chore->is_due = false;
        share->due_count--;
        share->running = chore;
        chore->run(chore);
        share->running = NULL;
        now = clock_now_us();
    }
    share->next = NULL;
    if (share->due_count)
        run_later(share, now);
}

bool share_admit(struct share *share, struct chore *chore)
{
    if (chore == share->running || chore->is_due)
        return !chore->is_due;
    if (!share->due_count) {
        int64_t now = clock_now_us();
        if (share->turn != share->loop->turn)
            begin_turn(share, now + SHORTEST_SHARE_US);
        if (take_step(share, now) || !run_later(share, now))
            return true;
    }
    chore->is_due = true;
    share->due_count++;
    return false;
}
