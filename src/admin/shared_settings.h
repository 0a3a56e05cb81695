/*
 * shared_settings.h - what the supervisor posts in shared memory: the settings in force, as
 * operators see them, and how the last reload went. Views read it here because a busy child hears
 * of a reload only after its client, who may be the admin that asked for it.
 */
#pragma once

#include "io/endpoint.h"
#include "ipc/shared.h"

enum { SETTINGS_TEXT_SIZE = 1024 * 1024, RELOAD_ERROR_SIZE = 400 };

struct posted_node {
    int id, port;
    double weight;
    char hostname[HOST_SIZE];
};

struct posted_settings {
    enum pool_mode pool_mode;
    bool streaming, nodes_are_watched;
    int fixed_primary; /* a node's id, or NO_NODE */
    int pool_size, max_pool, max_children, max_client_conn, max_backend_connections;
    size_t node_count;
    struct posted_node nodes[MAX_NODES];
};

/* Readers use the edition that is not being written, and read again if `current` has moved. */
struct shared_settings {
    _Atomic uint32_t current;
    struct edition {
        struct posted_settings settings;
        uint32_t text_size;
        uint8_t text[SETTINGS_TEXT_SIZE]; /* every setting */
    } editions[2];

    _Atomic int64_t reloads_begun, reloads_ended, last_good_reload; /* all counted as begun */
    char reload_error[RELOAD_ERROR_SIZE];
};

/* In the supervisor. */
void shared_settings_post(struct shared_settings *shared, const struct settings *settings);
void shared_settings_begin_reload(struct shared_settings *shared);
void shared_settings_end_reload(struct shared_settings *shared,
                                const char *error); /* NULL if it went well */

void shared_settings_read(const struct shared_settings *shared, struct posted_settings *out);

/* As settings_each(). False if memory ran out. */
bool shared_settings_each_setting(const struct shared_settings *shared,
                                  void (*visit)(const struct setting_view *view, void *context),
                                  void *context);
