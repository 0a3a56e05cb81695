/*
 * Settings are built from defaults, entries and, on a reload, the running ones.
 * The result depends only on the files read and on the running values that need a restart. Those
 * never change while a daemon runs, so each of its processes arrives at the same settings.
 */
#include "config/settings.h"

#include "base/cpu_quota.h"
#include "base/name_search.h"
#include "config/pgbouncer.h"
#include "config/read_rules.h"
#include "config/sections.h"
#include "config/settings_check.h"
#include "config/settings_pgpool.h"
#include "config/settings_value.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MOST_AUTOMATIC_WORKERS = 4 };

struct node_draft {
    struct node node;
    bool given[MAX_SETTINGS];
    struct origin origin; /* of its last entry */
};

struct settings_loader {
    struct settings *settings;
    struct problems *problems;
    const char *directory;
    struct origin origins[MAX_SETTINGS];
    struct pgpool_requests pgpool;
    struct pgbouncer_reader pgbouncer;
    struct sections sections;
    struct node_draft drafts[MAX_NODES];
    size_t errors_beside_pid_file; /* that cannot have changed its name */
};

/* Appends the known name that is nearest to a misspelt one; nothing if none is near. */
static void suggest_name(const char *name, struct buffer *out)
{
    struct name_search search = name_search_begin(setting_stem(name));
    for (size_t i = 0; i < setting_count; i++)
        name_search_consider(span_of_text(setting_table[i].name), &search);
    pgpool_each_name(name_search_consider, &search);
    buffer_append_span(out, search.nearest);

    int node = NO_NODE;
    const struct setting *row = setting_find(buffer_text(out), &node);
    const char *number = name + search.wanted.size;
    if (row && row->scope != SCOPE_GLOBAL)
        buffer_append_text(out, *number || row->scope != SCOPE_NODE ? number : "0");
}

static void report_unknown(struct settings_loader *loader, const struct setting_entry *entry)
{
    struct buffer nearest = { 0 };
    /* The search is slow, and nobody would see its result. */
    if (loader->problems->errors < MAX_PROBLEMS)
        suggest_name(entry->name, &nearest);
    bool found = buffer_size(&nearest) > 0;
    problems_add(loader->problems, !entry->is_from_environment, entry->origin.file,
                 entry->origin.line, "unknown setting %s%s%s%s", entry->name,
                 found ? "; did you mean " : "", buffer_text(&nearest), found ? "?" : "");
    buffer_free(&nearest);
}

static void take_setting(const struct setting_entry *entry, void *context)
{
    struct settings_loader *loader = context;
    int id = NO_NODE;
    const struct setting *setting = setting_find(entry->name, &id);
    if (!setting) {
        if (!pgpool_take(&loader->pgpool, entry, loader->problems) &&
            !pgbouncer_answer(entry, loader->problems))
            report_unknown(loader, entry);
        return;
    }
    if (id >= MAX_NODES || (id == NO_NODE && setting->scope == SCOPE_NODE)) {
        problems_error(loader->problems, entry->origin.file, entry->origin.line,
                       "%s must end in a node's number from 0 to %d, as in %s0", entry->name,
                       MAX_NODES - 1, setting->name);
        return;
    }
    struct node_draft *draft = id == NO_NODE ? NULL : &loader->drafts[id];
    void *field = setting_field(setting, loader->settings, draft ? &draft->node : NULL);
    if (!value_parse(setting, entry->value, loader->directory, loader->settings, field)) {
        struct buffer allowed = { 0 };
        value_describe(setting, &allowed);
        problems_error(loader->problems, entry->origin.file, entry->origin.line,
                       "invalid value '%.100s' for %s: expected %s", entry->value, entry->name,
                       buffer_text(&allowed));
        buffer_free(&allowed);
        /* Of the settings that name the pid file, only the port has bad values. */
        loader->errors_beside_pid_file += setting != &setting_table[setting_row("port")];
        return;
    }
    loader->origins[setting - setting_table] = entry->origin;
    if (draft) {
        draft->given[setting - setting_table] = true;
        draft->origin = entry->origin;
    }
}

static void take_entry(const struct setting_entry *entry, void *context)
{
    struct settings_loader *loader = context;
    if (entry->section != SECTION_SETTINGS)
        sections_take(&loader->sections, entry, loader->settings);
    else if (loader->settings->is_pgbouncer)
        pgbouncer_take(&loader->pgbouncer, entry);
    else
        take_setting(entry, loader);
}

static void keep_running_value(struct settings_loader *loader, size_t row,
                               const struct settings *running)
{
    const struct setting *setting = &setting_table[row];
    void *field = setting_field(setting, loader->settings, NULL);
    struct buffer was = { 0 }, wanted = { 0 };
    value_show(setting, setting_field(setting, running, NULL), &was);
    value_show(setting, field, &wanted);
    bool differs = strcmp(buffer_text(&was), buffer_text(&wanted)) != 0;
    if (was.failed || wanted.failed) {
        loader->settings->out_of_memory = true;
    } else if (differs) {
        problems_needs_restart(loader->problems, loader->origins[row].file,
                               loader->origins[row].line, setting->name, buffer_text(&wanted),
                               buffer_text(&was));
        value_copy(setting, setting_field(setting, running, NULL), loader->settings, field);
    }
    buffer_free(&was);
    buffer_free(&wanted);
}

static void add_node(struct settings_loader *loader, int id)
{
    struct settings *settings = loader->settings;
    const struct node_draft *draft = &loader->drafts[id];
    struct node *node = &settings->numbered.nodes[settings->numbered.node_count++];
    *node = settings->every_node;
    node->id = id;
    for (size_t row = 0; row < setting_count; row++) {
        const struct setting *setting = &setting_table[row];
        if (draft->given[row])
            memcpy(setting_field(setting, settings, node),
                   setting_field(setting, settings, &draft->node), value_size(setting));
    }
    if (node->hostname[0] == '\0')
        node->hostname = "/var/run/postgresql";
}

static void gather_nodes(struct settings_loader *loader)
{
    size_t hostname = setting_row("backend_hostname"), port = setting_row("backend_port"),
           count = 0;
    bool exists[MAX_NODES];
    for (int id = 0; id < MAX_NODES; id++) {
        exists[id] = loader->drafts[id].given[hostname] || loader->drafts[id].given[port];
        count += exists[id];
    }
    exists[0] |= count == 0;
    loader->settings->numbered.nodes =
        settings_allocate(loader->settings, MAX(count, 1) * sizeof(struct node));
    for (int id = 0; loader->settings->numbered.nodes && id < MAX_NODES; id++) {
        struct origin origin = loader->drafts[id].origin;
        if (exists[id])
            add_node(loader, id);
        else if (origin.file)
            problems_warning(loader->problems, origin.file, origin.line,
                             "the settings of node %d are ignored: it has no backend_hostname%d",
                             id, id);
    }
}

static const struct node *find_fixed_primary(struct settings *settings)
{
    for (size_t i = 0; i < settings->numbered.node_count; i++)
        if (settings->numbered.nodes[i].flags & NODE_ALWAYS_PRIMARY)
            return &settings->numbered.nodes[i];
    /* A logical subscriber calls itself a primary, but the others would never see its writes. */
    if (settings->numbered.node_count > 0 &&
        settings->backend_clustering_mode == CLUSTERING_LOGICAL)
        settings->numbered.nodes[0].flags |= NODE_ALWAYS_PRIMARY;
    else if (settings->numbered.node_count != 1)
        return NULL;
    return &settings->numbered.nodes[0];
}

static int automatic_workers(void)
{
    /* A quota, unlike the cores, is shared with no other program. */
    int most = MIN(cpu_quota_cores(""), MOST_AUTOMATIC_WORKERS);
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) < 0)
        return most; /* more cores than the set holds */
    /* Half, since workers that compete with the clients or the server for cores only add work. */
    return MIN((CPU_COUNT(&cores) + 1) / 2, most);
}

/*
 * pgpool-II's users set ssl = on with no certificate to get TLS to the backends. An authority can
 * then have only one purpose, which is to verify them.
 */
static void resolve_tls(struct settings_loader *loader)
{
    struct settings *settings = loader->settings;
    settings->ssl = settings->ssl_requested &&
                    (*settings->ssl_cert || *settings->ssl_key || settings->is_pgbouncer);
    if (settings->ssl || !settings->ssl_requested)
        return;
    struct origin origin = loader->origins[setting_row("ssl")];
    bool verify = (*settings->ssl_ca_cert || *settings->ssl_ca_cert_dir) &&
                  !loader->origins[setting_row("backend_sslmode")].file;
    if (verify)
        settings->backend_sslmode = SSLMODE_VERIFY_CA;
    problems_warning(loader->problems, origin.file, origin.line,
                     "ssl is on, but ssl_cert and ssl_key are not set, so clients are offered no "
                     "TLS; backend_sslmode%s decides on TLS to the backends",
                     verify ? ", here verify-ca," : "");
}

/* A reload cannot change the processes, so one that would need workers in place of children fails.
 */
static void resolve_process_model(struct settings_loader *loader, const struct settings *running)
{
    struct settings *settings = loader->settings;
    struct origin origin = loader->origins[setting_row("process_model")];
    bool needs_workers = settings->pool_mode != POOL_MODE_SESSION || settings->is_pgbouncer ||
                         routes_need_workers(&settings->routes) || settings->max_db_connections ||
                         settings->max_user_connections || settings->max_db_client_connections ||
                         settings->max_user_client_connections;
    /* Whoever has routes is likely to give one a mode or a size later. */
    bool prefers_workers =
        settings->routes.has_section && !loader->origins[setting_row("num_init_children")].file;
    enum process_model wanted = settings->process_model;
    if (running)
        settings->process_model = running->process_model;
    else if (wanted == PROCESS_MODEL_AUTO)
        settings->process_model =
            needs_workers || prefers_workers ? PROCESS_MODEL_WORKERS : PROCESS_MODEL_CHILDREN;

    if (needs_workers && settings->process_model == PROCESS_MODEL_CHILDREN)
        problems_error(
            loader->problems, origin.file, origin.line,
            "these settings need workers, because children serve only session mode and "
            "have no sizes or limits for a database or a user: %s",
            wanted == PROCESS_MODEL_CHILDREN
                ? "set process_model to auto or workers"
                : "run \"droverd upgrade\" to move the clients to workers, or restart droverd");
    else if (wanted != PROCESS_MODEL_AUTO && wanted != settings->process_model)
        problems_needs_restart(loader->problems, origin.file, origin.line, "process_model",
                               wanted == PROCESS_MODEL_WORKERS ? "workers" : "children",
                               wanted == PROCESS_MODEL_WORKERS ? "children" : "workers");
}

static void complete(struct settings_loader *loader, const struct settings *running)
{
    struct settings *settings = loader->settings;
    pgpool_finish(&loader->pgpool, settings, loader->problems);
    for (size_t row = 0; row < setting_count; row++) {
        if (setting_table[row].derive_default && !loader->origins[row].file)
            setting_table[row].derive_default(settings);
        /* With a pgbouncer.ini, every mode runs on the same workers. */
        if (setting_table[row].needs_restart && running &&
            !(settings->is_pgbouncer && row == setting_row("pool_mode")))
            keep_running_value(loader, row, running);
    }
    resolve_tls(loader);
    gather_nodes(loader);
    settings->numbered.fixed_primary = find_fixed_primary(settings);
    sections_finish(&loader->sections, settings, loader->problems);
    routes_complete(settings);
    resolve_process_model(loader, running);
    if (settings->num_workers == 0)
        settings->num_workers = automatic_workers();
    /* pgpool-II's sample files spell the default out, and it creates the file if it is missing. */
    settings->pool_passwd_is_default =
        strcmp(settings->pool_passwd,
               settings_printf(settings, "%s/pool_passwd", loader->directory)) == 0;
}

static void load(struct settings_loader *loader, const struct settings_source *source,
                 const struct settings *running, struct files *files)
{
    struct settings *settings = loader->settings;
    settings->is_pgbouncer =
        running ? running->is_pgbouncer
                : source->is_pgbouncer || pgbouncer_recognises(files, source->file);
    settings->log.is_quiet = source->is_quiet;
    const char *slash = source->file && !settings->is_pgbouncer ? strrchr(source->file, '/') : NULL;
    loader->directory =
        slash ? settings_printf(settings, "%.*s", (int)(slash - source->file), source->file)
              : source->directory;
    for (const struct setting *row = setting_table; row < setting_table + setting_count; row++)
        value_parse(row, row->default_value, loader->directory, settings,
                    setting_field(row, settings, NULL));
    size_t earlier_errors = loader->problems->errors;
    loader->pgbouncer.to = (struct translation){ .settings = settings,
                                                 .problems = loader->problems,
                                                 .directory = loader->directory,
                                                 .take = take_setting,
                                                 .context = loader };
    if (settings->is_pgbouncer)
        pgbouncer_begin(&loader->pgbouncer, source->file);
    settings_read_entries(source, settings, files, loader->problems, take_entry, loader);
    if (settings->is_pgbouncer)
        pgbouncer_finish(&loader->pgbouncer, source->file, files, running);
    settings->pid_file_is_a_guess =
        loader->problems->errors - earlier_errors > loader->errors_beside_pid_file &&
        !loader->origins[setting_row("pid_file_name")].file &&
        !loader->origins[setting_row("port")].file;
    complete(loader, running);
    settings_check(settings, loader->origins, loader->problems);
    read_rules_compile(settings, loader->origins, loader->problems);
}

struct settings *settings_load(const struct settings_source *source, const struct settings *running,
                               struct files *files, struct problems *problems)
{
    struct settings *settings = calloc(1, sizeof *settings);
    struct settings_loader *loader = calloc(1, sizeof *loader);
    bool loaded = settings && loader;
    if (loaded) {
        loader->settings = settings;
        loader->problems = problems;
        load(loader, source, running, files);
        loaded = !settings->out_of_memory;
    }
    free(loader);
    if (loaded)
        return settings;
    problems_error(problems, source->file, 0, "out of memory");
    settings_free(settings);
    return NULL;
}

typedef void field_visitor(const struct setting *setting, const char *name, void *field,
                           void *context);

static void each_field(const struct settings *settings, field_visitor *visit, void *context)
{
    for (const struct setting *row = setting_table; row < setting_table + setting_count; row++) {
        if (row->scope != SCOPE_NODE)
            visit(row, row->name, setting_field(row, settings, NULL), context);
        for (size_t i = 0; row->scope != SCOPE_GLOBAL && i < settings->numbered.node_count; i++) {
            char name[80];
            (void)snprintf(name, sizeof name, "%s%d", row->name, settings->numbered.nodes[i].id);
            visit(row, name, setting_field(row, settings, &settings->numbered.nodes[i]), context);
        }
    }
}

struct decoding {
    struct settings *settings;
    char *(*decode)(const char *name, const char *stored, void *context);
    void *context;
};

static void decode_field(const struct setting *setting, const char *name, void *field,
                         void *context)
{
    struct decoding *decoding = context;
    const char **password = field;
    if (setting->type != TYPE_PASSWORD || **password == '\0')
        return;
    char *plain = decoding->decode(name, *password, decoding->context);
    if (!plain)
        return;
    *password = settings_printf(decoding->settings, "%s", plain);
    explicit_bzero(plain, strlen(plain));
    free(plain);
}

bool settings_decode_passwords(struct settings *settings,
                               char *(*decode)(const char *name, const char *stored, void *context),
                               void *context)
{
    each_field(settings, decode_field, &(struct decoding){ settings, decode, context });
    return !settings->out_of_memory;
}

struct showing {
    void (*visit)(const struct setting_view *view, void *context);
    void *context;
};

static void show_field(const struct setting *setting, const char *name, void *field, void *context)
{
    const struct showing *showing = context;
    struct buffer value = { 0 };
    if (!setting->is_secret)
        value_show(setting, field, &value);
    else if (**(const char **)field != '\0')
        buffer_append_text(&value, "*****");
    struct setting_view view = {
        .name = name,
        .value = buffer_text(&value),
        .default_value =
            setting->derive_default ? setting->derived_default : setting->default_value,
        .description = setting->description,
        .needs_restart = setting->needs_restart,
    };
    showing->visit(&view, showing->context);
    buffer_free(&value);
}

void settings_each(const struct settings *settings,
                   void (*visit)(const struct setting_view *view, void *context), void *context)
{
    each_field(settings, show_field, &(struct showing){ visit, context });
}

bool settings_parse_number(const char *name, const char *text, int64_t *value)
{
    const struct setting *setting = &setting_table[setting_row(name)];
    int small = 0;
    bool is_allowed =
        value_parse(setting, text, NULL, NULL, setting->type == TYPE_INT ? (void *)&small : value);
    if (setting->type == TYPE_INT)
        *value = small;
    return is_allowed;
}
