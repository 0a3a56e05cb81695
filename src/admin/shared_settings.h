/*
 * shared_settings.h - what the supervisor posts in shared memory: the settings in force, as
 * operators see them, and how the last reload went. Views read it here because a busy child hears
 * of a reload only after its client, who may be the admin that asked for it.
 */
#pragma once

#include "admin/posted_routes.h"

#include <signal.h>

/* With a pgbouncer.ini, it begins a reload that need not be one of the files. */
#define SETTING_CHANGE_SIGNAL (SIGRTMIN + 3)

enum { SETTINGS_TEXT_SIZE = 1024 * 1024, RELOAD_ERROR_SIZE = 400, CHANGE_VALUE_SIZE = 256 };

enum { MAX_CONSOLE_USERS = 16384 };

enum console_rights { RIGHTS_NONE, RIGHTS_STATS, RIGHTS_ADMIN };

struct posted_settings {
    enum pool_mode pool_mode;
    bool streaming, has_workers, has_routes; /* the last: there is a [databases] section */
    int pool_size, max_pool, max_children, max_client_conn, max_backend_connections;
    struct pool_overrides defaults; /* of a route */
};

/* PgBouncer's SET. */
struct setting_change {
    char name[NAME_SIZE], value[CHANGE_VALUE_SIZE];
};

/* Readers use the edition that is not being written, and read again if `current` has moved. */
struct shared_settings {
    _Atomic uint32_t current;
    struct edition {
        struct posted_settings settings;
        struct route_tables routes;
        uint32_t text_size;
        uint8_t text[SETTINGS_TEXT_SIZE]; /* every setting */
        uint32_t user_count;
        struct console_user {
            char name[NAME_SIZE];
            uint8_t rights;
        } users[MAX_CONSOLE_USERS]; /* the admins first */
    } editions[2];

    _Atomic int64_t reloads_begun, reloads_ended, last_good_reload; /* all counted as begun */
    char reload_error[RELOAD_ERROR_SIZE];
    char unapplied[RELOAD_ERROR_SIZE]; /* the settings that need a restart, if it went well */

    /* A SET on its way to the supervisor, which makes that change in place of its next reload. */
    _Atomic int64_t change_claimed_at; /* by the client that fills it in; or 0 */
    _Atomic bool change_is_posted;
    _Atomic int64_t last_change; /* the number of the last reload that was one */
    struct setting_change change;
};

/* In the supervisor. */
void shared_settings_post(struct shared_settings *shared, const struct settings *settings);
/* True if this reload is to make that change, and not to read the files. */
bool shared_settings_begin_reload(struct shared_settings *shared, struct setting_change *change);
void shared_settings_note_unapplied(struct shared_settings *shared, const char *names);
void shared_settings_end_reload(struct shared_settings *shared,
                                const char *error); /* NULL if it went well */

/* False if memory ran out. Free `routes` in either case. */
bool shared_settings_read(const struct shared_settings *shared, struct posted_settings *out,
                          struct posted_routes *routes);

/* What admin_users and stats_users give that user now. */
enum console_rights shared_settings_rights_of(const struct shared_settings *shared,
                                              const char *user);

/* As settings_each(). False if memory ran out. */
bool shared_settings_each_setting(const struct shared_settings *shared,
                                  void (*visit)(const struct setting_view *view, void *context),
                                  void *context);
