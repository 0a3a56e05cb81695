/* Any pgbouncer.ini gives whole settings, in which each route can be found and leads somewhere. */
#include "config/settings.h"
#include "support.h"

static void show_if_fixed(const struct setting_view *view, void *out)
{
    if (view->needs_restart && view->value)
        buffer_printf(out, "%s=%s\n", view->name, view->value);
}

static struct settings *load(struct span text, const struct settings *running, struct buffer *fixed)
{
    struct settings_source source = { .directory = "/", .is_pgbouncer = true };
    struct problems problems = { 0 };
    struct files *files = fuzz_files(text, &source.file);
    struct settings *settings = settings_load(&source, running, files, &problems);
    files_free(files);
    REQUIRE(settings && (settings->auth_type != AUTH_TYPE_NONE || problems.errors > 0));
    problems_free(&problems);
    for (size_t i = 0; i < settings->routes.entry_count; i++) {
        const struct route_entry *entry = &settings->routes.entries[i];
        REQUIRE(settings_find_route(settings, entry->name) == entry);
        REQUIRE(entry->cluster != &settings->numbered && *entry->cluster->nodes[0].hostname);
    }
    settings_each_pgbouncer(settings, show_if_fixed, fixed);
    return settings;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer before = { 0 }, after = { 0 };
    struct settings *running = load(span_of(data, size), NULL, &before);
    settings_free(load(span_of_text("[pgbouncer]"), running, &after));
    settings_free(running);
    REQUIRE(strcmp(buffer_text(&before), buffer_text(&after)) == 0);
    buffer_free(&before);
    buffer_free(&after);
    return 0;
}
