/* view.h - the statements that answer with rows. */
#pragma once

#include "admin/names.h"
#include "admin/state_names.h"
#include "base/clock.h"
#include "console/answer.h"

struct question {
    const struct snapshot *snapshot;
    struct process *process;
    const struct shared_settings *posted;
    const char *argument;
    const char *database;  /* of the client that asks; NULL at the console */
    const char *only_user; /* whose rows may be seen; NULL for everybody's */
};

#define TEXT(name)        \
    {                     \
        name, COLUMN_TEXT \
    }
#define INTEGER(name)     \
    {                     \
        name, COLUMN_INT8 \
    }
#define INT4(name)        \
    {                     \
        name, COLUMN_INT4 \
    }
#define NUMERIC(name)        \
    {                        \
        name, COLUMN_NUMERIC \
    }
#define REAL(name)          \
    {                       \
        name, COLUMN_FLOAT8 \
    }
#define BOOLEAN(name)     \
    {                     \
        name, COLUMN_BOOL \
    }

struct view {
    void (*fill)(const struct question *question, struct answer *answer);
    struct column columns[MAX_COLUMNS + 1];
};

/* pgpool_views.c */
extern const struct view pool_nodes_view, pool_processes_view, pool_pools_view, pool_status_view,
    pool_version_view, pgpool_show_view;

/* console_views.c */
extern const struct view databases_view, pools_view, clients_view, backends_view, children_view,
    stats_view, config_view, help_view;

/* suspects_view.c */
extern const struct view suspects_view;

static inline void answer_name(struct answer *answer, const char *name)
{
    answer_text(answer, name_show(name).text);
}

/* PostgreSQL's way to write a time, followed by nothing, by the offset or by the zone's name. */
enum time_style { TIME_PLAIN, TIME_WITH_OFFSET, TIME_WITH_ZONE };

static inline void answer_local_time(struct answer *answer, int64_t wall_us, enum time_style style)
{
    char text[64] = "";
    struct tm parts;
    if (localtime_r(&(time_t){ wall_us / US_PER_S }, &parts))
        (void)strftime(text, sizeof text,
                       style == TIME_PLAIN       ? "%F %T"
                       : style == TIME_WITH_ZONE ? "%F %T %Z"
                                                 : "%F %T%z",
                       &parts);
    answer_text(answer, text);
}
