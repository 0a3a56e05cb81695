#include "config/settings_pgpool.h"

#include "config/settings_value.h"

#include <strings.h>

/* Harmless while it is off or empty. */
struct hazard {
    const char *name;
    bool is_switch;
    const char *reason;
};

static const char no_promotion[] = "droverd runs no command when a node fails, so no standby would "
                                   "be promoted or repointed. Leave that to a cluster manager, "
                                   "whose promotions droverd follows, and remove this setting";

static const struct hazard hazards[] = {
    { "use_watchdog", true,
      "droverd has no watchdog, so there would be no virtual IP address and no quorum. Put a load "
      "balancer or keepalived in front, and turn this off" },
    { "replication_mode", true,
      "droverd has no native replication. It writes to one node only, so the others' data would "
      "diverge. Move to streaming replication" },
    { "parallel_mode", true,
      "droverd sends everything to one node, so data spread over several would be out of reach" },
    { "failover_command", false, no_promotion },
    { "follow_primary_command", false, no_promotion },
    { "follow_master_command", false, no_promotion },
};
_Static_assert(ARRAY_LENGTH(hazards) <= MAX_HAZARDS, "raise MAX_HAZARDS");

/* Each name is followed by a blank. One that ends in '*' is a prefix; in '#', it takes a number. */
struct family {
    const char *reason, *names;
};

static const struct family families[] = {
    { "it is not needed, since a strict read sees every write, on any node",
      "disable_load_balance_on_write track_table_mutation* dml_adaptive_* " },
    { "it is not needed, since droverd chooses a node for each read, among those that keep up",
      "statement_level_load_balance prefer_lower_delay_standby " },
    { "it is not needed, since droverd reads the whole statement, and the catalog",
      "ignore_leading_white_space allow_sql_comments relcache_* enable_shared_relcache "
      "check_temp_table check_unlogged_table " },
    { "it is not needed, since droverd asks each standby for its delay; see SHOW POOL_NODES",
      "log_standby_delay replication_delay_source_* backend_application_name# " },
    { "droverd has no watchdog",
      "wd_* hostname# pgpool_port# heartbeat_* delegate_ip trusted_server* if_* ifconfig_path "
      "arping_* ping_path enable_consensus_with_half_votes other_pgpool_* other_wd_port# "
      "allow_multiple_failover_requests_from_node failover_when_quorum_exists "
      "failover_require_consensus " },
    { "droverd has no native replication",
      "replication_stop_on_mismatch replicate_select insert_lock lobj_lock_table "
      "failover_if_affected_tuples_mismatch system_db_* pgpool2_hostname " },
    { "droverd has no query cache",
      "memory_cache_enabled memqcache_* cache_safe_* cache_unsafe_* clear_memqcache_on_escalation "
      "white_memqcache_table_list black_memqcache_table_list enable_query_cache " },
    { "droverd has no online recovery",
      "recovery_* client_idle_limit_in_recovery backend_data_directory# " },
    { "droverd has no PCP port; connect to the database drover instead",
      "pcp_* log_pcp_processes " },
    { "droverd follows whichever node is the primary, and uses a standby whenever it is healthy",
      "failover_on_backend_error fail_over_on_backend_error failover_on_backend_shutdown "
      "failback_command auto_failback auto_failback_interval detach_false_primary "
      "search_primary_node_timeout health_check_test " },
    { "droverd writes no log files; run it with -n and collect stderr, or set log_destination = "
      "syslog",
      "logging_collector log_directory log_filename log_file_mode log_rotation_age "
      "log_rotation_size log_truncate_on_rotation " },
    { "droverd logs no statements or messages; PostgreSQL's own log_statement does",
      "log_statement log_per_node_statement notice_per_node_statement log_client_messages "
      "log_backend_messages " },
    { "log_line_prefix and log_min_messages shape droverd's log",
      "log_hostname log_error_verbosity client_min_messages print_timestamp print_user "
      "debug_level " },
    { "droverd keeps no status file", "work_dir logdir " },
    { "droverd has one strategy", "process_management_strategy " },
    { "put the directory in backend_hostnameN", "backend_socket_dir " },
    { "it counts only for slony or logical, which make the first node the primary",
      "master_slave_mode master_slave_sub_mode " },
};

static bool next_pattern(const char **rest, struct span *pattern)
{
    const char *blank = strchr(*rest, ' ');
    if (!blank)
        return false;
    *pattern = span_of(*rest, (size_t)(blank - *rest));
    *rest = blank + 1;
    return true;
}

static bool matches(struct span pattern, const char *name)
{
    size_t stem = pattern.size - 1;
    if (strncmp(name, (const char *)pattern.data, stem) != 0)
        return false;
    if (pattern.data[stem] == '#')
        return name[stem + strspn(name + stem, "0123456789")] == '\0';
    return pattern.data[stem] == '*' || span_is(pattern, name);
}

static const struct family *family_of(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(families); i++) {
        struct span pattern;
        for (const char *rest = families[i].names; next_pattern(&rest, &pattern);)
            if (matches(pattern, name))
                return &families[i];
    }
    return NULL;
}

/* pgpool-II takes whatever is not a spelling of false as true. */
static bool is_on(const char *value)
{
    bool on = true;
    value_parse_bool(value, &on);
    return on;
}

static bool take_hazard(struct pgpool_requests *requests, const struct setting_entry *entry,
                        struct problems *problems)
{
    for (size_t i = 0; i < ARRAY_LENGTH(hazards); i++) {
        if (strcmp(entry->name, hazards[i].name) != 0)
            continue;
        const char *value = entry->value;
        bool wanted = hazards[i].is_switch ? is_on(value) : value[strspn(value, " \t")] != '\0';
        requests->hazards[i] = wanted ? entry->origin : (struct origin){ 0 };
        if (!wanted)
            problems_warning(
                problems, entry->origin.file, entry->origin.line,
                "%s is ignored: droverd lacks this feature, and this value does not ask for it",
                entry->name);
        return true;
    }
    return false;
}

bool pgpool_take(struct pgpool_requests *requests, const struct setting_entry *entry,
                 struct problems *problems)
{
    if (take_hazard(requests, entry, problems))
        return true;
    const struct family *family = family_of(entry->name);
    if (!family)
        return false;
    if (strcmp(entry->name, "master_slave_mode") == 0)
        requests->master_slave_mode = is_on(entry->value);
    if (strcmp(entry->name, "master_slave_sub_mode") == 0)
        requests->sub_mode_is_logical = strcasecmp(entry->value, "stream") != 0;
    problems_warning(problems, entry->origin.file, entry->origin.line, "%s is ignored: %s",
                     entry->name, family->reason);
    return true;
}

void pgpool_finish(const struct pgpool_requests *requests, struct settings *settings,
                   struct problems *problems)
{
    for (size_t i = 0; i < ARRAY_LENGTH(hazards); i++) {
        struct origin origin = requests->hazards[i];
        if (origin.file)
            problems_error(problems, origin.file, origin.line, "%s is not supported: %s",
                           hazards[i].name, hazards[i].reason);
    }
    if (requests->master_slave_mode && requests->sub_mode_is_logical &&
        settings->backend_clustering_mode == CLUSTERING_STREAMING)
        settings->backend_clustering_mode = CLUSTERING_LOGICAL;
}

void pgpool_each_name(void (*visit)(struct span name, void *context), void *context)
{
    for (size_t i = 0; i < ARRAY_LENGTH(hazards); i++)
        visit(span_of_text(hazards[i].name), context);
    for (size_t i = 0; i < ARRAY_LENGTH(families); i++) {
        struct span name;
        for (const char *rest = families[i].names; next_pattern(&rest, &name);)
            if (!strchr("*#", name.data[name.size - 1]))
                visit(name, context);
    }
}
