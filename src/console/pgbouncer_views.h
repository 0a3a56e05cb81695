/*
 * pgbouncer_views.h - the SHOW commands of the database `pgbouncer`, as in PgBouncer 1.25. Some
 * tools read the columns by position, so none may be added, dropped or moved.
 */
#pragma once

#include "console/view.h"

/* NULL if there is none of that name. */
const struct view *pgbouncer_view(const char *name);

/* The value of a parameter that drivers ask for and set, and that never changes; or NULL. */
const char *pgbouncer_fixed_parameter(const char *name);

/* pgbouncer_databases.c */
extern const struct view pgbouncer_databases_view, pgbouncer_pools_view, pgbouncer_users_view,
    pgbouncer_stats_view, pgbouncer_stats_totals_view, pgbouncer_stats_averages_view,
    pgbouncer_totals_view;

/* The numbers of rows in the first three of those. The last is -1 if memory ran out. */
int64_t pgbouncer_count_databases(const struct snapshot *snapshot);
int64_t pgbouncer_count_pools(const struct snapshot *snapshot);
int64_t pgbouncer_count_users(const struct question *question);

/* pgbouncer_sockets.c */
extern const struct view pgbouncer_clients_view, pgbouncer_servers_view, pgbouncer_sockets_view,
    pgbouncer_active_sockets_view, pgbouncer_fds_view;

/* PgBouncer's states, as far as droverd has them. Each word is a column of SHOW POOLS too. */
enum server_state {
    SERVER_ACTIVE,
    SERVER_BEING_CANCELED,
    SERVER_IDLE,
    SERVER_TESTED,
    SERVER_NEW,
    SERVER_GONE
};

enum server_state pgbouncer_server_state(const struct backend_view *backend);
