#include "admin/shared_settings.h"

#include <stdio.h>
#include <sys/param.h>

/* A longer value is shown cut, so that it cannot crowd the others out. */
enum { MAX_VALUE_SIZE = 16 * 1024 };

static void post_setting(const struct setting_view *view, void *context)
{
    struct edition *edition = context;
    size_t room = sizeof edition->text - edition->text_size;
    int size = snprintf((char *)edition->text + edition->text_size, room, "%s%c%.*s%c%s%c%s%c%c",
                        view->name, 0, MAX_VALUE_SIZE, view->value, 0, view->default_value, 0,
                        view->description, 0, view->needs_restart ? 'y' : 'n');
    if (size > 0 && (size_t)size < room)
        edition->text_size += (uint32_t)size;
}

static void post_users(struct edition *edition, const struct string_list *users,
                       enum console_rights rights)
{
    for (size_t i = 0; i < users->count && edition->user_count < MAX_CONSOLE_USERS; i++) {
        /* Cut short, it would be another user's name. */
        if (strlen(users->items[i]) >= NAME_SIZE)
            continue;
        struct console_user *user = &edition->users[edition->user_count++];
        name_copy(user->name, users->items[i]);
        user->rights = (uint8_t)rights;
    }
}

void shared_settings_post(struct shared_settings *shared, const struct settings *settings)
{
    struct edition *edition = &shared->editions[(shared->current + 1) % 2];
    bool has_workers = settings->process_model == PROCESS_MODEL_WORKERS;
    edition->settings = (struct posted_settings){
        .pool_mode = settings->pool_mode,
        .streaming = settings->backend_clustering_mode == CLUSTERING_STREAMING,
        .has_workers = has_workers,
        .has_routes = settings->routes.has_section,
        .pool_size = settings->pool_size,
        .max_pool = settings->max_pool,
        .max_children = has_workers ? settings->num_workers
                                    : settings->num_init_children - settings->reserved_connections,
        .max_client_conn = settings->max_client_conn,
        .max_backend_connections = settings->max_backend_connections,
        .defaults = { .pool_mode = settings->pool_mode,
                      .pool_size = settings->pool_size,
                      .min_pool_size = settings->min_pool_size,
                      .reserve_pool_size = settings->reserve_pool_size,
                      .max_connections = settings->max_db_connections,
                      .max_client_connections = settings->max_db_client_connections,
                      .backend_life_time = settings->backend_life_time },
    };
    route_tables_fill(&edition->routes, settings);
    edition->text_size = 0;
    settings_each(settings, post_setting, edition);
    edition->user_count = 0;
    post_users(edition, &settings->admin_users, RIGHTS_ADMIN);
    post_users(edition, &settings->stats_users, RIGHTS_STATS);
    shared->current++;
}

bool shared_settings_begin_reload(struct shared_settings *shared, struct setting_change *change)
{
    bool is_change = atomic_exchange(&shared->change_is_posted, false);
    if (is_change) {
        *change = shared->change;
        shared->last_change = shared->reloads_begun + 1;
    }
    shared->reloads_begun++;
    if (is_change)
        shared->change_claimed_at = 0;
    return is_change;
}

void shared_settings_note_unapplied(struct shared_settings *shared, const char *names)
{
    (void)snprintf(shared->unapplied, sizeof shared->unapplied, "%s", names);
}

void shared_settings_end_reload(struct shared_settings *shared, const char *error)
{
    if (error)
        (void)snprintf(shared->reload_error, sizeof shared->reload_error, "%s", error);
    else
        shared->last_good_reload = shared->reloads_begun;
    shared->reloads_ended = shared->reloads_begun;
}

static bool has_moved(const struct shared_settings *shared, uint32_t from)
{
    atomic_thread_fence(memory_order_acquire);
    return shared->current != from;
}

bool shared_settings_read(const struct shared_settings *shared, struct posted_settings *out,
                          struct posted_routes *routes)
{
    uint32_t current;
    do {
        current = shared->current;
        *out = shared->editions[current % 2].settings;
        if (!posted_routes_copy(routes, &shared->editions[current % 2].routes))
            return false;
    } while (has_moved(shared, current));
    return true;
}

enum console_rights shared_settings_rights_of(const struct shared_settings *shared,
                                              const char *user)
{
    enum console_rights rights;
    uint32_t current;
    do {
        current = shared->current;
        const struct edition *edition = &shared->editions[current % 2];
        rights = RIGHTS_NONE;
        for (uint32_t i = 0; rights == RIGHTS_NONE && i < edition->user_count; i++)
            if (strncmp(edition->users[i].name, user, NAME_SIZE) == 0)
                rights = edition->users[i].rights;
    } while (has_moved(shared, current));
    return rights;
}

bool shared_settings_each_setting(const struct shared_settings *shared,
                                  void (*visit)(const struct setting_view *view, void *context),
                                  void *context)
{
    struct buffer text = { 0 };
    uint32_t current;
    do {
        current = shared->current;
        const struct edition *edition = &shared->editions[current % 2];
        uint32_t size = edition->text_size;
        buffer_free(&text);
        buffer_append(&text, edition->text, MIN(size, sizeof edition->text));
    } while (has_moved(shared, current));

    for (struct reader reader = reader_over(buffer_span(&text)); reader.rest.size;) {
        struct setting_view view = { .name = read_text(&reader) };
        view.value = read_text(&reader);
        view.default_value = read_text(&reader);
        view.description = read_text(&reader);
        view.needs_restart = read_u8(&reader) == 'y';
        if (reader.overran)
            break;
        visit(&view, context);
    }
    bool complete = !text.failed;
    buffer_free(&text);
    return complete;
}
