/*
 * diagnosis.h - what is wrong at this moment, in words, the most pressing first. The live page,
 * /status and `droverd status` all show these.
 */
#pragma once

#include "admin/snapshot.h"

struct problem_found {
    const char *kind; /* for scripts */
    bool is_bad;      /* clients suffer; otherwise it is a warning */
    /* The first stays the same for as long as the trouble does. The second has the figures. */
    struct buffer headline, detail;
    size_t more;     /* of its kind, which are not listed */
    uint64_t client; /* the id of the one that is worth ending; or 0 */
};

enum { MAX_PROBLEMS_FOUND = 32 };

struct diagnosis {
    struct problem_found problems[MAX_PROBLEMS_FOUND];
    size_t count;
};

void diagnose(const struct snapshot *snapshot, struct diagnosis *diagnosis);
void diagnosis_free(struct diagnosis *diagnosis);

enum cluster_fault { CLUSTER_FINE, CLUSTER_UNDECIDED, CLUSTER_DOWN, CLUSTER_NO_PRIMARY };

/* Whether its clients can be served. One node alone may be a standby on purpose. */
enum cluster_fault cluster_fault_of(const struct cluster_view *cluster);
