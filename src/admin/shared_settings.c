#include "admin/shared_settings.h"

#include "cluster/nodes.h"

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

void shared_settings_post(struct shared_settings *shared, const struct settings *settings)
{
    struct edition *edition = &shared->editions[(shared->current + 1) % 2];
    struct posted_settings *posted = &edition->settings;
    posted->pool_mode = settings->pool_mode;
    posted->streaming = settings->backend_clustering_mode == CLUSTERING_STREAMING;
    posted->nodes_are_watched = nodes_are_watched(&settings->numbered);
    posted->fixed_primary =
        settings->numbered.fixed_primary ? settings->numbered.fixed_primary->id : NO_NODE;
    posted->pool_size = settings->pool_size;
    posted->max_pool = settings->max_pool;
    posted->max_children = settings->pool_mode == POOL_MODE_SESSION
                               ? settings->num_init_children - settings->reserved_connections
                               : settings->num_workers;
    posted->max_client_conn = settings->max_client_conn;
    posted->max_backend_connections = settings->max_backend_connections;
    posted->node_count = settings->numbered.node_count;
    for (size_t i = 0; i < settings->numbered.node_count; i++) {
        const struct node *node = &settings->numbered.nodes[i];
        posted->nodes[i] =
            (struct posted_node){ .id = node->id, .port = node->port, .weight = node->weight };
        (void)snprintf(posted->nodes[i].hostname, HOST_SIZE, "%s", node->hostname);
    }
    edition->text_size = 0;
    settings_each(settings, post_setting, edition);
    shared->current++;
}

void shared_settings_begin_reload(struct shared_settings *shared)
{
    shared->reloads_begun++;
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

void shared_settings_read(const struct shared_settings *shared, struct posted_settings *out)
{
    uint32_t current;
    do {
        current = shared->current;
        *out = shared->editions[current % 2].settings;
    } while (has_moved(shared, current));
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
