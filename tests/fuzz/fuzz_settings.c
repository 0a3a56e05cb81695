/* Any settings file gives whole settings, and a reload keeps those of them that need a restart. */
#include "config/settings.h"
#include "support.h"

static void show_if_fixed(const struct setting_view *view, void *out)
{
    if (view->needs_restart)
        buffer_printf(out, "%s=%s\n", view->name, view->value);
}

static struct settings *load(struct span text, const struct settings *running, struct buffer *fixed)
{
    struct settings_source source = { .directory = "/" };
    struct problems problems = { 0 };
    struct files *files = fuzz_files(text, &source.file);
    struct settings *settings = settings_load(&source, running, files, &problems);
    files_free(files);
    problems_free(&problems);
    REQUIRE(settings && settings->numbered.node_count > 0 && settings->num_workers > 0);
    settings_each(settings, show_if_fixed, fixed);
    return settings;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer before = { 0 }, after = { 0 };
    struct settings *running = load(span_of(data, size), NULL, &before);
    settings_free(load(span_of_text(""), running, &after));
    settings_free(running);
    REQUIRE(strcmp(buffer_text(&before), buffer_text(&after)) == 0);
    buffer_free(&before);
    buffer_free(&after);
    return 0;
}
