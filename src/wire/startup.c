#include "wire/startup.h"

#include "wire/pairs.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_OPTIONS_SIZE = 8000 };

enum framing startup_peek(struct span input, struct span *packet)
{
    if (input.size < 4)
        return FRAMING_SHORT;
    uint32_t length = load_u32(input.data);
    if (length < 8 || length > STARTUP_MAX_SIZE)
        return FRAMING_INVALID;
    *packet = span_of(input.data, length);
    return input.size < length ? FRAMING_SHORT : FRAMING_OK;
}

static bool fail(struct startup_error *error, const char *sqlstate, const char *text)
{
    error->sqlstate = sqlstate;
    (void)snprintf(error->text, sizeof error->text, "%s", text);
    return false;
}

/* Takes the next word of `options`, in which a backslash protects any character. */
static bool next_word(const char **rest, struct buffer *word)
{
    const char *at = *rest;
    buffer_free(word);
    while (isspace((unsigned char)*at))
        at++;
    if (!*at)
        return false;
    for (; *at && !isspace((unsigned char)*at); at++) {
        if (*at == '\\' && !*++at)
            break;
        buffer_append_byte(word, (uint8_t)*at);
    }
    *rest = at;
    return true;
}

/* Whether the server would take it as a seed. */
static bool is_plain_fraction(const char *text)
{
    char *end;
    double number = strtod(text, &end);
    return end > text && !*end && number >= -1 && number <= 1 && strlen(text) < 32 &&
           !text[strspn(text, "+-.0123456789")];
}

static bool differs_from_set(const char *name)
{
    static const char *const names[] = { /* A login loads them, and SET does not. */
                                         "local_preload_libraries", "session_preload_libraries",
                                         /* A login refuses or ignores these. */
                                         "seed", "session_authorization", "transaction_deferrable",
                                         "transaction_isolation", "transaction_read_only",
                                         /* Old names, which may override the new ones. */
                                         "sort_mem", "vacuum_mem"
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

static void take_setting(struct startup *startup, const char *name, const char *value)
{
    /* A login checks a seed, and then ignores it. */
    if (strcasecmp(name, "seed") == 0 && is_plain_fraction(value))
        return;
    /* A second DateStyle changes only the part that it names. */
    const char *style = strcasecmp(name, "datestyle") == 0
                            ? pairs_find(buffer_span(&startup->settings), "datestyle")
                            : NULL;
    if (differs_from_set(name) || (style && strcasecmp(style, value) != 0))
        startup->needs_real_login = true;
    pairs_set_folded(&startup->settings, name, value);
}

/*
 * A login looks a bare name up in the search_path of that moment, which SET cannot imitate. It
 * mostly finds a built-in one. If there is none, SET fails, and the client gets a real login.
 */
static void qualify_text_search(struct startup *startup)
{
    const char *name = pairs_find(buffer_span(&startup->settings), TEXT_SEARCH_SETTING);
    const char *path = pairs_find(buffer_span(&startup->settings), "search_path");
    if (!name || !name[0] || strchr(name, '.'))
        return;
    struct buffer qualified = { 0 };
    startup->needs_real_login |= path && strcasestr(path, "pg_catalog");
    buffer_printf(&qualified, "pg_catalog.%s", name);
    pairs_set(&startup->settings, TEXT_SEARCH_SETTING, buffer_text(&qualified));
    startup->settings.failed |= qualified.failed;
    buffer_free(&qualified);
}

static bool take_assignment(struct startup *startup, const char *assignment)
{
    const char *equals = strchr(assignment, '=');
    if (!equals || equals == assignment)
        return false;
    struct buffer name = { 0 };
    for (const char *at = assignment; at < equals; at++)
        buffer_append_byte(&name, *at == '-' ? '_' : (uint8_t)*at);
    take_setting(startup, buffer_text(&name), equals + 1);
    startup->settings.failed |= name.failed;
    buffer_free(&name);
    return true;
}

/* What is not plainly a setting is left for the server to judge. */
static void take_options(struct startup *startup, const char *options)
{
    struct buffer word = { 0 };
    bool is_plain = true;
    while (is_plain && next_word(&options, &word)) {
        const char *text = buffer_text(&word);
        if (strcmp(text, "-c") == 0)
            is_plain = next_word(&options, &word) && take_assignment(startup, buffer_text(&word));
        else if (strncmp(text, "-c", 2) == 0 || strncmp(text, "--", 2) == 0)
            is_plain = take_assignment(startup, text + 2);
        else
            is_plain = false;
        startup->settings.failed |= word.failed;
    }
    startup->needs_real_login |= !is_plain;
    buffer_free(&word);
}

static bool means_false(const char *value)
{
    size_t size = strlen(value);
    return size > 0 &&
           (strncasecmp(value, "false", size) == 0 || strncasecmp(value, "no", size) == 0 ||
            (size > 1 && strncasecmp(value, "off", size) == 0) || strcmp(value, "0") == 0);
}

static bool is_protocol_option(const char *name)
{
    return strncmp(name, "_pq_.", 5) == 0;
}

/* A parameter of its own wins over the same setting in `options`, wherever it stands. */
static void take_parameter(struct startup *startup, struct pair pair)
{
    if (strcmp(pair.name, "user") == 0) {
        name_copy(startup->user, pair.value);
    } else if (strcmp(pair.name, "database") == 0) {
        name_copy(startup->database, pair.value);
    } else if (!is_protocol_option(pair.name)) {
        write_text(&startup->verbatim, pair.name);
        write_text(&startup->verbatim, pair.value);
        if (strcmp(pair.name, "replication") == 0) {
            startup->replication = !means_false(pair.value);
            startup->physical_replication =
                startup->replication && strcmp(pair.value, "database") != 0;
        } else if (strcmp(pair.name, "options") != 0) {
            take_setting(startup, pair.name, pair.value);
        }
    }
}

static void write_negotiation(struct buffer *out, struct span pairs, uint32_t option_count)
{
    size_t mark = message_begin(out, 'v');
    write_u32(out, PROTOCOL_3_0);
    write_u32(out, option_count);
    for (struct pair pair; pairs_next(&pairs, &pair);)
        if (is_protocol_option(pair.name))
            write_text(out, pair.name);
    message_end(out, mark);
}

/* A backend may have to be opened with them as `options`, beside those of its route. */
static bool fits_in_options(struct span settings)
{
    if (settings.size < MAX_OPTIONS_SIZE / 3)
        return true;
    struct buffer options = { 0 };
    startup_add_defaults(&options, settings, span_of(NULL, 0));
    bool fits = !options.failed && buffer_size(&options) <= MAX_OPTIONS_SIZE;
    buffer_free(&options);
    return fits;
}

bool startup_parse(struct span packet, struct startup *out, struct startup_error *error)
{
    uint32_t version = startup_code(packet);
    if (version >> 16 != 3) {
        error->sqlstate = "0A000";
        (void)snprintf(error->text, sizeof error->text,
                       "unsupported frontend protocol %u.%u: server supports 3.0 to 3.0",
                       version >> 16, version & 0xffff);
        return false;
    }
    struct span pairs = span_after(packet, 8), rest = pairs;
    const char *options = "";
    uint32_t protocol_options = 0, replications = 0;
    struct pair pair;
    while (rest.size > 0 && rest.data[0] != 0 && pairs_next(&rest, &pair)) {
        protocol_options += is_protocol_option(pair.name);
        replications += strcmp(pair.name, "replication") == 0;
        if (strcmp(pair.name, "options") == 0)
            options = pair.value;
    }
    /* The server would combine them, and then be another kind of connection than the rules saw. */
    if (replications > 1)
        return fail(error, "08P01", "the startup packet names \"replication\" more than once");
    if (rest.size != 1 || rest.data[0] != 0)
        return fail(error, "08P01",
                    "invalid startup packet layout: expected terminator as last byte");

    take_options(out, options);
    for (rest = pairs; pairs_next(&rest, &pair);)
        take_parameter(out, pair);
    qualify_text_search(out);
    out->needs_real_login |= !fits_in_options(buffer_span(&out->settings));
    if (!out->user[0])
        return fail(error, "28000", "no PostgreSQL user name specified in startup packet");
    if (!out->database[0])
        memcpy(out->database, out->user, sizeof out->database);
    if (version != PROTOCOL_3_0 || protocol_options)
        write_negotiation(&out->negotiate, pairs, protocol_options);
    if (out->settings.failed || out->verbatim.failed || out->negotiate.failed)
        return fail(error, "53200", "out of memory");
    return true;
}

void startup_free(struct startup *startup)
{
    buffer_free(&startup->settings);
    buffer_free(&startup->verbatim);
    buffer_free(&startup->negotiate);
}

static void write_escaped(struct buffer *out, const char *text)
{
    for (; *text; text++) {
        if (*text == '\\' || isspace((unsigned char)*text))
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, (uint8_t)*text);
    }
}

/* They go at the head of `options`, since the server lets all that comes later win. */
void startup_add_defaults(struct buffer *out, struct span defaults, struct span given)
{
    const char *options = "";
    for (struct pair pair; pairs_next(&given, &pair);) {
        if (defaults.size && strcmp(pair.name, "options") == 0) {
            options = pair.value;
        } else {
            write_text(out, pair.name);
            write_text(out, pair.value);
        }
    }
    if (!defaults.size)
        return;
    write_text(out, "options");
    for (struct pair pair; pairs_next(&defaults, &pair);) {
        buffer_append_text(out, "-c ");
        write_escaped(out, pair.name);
        buffer_append_byte(out, '=');
        write_escaped(out, pair.value);
        buffer_append_byte(out, ' ');
    }
    write_text(out, options);
}

void write_startup(struct buffer *out, const char *user, const char *database, struct span more)
{
    size_t mark = message_begin(out, 0);
    write_u32(out, PROTOCOL_3_0);
    write_text(out, "user");
    write_text(out, user);
    write_text(out, "database");
    write_text(out, database);
    buffer_append_span(out, more);
    buffer_append_byte(out, 0);
    message_end(out, mark);
}

void write_ssl_request(struct buffer *out)
{
    write_u32(out, 8);
    write_u32(out, SSL_REQUEST_CODE);
}

void write_cancel_request(struct buffer *out, uint64_t key)
{
    write_u32(out, 16);
    write_u32(out, CANCEL_REQUEST_CODE);
    write_u32(out, (uint32_t)(key >> 32));
    write_u32(out, (uint32_t)key);
}
