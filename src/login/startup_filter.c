#include "login/startup_filter.h"

#include "wire/pairs.h"

#include <strings.h>

static bool is_among(const struct string_list *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++)
        if (strcasecmp(names->items[i], name) == 0)
            return true;
    return false;
}

static bool is_dropped(const struct settings *settings, const char *name, bool is_in_options)
{
    const struct string_list *ignored = &settings->ignore_startup_parameters;
    return (is_among(ignored, name) || (is_in_options && is_among(ignored, "options"))) &&
           !is_among(&settings->kept_startup_parameters, name) && strcmp(name, "replication") != 0;
}

static void write_pair(struct buffer *out, const char *name, const char *value)
{
    write_text(out, name);
    write_text(out, value);
}

/* If `options` loses anything, what is left of it becomes parameters of their own. */
static void write_options(const struct startup *startup, const struct settings *settings,
                          const char *options, struct buffer *out)
{
    struct buffer left = { 0 };
    bool is_whole = !is_among(&settings->ignore_startup_parameters, "options");
    struct span rest = buffer_span(&startup->settings);
    for (struct pair pair; pairs_next(&rest, &pair);) {
        /* These would be more than settings there. */
        bool is_special = !strcmp(pair.name, "user") || !strcmp(pair.name, "database") ||
                          !strcmp(pair.name, "replication") || !strcmp(pair.name, "options");
        bool is_given_too = pairs_find(buffer_span(&startup->verbatim), pair.name);
        if (is_dropped(settings, pair.name, !is_given_too))
            is_whole &= is_given_too && !strcasestr(options, pair.name);
        else if (!is_given_too && !is_special)
            write_pair(&left, pair.name, pair.value);
    }
    if (is_whole)
        write_pair(out, "options", options);
    else
        buffer_append_span(out, buffer_span(&left));
    out->failed |= left.failed;
    buffer_free(&left);
}

static void write_kept(const struct startup *startup, const struct settings *settings,
                       struct buffer *out)
{
    const char *options = NULL;
    struct span rest = buffer_span(&startup->verbatim);
    for (struct pair pair; pairs_next(&rest, &pair);) {
        if (strcmp(pair.name, "options") == 0)
            options = pair.value;
        else if (!is_dropped(settings, pair.name, false))
            write_pair(out, pair.name, pair.value);
    }
    if (options)
        write_options(startup, settings, options, out);
}

/* It comes last, and so wins. */
static void write_application_name(const struct startup *startup, const struct address *address,
                                   struct buffer *out)
{
    char host[ADDRESS_TEXT_SIZE];
    const char *name = pairs_find(buffer_span(&startup->settings), "application_name");
    bool is_unix = address->any.sa_family == AF_UNIX;
    write_text(out, "application_name");
    buffer_printf(out, "%s - %s:%u", name ? name : "app",
                  is_unix ? "unix" : address_host(address, host), address_port(address));
    buffer_append_byte(out, 0);
}

/* The packet is written and read again, so that all that follows from its parameters is right. */
bool startup_filter(struct startup *startup, const struct settings *settings,
                    const struct address *address)
{
    if (settings->ignore_startup_parameters.count == 0 && !settings->application_name_add_host)
        return true;
    struct buffer pairs = { 0 }, packet = { 0 };
    write_kept(startup, settings, &pairs);
    if (settings->application_name_add_host)
        write_application_name(startup, address, &pairs);
    write_startup(&packet, startup->user, startup->database, buffer_span(&pairs));

    struct startup filtered = { .negotiate = startup->negotiate };
    struct startup_error error;
    bool ok =
        !pairs.failed && !packet.failed && startup_parse(buffer_span(&packet), &filtered, &error);
    startup->negotiate = (struct buffer){ 0 };
    startup_free(startup);
    *startup = filtered;
    buffer_free(&pairs);
    buffer_free(&packet);
    return ok;
}
