/* A damaged entry may have a password anywhere, so no message quotes a word that could be one. */
#include "config/sections.h"

#include "base/name_search.h"
#include "config/pgbouncer_table.h"
#include "config/settings_value.h"
#include "parse/ini_syntax.h"
#include "wire/message.h"
#include "wire/pairs.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum {
    IN_DATABASES = 1 << SECTION_DATABASES,
    IN_USERS = 1 << SECTION_USERS,
    IN_PEERS = 1 << SECTION_PEERS,
    IN_BOTH = IN_DATABASES | IN_USERS
};
enum { DEFAULT_PORT = 5432, DEFAULT_PEER_PORT = 6432 };

/* An entry while it is read. Those of users and peers use parts of it. */
struct draft {
    struct route_entry route;
    const char *hosts, *ports, *balance;
    struct buffer startup;
};

enum key_kind { KEY_TEXT, KEY_NAME, KEY_STARTUP, KEY_OVERRIDE };

struct key {
    const char *name;
    unsigned sections;
    enum key_kind kind;
    size_t offset;       /* in struct draft */
    const char *setting; /* that an override stands in for, and whose values it takes */
};

#define TEXT(field) IN_DATABASES, KEY_TEXT, offsetof(struct draft, field), NULL
#define NAME(field) IN_DATABASES, KEY_NAME, offsetof(struct draft, route.field), NULL
#define STARTUP IN_DATABASES, KEY_STARTUP, 0, NULL
#define LIKE(setting, field) KEY_OVERRIDE, offsetof(struct draft, route.overrides.field), setting
#define OVERRIDE(field) LIKE(#field, field)

/* Where droverd's name for a setting is not PgBouncer's, both serve. */
static const struct key keys[] = {
    { "host", IN_DATABASES | IN_PEERS, KEY_TEXT, offsetof(struct draft, hosts), NULL },
    { "port", IN_DATABASES | IN_PEERS, KEY_TEXT, offsetof(struct draft, ports), NULL },
    { "load_balance_hosts", TEXT(balance) },
    { "dbname", NAME(dbname) },
    { "user", NAME(user) },
    { "password", TEXT(route.password) },
    { "auth_user", NAME(auth_user) },
    { "auth_query", TEXT(route.auth_query) },
    { "auth_dbname", NAME(auth_database) },
    { "auth_database", NAME(auth_database) },
    { "connect_query", TEXT(route.connect_query) },
    { "client_encoding", STARTUP },
    { "datestyle", STARTUP },
    { "timezone", STARTUP },
    { "application_name", STARTUP },
    { "pool_mode", IN_BOTH, OVERRIDE(pool_mode) },
    { "pool_size", IN_BOTH | IN_PEERS, OVERRIDE(pool_size) },
    { "min_pool_size", IN_BOTH, OVERRIDE(min_pool_size) },
    { "reserve_pool_size", IN_BOTH, OVERRIDE(reserve_pool_size) },
    { "reserve_pool", IN_BOTH, OVERRIDE(reserve_pool_size) },
    { "max_pinned_backends", IN_BOTH, OVERRIDE(max_pinned_backends) },
    { "max_db_connections", IN_DATABASES, LIKE("max_db_connections", max_connections) },
    { "max_user_connections", IN_USERS, LIKE("max_user_connections", max_connections) },
    { "max_db_client_connections", IN_DATABASES,
      LIKE("max_db_client_connections", max_client_connections) },
    { "max_user_client_connections", IN_USERS,
      LIKE("max_user_client_connections", max_client_connections) },
    { "server_lifetime", IN_BOTH, OVERRIDE(backend_life_time) },
    { "backend_life_time", IN_BOTH, OVERRIDE(backend_life_time) },
    { "load_balance_mode", IN_BOTH, OVERRIDE(load_balance_mode) },
    { "read_consistency", IN_BOTH, OVERRIDE(read_consistency) },
    { "query_timeout", IN_BOTH, OVERRIDE(query_timeout) },
    { "transaction_timeout", IN_BOTH, OVERRIDE(transaction_timeout) },
    { "client_idle_timeout", IN_BOTH, OVERRIDE(client_idle_limit) },
    { "client_idle_limit", IN_BOTH, OVERRIDE(client_idle_limit) },
    { "idle_transaction_timeout", IN_BOTH, OVERRIDE(client_idle_in_transaction_limit) },
    { "client_idle_in_transaction_limit", IN_BOTH, OVERRIDE(client_idle_in_transaction_limit) },
};

struct entry_reader {
    struct settings *settings;
    struct problems *problems;
    const struct setting_entry *entry;
};

/* The message follows the section and the entry's name. Returns false. */
__attribute__((format(printf, 3, 4))) static bool report(const struct entry_reader *reader,
                                                         bool is_error, const char *format, ...)
{
    const struct setting_entry *entry = reader->entry;
    char message[512];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(message, sizeof message, format, args);
    va_end(args);
    problems_add(reader->problems, is_error, entry->origin.file, entry->origin.line,
                 "[%s] %.100s: %s", section_name(entry->section), entry->name, message);
    return false;
}
#define refuse(reader, ...) report(reader, true, __VA_ARGS__)
#define warn(reader, ...) report(reader, false, __VA_ARGS__)

static bool is_allowed(const struct entry_reader *reader, const struct key *key)
{
    return key->sections & 1U << reader->entry->section;
}

static const struct key *find_key(const struct entry_reader *reader, struct span name)
{
    for (const struct key *key = keys; key < keys + ARRAY_LENGTH(keys); key++)
        if (is_allowed(reader, key) && span_is(name, key->name))
            return key;
    return NULL;
}

static bool refuse_key(const struct entry_reader *reader, struct span name, bool follows_password)
{
    if (follows_password)
        return refuse(reader, "an unknown key follows the password; a password with blanks goes "
                              "in single quotes");
    if (span_is(name, "sslmode"))
        return refuse(reader, "unknown key sslmode; %s is for all servers",
                      reader->settings->is_pgbouncer ? "server_tls_sslmode" : "backend_sslmode");
    struct name_search search = name_search_begin(name);
    for (const struct key *key = keys; key < keys + ARRAY_LENGTH(keys); key++)
        if (is_allowed(reader, key))
            name_search_consider(span_of_text(key->name), &search);
    if (span_is(name, "database"))
        search.nearest = span_of_text("dbname");
    bool is_plain = name.size < NAME_SIZE && !memchr(name.data, ':', name.size);
    bool is_near = search.nearest.size > 0;
    return refuse(reader, "unknown key %.*s%s%.*s%s", is_plain ? (int)name.size : 0,
                  (const char *)name.data, is_near ? "; did you mean " : "",
                  (int)search.nearest.size, (const char *)search.nearest.data, is_near ? "?" : "");
}

/* PgBouncer reads these numbers as decimal, whatever they start with, and takes -1 for none. */
static bool take_override(const struct entry_reader *reader, const struct key *key,
                          const char *text, int64_t *field)
{
    struct setting setting = setting_table[setting_row(key->setting)];
    bool is_size = strcmp(key->name, "pool_size") == 0;
    setting.min = 0;
    while (text[0] == '0' && text[1] >= '0' && text[1] <= '9')
        text++;
    int small = 0;
    if (strcmp(text, "-1") == 0 && setting.type == TYPE_INT) {
        *field = NOT_SET;
        return true;
    }
    bool is_on;
    if (setting.type == TYPE_BOOL && value_parse_bool(text, &is_on)) {
        *field = is_on;
        return true;
    }
    if (!value_parse(&setting, text, NULL, NULL,
                     setting.type == TYPE_TIME ? (void *)field : &small)) {
        struct buffer allowed = { 0 };
        value_describe(&setting, &allowed);
        refuse(reader, "invalid value '%.100s' for %s: expected %s", text, key->name,
               buffer_text(&allowed));
        buffer_free(&allowed);
        return false;
    }
    if (setting.type != TYPE_TIME)
        *field = is_size && small == 0 ? MAX_BACKEND_CONNECTIONS : small;
    /* Under PgBouncer's names a time of 0 does not mean "never", but leaves the global one. */
    else if (*field == 0 &&
             (reader->settings->is_pgbouncer || strcmp(key->name, "server_lifetime") == 0))
        *field = NOT_SET;
    return true;
}

static bool take_parameter(const struct entry_reader *reader, const struct key *key,
                           const char *value, struct draft *draft)
{
    void *field = (char *)draft + key->offset;
    /* Unlike a password or a query, these values are shown in messages and views. */
    bool is_host = strcmp(key->name, "host") == 0;
    bool is_shown = strcmp(key->name, "password") != 0 && !strstr(key->name, "_query");
    if (is_shown && strcasestr(value, "password="))
        return refuse(reader, "the value of %s runs on into a password; blanks go between the keys",
                      key->name);
    if (is_host && strstr(value, "://"))
        return refuse(reader, "host is not a URL; give its parts as host=, port= and dbname=");
    if (key->kind == KEY_OVERRIDE)
        return take_override(reader, key, value, field);
    if (key->kind == KEY_NAME && strlen(value) >= NAME_SIZE)
        return refuse(reader, "%s is longer than PostgreSQL's %d bytes", key->name, NAME_SIZE - 1);
    if (value[0] == '"' && (key->kind != KEY_TEXT || is_host))
        warn(reader, "the double quotes are part of %s; a value goes in single quotes", key->name);
    if (key->kind == KEY_STARTUP)
        pairs_set(&draft->startup, key->name, value);
    else
        *(const char **)field = settings_printf(reader->settings, "%s", value);
    return true;
}

static bool take_parameters(const struct entry_reader *reader, struct draft *draft)
{
    struct span rest = span_of_text(reader->entry->value);
    struct ini_parameter parameter = { 0 };
    bool ok = true, follows_password = false;
    while (ok && ini_next_parameter(&rest, !reader->settings->is_pgbouncer, &parameter)) {
        const struct key *key = find_key(reader, parameter.key);
        ok = key ? take_parameter(reader, key, buffer_text(&parameter.value), draft)
                 : refuse_key(reader, parameter.key, follows_password);
        follows_password = span_is(parameter.key, "password");
    }
    buffer_free(&parameter.value);
    if (!parameter.mistake)
        return ok;
    int node = NO_NODE;
    if (!setting_find(reader->entry->name, &node) && !pgbouncer_find(reader->entry->name))
        return refuse(reader, "%s", parameter.mistake);
    return refuse(reader, "this is a setting, which belongs %s",
                  reader->settings->is_pgbouncer ? "in [pgbouncer]" : "above the first section");
}

/* Hosts and ports */

static size_t count_items(const char *list)
{
    size_t count = 1;
    for (; *list; list++)
        count += *list == ',';
    return count;
}

/* The last item of a list stays for whoever asks again. */
static const char *take_item(struct settings *settings, const char **list)
{
    const char *end = strchrnul(*list, ',');
    struct span item = without_blanks(span_of(*list, (size_t)(end - *list)));
    if (*end)
        *list = end + 1;
    return settings_printf(settings, "%.*s", (int)item.size, (const char *)item.data);
}

static bool take_node(const struct entry_reader *reader, struct draft *draft, struct node *node)
{
    const char *host = node->hostname = take_item(reader->settings, &draft->hosts);
    const char *colon = strchr(host, ':');
    if (!*host)
        return refuse(reader, "the list of hosts has an empty item");
    if (!strchr("/@", *host) && (*host == '[' || (colon && !strchr(colon + 1, ':'))))
        return refuse(reader, "host takes a bare name or address; give the port as port=");
    node->port = reader->entry->section == SECTION_PEERS ? DEFAULT_PEER_PORT : DEFAULT_PORT;
    if (!draft->ports)
        return true;
    const char *text = take_item(reader->settings, &draft->ports);
    char *end = NULL;
    long port = strtol(text, &end, 10);
    if (*end || port < 1 || port > UINT16_MAX)
        return refuse(reader, "invalid value '%.100s' for port: expected 1 to 65535", text);
    node->port = (int)port;
    return true;
}

static bool choose_among_hosts(const struct entry_reader *reader, const char *word,
                               enum node_choice *choice)
{
    if (!word)
        *choice = reader->settings->is_pgbouncer ? NODE_CHOICE_ROUND_ROBIN : NODE_CHOICE_PRIMARY;
    else if (strcasecmp(word, "round-robin") == 0)
        *choice = NODE_CHOICE_ROUND_ROBIN;
    else if (strcasecmp(word, "disable") == 0)
        *choice = NODE_CHOICE_STAY;
    else
        return refuse(reader,
                      "invalid value '%.100s' for load_balance_hosts: expected round-robin or "
                      "disable",
                      word);
    return true;
}

static bool find_cluster(const struct entry_reader *reader, struct draft *draft)
{
    struct settings *settings = reader->settings;
    if (!draft->hosts && !settings->is_pgbouncer)
        return (!draft->ports && !draft->balance) ||
               refuse(reader, "%s needs a host; an entry without one uses the numbered nodes",
                      draft->ports ? "port" : "load_balance_hosts");
    if (!draft->hosts && settings->unix_socket_directories.count == 0)
        return refuse(reader, "it needs a host, since unix_socket_dir is empty");
    if (!draft->hosts)
        draft->hosts = settings->unix_socket_directories.items[0];

    size_t count = count_items(draft->hosts), ports = draft->ports ? count_items(draft->ports) : 1;
    if (count > MAX_NODES)
        return refuse(reader, "it has more than %d hosts", MAX_NODES);
    if (ports != 1 && ports != count)
        return refuse(reader, "give one port, or one for each host");
    struct node nodes[MAX_NODES] = { 0 };
    enum node_choice choice = NODE_CHOICE_PRIMARY;
    for (size_t i = 0; i < count; i++)
        if (!take_node(reader, draft, &nodes[i]))
            return false;
    return choose_among_hosts(reader, draft->balance, &choice) &&
           (draft->route.cluster = routes_new_cluster(settings, nodes, count, choice));
}

/* Entries */

static void add_route(const struct entry_reader *reader, struct draft *draft)
{
    struct settings *settings = reader->settings;
    struct route_entry *route = &draft->route;
    if (strcmp(route->name, "pgbouncer") == 0) {
        refuse(reader, "that name is the console's");
        return;
    }
    if (!find_cluster(reader, draft))
        return;
    if (*route->password && !*route->user) {
        warn(reader, "password is ignored without user");
        route->password = "";
    }
    struct span pairs = buffer_span(&draft->startup);
    void *startup = pairs.data && pairs.size ? settings_allocate(settings, pairs.size) : NULL;
    if (startup)
        route->startup = span_of(memcpy(startup, pairs.data, pairs.size), pairs.size);
    settings->out_of_memory |= draft->startup.failed;
    settings->routes.entries[settings->routes.entry_count++] = *route;
}

static void add_peer(const struct entry_reader *reader, struct draft *draft)
{
    struct settings *settings = reader->settings;
    char *end = NULL;
    long id = strtol(reader->entry->name, &end, 10);
    int64_t size = draft->route.overrides.pool_size;
    struct node node = { 0 };
    if (*end || id < 1 || id > MAX_PEER_ID || reader->entry->name[0] == '0')
        refuse(reader, "a peer's name is its peer_id, from 1 to %d", MAX_PEER_ID);
    else if (!draft->hosts || strchr(draft->hosts, ',') ||
             (draft->ports && strchr(draft->ports, ',')))
        refuse(reader, "it needs exactly one host and port");
    else if (take_node(reader, draft, &node))
        settings->peers[settings->peer_count++] =
            (struct peer){ (int)id, node.hostname, node.port,
                           size == NOT_SET ? settings->pool_size : (int)size };
}

static void read_entry(const struct entry_reader *reader)
{
    const struct setting_entry *entry = reader->entry;
    struct routes *routes = &reader->settings->routes;
    const size_t counts[] = { [SECTION_DATABASES] = routes->entry_count,
                              [SECTION_USERS] = routes->user_count,
                              [SECTION_PEERS] = reader->settings->peer_count };
    struct draft draft = { .route = routes_blank_entry(reader->settings, entry->name) };
    if (strlen(entry->name) >= NAME_SIZE) {
        refuse(reader, "the name is longer than PostgreSQL's %d bytes", NAME_SIZE - 1);
    } else if (counts[entry->section] == MAX_ROUTES) {
        refuse(reader, "the section has more than %d entries", MAX_ROUTES);
    } else if (take_parameters(reader, &draft)) {
        if (entry->section == SECTION_DATABASES)
            add_route(reader, &draft);
        else if (entry->section == SECTION_PEERS)
            add_peer(reader, &draft);
        else
            routes->users[routes->user_count++] =
                (struct user_entry){ entry->name, draft.route.overrides };
    }
    buffer_free(&draft.startup);
}

struct kept_entry {
    struct setting_entry entry;
    const struct origin *replaced_at;
};

void sections_take(struct sections *sections, const struct setting_entry *entry,
                   struct settings *settings)
{
    settings->routes.has_section |= entry->section == SECTION_DATABASES;
    if (!entry->name)
        return;
    struct kept_entry kept = { *entry, NULL };
    kept.entry.name = settings_printf(settings, "%s", entry->name);
    kept.entry.value = settings_printf(settings, "%s", entry->value);
    buffer_append(&sections->entries, &kept, sizeof kept);
}

static int compare_names(const struct kept_entry *a, const struct kept_entry *b)
{
    int order = (int)a->entry.section - (int)b->entry.section;
    return order ? order : strcmp(a->entry.name, b->entry.name);
}

static int by_name(const void *left, const void *right)
{
    const struct kept_entry *a = *(struct kept_entry *const *)left;
    const struct kept_entry *b = *(struct kept_entry *const *)right;
    int order = compare_names(a, b);
    return order ? order : (a > b) - (a < b);
}

/* The last entry for a name wins. False if memory ran out. */
static bool mark_replaced(struct kept_entry *kept, size_t count)
{
    struct kept_entry **sorted = (struct kept_entry **)calloc(count, sizeof(struct kept_entry *));
    if (!sorted)
        return false;
    for (size_t i = 0; i < count; i++)
        sorted[i] = &kept[i];
    qsort((void *)sorted, count, sizeof(struct kept_entry *), by_name);
    for (size_t i = 1; i < count; i++)
        if (compare_names(sorted[i - 1], sorted[i]) == 0)
            sorted[i - 1]->replaced_at = &sorted[i]->entry.origin;
    free((void *)sorted);
    return true;
}

void sections_finish(struct sections *sections, struct settings *settings,
                     struct problems *problems)
{
    struct kept_entry *kept = (struct kept_entry *)sections->entries.data;
    size_t count = buffer_size(&sections->entries) / sizeof *kept;
    struct routes *routes = &settings->routes;
    routes->has_section |= settings->is_pgbouncer; /* it has no numbered nodes to fall back on */
    size_t room = count < MAX_ROUTES ? count : MAX_ROUTES;
    routes->entries = settings_allocate(settings, room * sizeof *routes->entries);
    routes->users = settings_allocate(settings, room * sizeof *routes->users);
    settings->peers = settings_allocate(settings, room * sizeof *settings->peers);
    settings->out_of_memory |=
        sections->entries.failed || (count > 0 && !mark_replaced(kept, count));
    for (size_t i = 0; i < count && !settings->out_of_memory; i++) {
        struct entry_reader reader = { settings, problems, &kept[i].entry };
        const struct origin *later = kept[i].replaced_at;
        if (later)
            warn(&reader, "the entry is ignored: %s:%u has the same name", later->file,
                 later->line);
        else
            read_entry(&reader);
    }
    buffer_free(&sections->entries);
}
