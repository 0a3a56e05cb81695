/*
 * share.h - gives one kind of costly work, such as logins, a bounded part of each turn of the loop,
 * so that a flood of it does not hold up the clients that are being served.
 *
 * Each piece of work is a chore, which asks before each of its steps. While the share has time
 * left and nobody waits, the answer is yes. Otherwise the chore is run in a later turn. Those that
 * joined first go first, so in a flood they finish one after another, and not all at its end.
 */
#pragma once

#include "io/loop.h"

struct chore {
    struct list link;
    void (*run)(struct chore *chore); /* tries its step again; share_admit() then says yes */
    bool is_due;
};

struct share {
    struct loop *loop;
    struct list chores;
    size_t due_count;
    struct chore *running;
    struct list *next; /* in `chores`, while they are being run */
    struct event *timer;
    uint32_t turn, steps; /* the loop's turn, and how many steps it has had */
    int64_t turn_ends_at, last_ended_at, rests_until;
};

void share_init(struct share *share, struct loop *loop);

/* It has no chores any more. */
void share_destroy(struct share *share);

void share_join(struct share *share, struct chore *chore, void (*run)(struct chore *chore));
void share_leave(struct share *share, struct chore *chore);

/* Whether the chore may take a step now. If not, it will be run when its time has come. */
bool share_admit(struct share *share, struct chore *chore);

/* No step is taken for that long. For steps that are each much longer than the share of a turn. */
void share_rest(struct share *share, int64_t duration_us);
