/*
 * wal_marks.h - what a primary has said of its WAL, and when. It turns a standby's position into a
 * time: that before which it has every acknowledged commit. It is pure.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_WAL_MARKS = 64 };

/* A primary's answer. It took the snapshot first, so the position is past all commits in that. */
struct wal_answer {
    int64_t asked_at;
    int64_t position, page_size;
    int64_t snapshot, xmax; /* the first is a hash */
};

/* Whoever has replayed up to `position` has all commits from before `last_at`. */
struct wal_mark {
    int64_t first_at, last_at, position, xmax;
};

/* All zero is none. The oldest is first; old ones are thinned out, which only makes a lag larger.
 */
struct wal_marks {
    struct wal_mark marks[MAX_WAL_MARKS];
    size_t count;
    struct wal_answer latest;
};

struct wal_progress {
    int64_t current_at;   /* 0 if it has reached no mark */
    int64_t behind_since; /* when the first commit that it lacks was known; 0 if it lacks none */
};

void wal_marks_add(struct wal_marks *marks, struct wal_answer answer);

/* `xmin` is that of the standby's snapshot, if it had replayed all that it had; otherwise 0. */
struct wal_progress wal_marks_judge(const struct wal_marks *marks, int64_t replayed, int64_t xmin);
