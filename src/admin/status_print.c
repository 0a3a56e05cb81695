#include "admin/status_print.h"

#include "admin/names.h"
#include "admin/state_names.h"
#include "admin/status_socket.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>

enum { POOLS_SHOWN = 20, NODES_SHOWN = 20, CLIENTS_SHOWN = 5 };

/* The daemon may be of another version, so whatever is missing reads as 0 or "". */
static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static double part_number(const json_t *object, const char *part, const char *key)
{
    return number(json_object_get(object, part), key);
}

static struct shown_name text_of(const json_t *string)
{
    return name_tame(json_is_string(string) ? json_string_value(string) : "");
}

static struct shown_name text(const json_t *object, const char *key)
{
    return text_of(json_object_get(object, key));
}

static void print_heading(const json_t *status)
{
    long long minutes = (long long)number(status, "uptime_seconds") / 60;
    printf("droverd %s, pid %.0f, %s mode, up %lldd %02lld:%02lld%s%s\n\n",
           text(status, "version").text, number(status, "pid"), text(status, "pool_mode").text,
           minutes / 60 / 24, minutes / 60 % 24, minutes % 60,
           json_is_true(json_object_get(status, "paused")) ? ", PAUSED" : "",
           json_is_true(json_object_get(status, "stopping")) ? ", STOPPING" : "");
}

static void print_problems(const json_t *problems)
{
    for (size_t i = 0; i < json_array_size(problems); i++) {
        const json_t *problem = json_array_get(problems, i);
        printf("%s %s\n",
               strcmp(text(problem, "severity").text, "bad") == 0 ? "PROBLEM   " : "WARNING   ",
               text(problem, "headline").text);
        if (text(problem, "detail").text[0])
            printf("           %s\n", text(problem, "detail").text);
        printf("\n");
    }
}

static void print_rest(size_t count, size_t shown, const char *what)
{
    if (count > shown)
        printf("and %zu %s\n", count - shown, what);
}

static void print_nodes(const json_t *nodes)
{
    for (size_t i = 0; i < json_array_size(nodes) && i < NODES_SHOWN; i++) {
        const json_t *node = json_array_get(nodes, i);
        printf("node %-5.0f %s:%.0f, %s", number(node, "id"), text(node, "host").text,
               number(node, "port"), text(node, "status").text);
        if (!strcmp(text(node, "status").text, "up") && !strcmp(text(node, "role").text, "unknown"))
            printf(", role unknown (check sr_check_user)");
        else if (json_is_true(json_object_get(node, "primary")))
            printf(", primary");
        else if (text(node, "role").text[0] && strcmp(text(node, "role").text, "unknown") != 0)
            printf(", %s%s", text(node, "role").text,
                   strcmp(text(node, "role").text, "primary") == 0 ? " but not in use" : "");
        if (text(node, "cluster").text[0])
            printf(" (cluster %s)", text(node, "cluster").text);
        printf("\n");
    }
    print_rest(json_array_size(nodes), NODES_SHOWN, "more nodes");
}

static void print_route(const json_t *route)
{
    printf("%7.0f %8.0f  %-11s  %s -> ", number(route, "clients"), number(route, "backends"),
           text(route, "pool_mode").text, text(route, "database").text);
    if (text(route, "forced_user").text[0])
        printf("%s@", text(route, "forced_user").text);
    if (json_object_get(route, "host"))
        printf("%s:%.0f", text(route, "host").text, number(route, "port"));
    else
        printf("(cluster %s)", text(route, "cluster").text);
    printf("/%s%s%s\n", text(route, "dbname").text,
           json_is_true(json_object_get(route, "paused")) ? ", PAUSED" : "",
           json_is_true(json_object_get(route, "disabled")) ? ", DISABLED" : "");
}

static void print_routes(const json_t *routes)
{
    if (json_array_size(routes))
        printf("\nclients backends  mode         route\n");
    for (size_t i = 0; i < json_array_size(routes) && i < POOLS_SHOWN; i++)
        print_route(json_array_get(routes, i));
    print_rest(json_array_size(routes), POOLS_SHOWN, "quieter routes");
}

static void print_children(const json_t *status)
{
    const json_t *children = json_object_get(status, "children");
    printf("%-10s %zu of %.0f", text(status, "process_model").text, json_array_size(children),
           part_number(status, "limits", "children"));
    const char *separator = ": ";
    for (int state = CHILD_STATES; state-- > 0;) {
        size_t count = 0;
        for (size_t i = 0; i < json_array_size(children); i++)
            count +=
                !strcmp(text(json_array_get(children, i), "state").text, child_state_name(state));
        if (count) {
            printf("%s%zu %s", separator, count, child_state_name(state));
            separator = ", ";
        }
    }
    printf("\n");
}

static void print_totals(const json_t *status)
{
    const json_t *total = json_object_get(status, "total");
    const json_t *counters = json_object_get(status, "counters");
    printf("clients    %.0f active, %.0f waiting, %.0f idle\n",
           part_number(total, "logical", "active"), part_number(total, "logical", "waiting"),
           part_number(total, "logical", "idle"));
    if (part_number(status, "lobby", "waiting") > 0)
        printf("lobby      %.0f waiting for a child, the oldest for %.1f s\n",
               part_number(status, "lobby", "waiting"),
               part_number(status, "lobby", "oldest_seconds"));
    printf("backends   %.0f active, %.0f idle, %.0f pinned\n",
           part_number(total, "physical", "active"), part_number(total, "physical", "idle"),
           part_number(total, "physical", "pinned"));
    printf("served     %.0f connections, %.0f transactions, %.0f wasted wake-ups\n",
           number(counters, "accepts"), part_number(total, "transactions", "count"),
           number(counters, "wasted_wakeups"));
    printf("trouble    %.0f refusals, %.0f wait timeouts, %.0f login failures, %.0f crashes\n",
           number(counters, "refusals"), part_number(total, "waits", "timeouts"),
           number(counters, "login_failures"), number(counters, "children_crashed"));
}

static void print_pools(const json_t *pools)
{
    size_t count = json_array_size(pools);
    if (count)
        printf("\n------ clients ------   -------- backends ---------   oldest\n"
               "active waiting   idle   active   idle pinned   size     wait  mode         "
               "user/database\n");
    for (size_t i = 0; i < count && i < POOLS_SHOWN; i++) {
        const json_t *pool = json_array_get(pools, i);
        printf("%6.0f %7.0f %6.0f   %6.0f %6.0f %6.0f %6.0f %6.1f s  %-11s  %s/%s\n",
               part_number(pool, "logical", "active"), part_number(pool, "logical", "waiting"),
               part_number(pool, "logical", "idle"), part_number(pool, "physical", "active"),
               part_number(pool, "physical", "idle"), part_number(pool, "physical", "pinned"),
               number(pool, "size"), part_number(pool, "waits", "oldest_seconds"),
               text(pool, "pool_mode").text, text(pool, "user").text, text(pool, "database").text);
    }
    print_rest(count, POOLS_SHOWN, "quieter pools");
}

static void print_client(const json_t *client, const char *time_key)
{
    const json_t *reasons = json_object_get(client, "pin_reasons");
    printf("%8.1f s  client %.0f, %s/%s from %s", number(client, time_key), number(client, "id"),
           text(client, "user").text, text(client, "database").text, text(client, "host").text);
    if (text(client, "application_name").text[0])
        printf(" (%s)", text(client, "application_name").text);
    if (reasons)
        printf(", %s on backend %.0f", text(client, "state").text, number(client, "backend_pid"));
    for (size_t i = 0; i < json_array_size(reasons); i++)
        printf("%s%s", i ? ", " : ": ", text_of(json_array_get(reasons, i)).text);
    printf("\n");
}

static void print_clients(const char *title, const json_t *clients, double count,
                          const char *time_key)
{
    if (json_array_size(clients))
        printf("\n%s\n", title);
    for (size_t i = 0; i < json_array_size(clients) && i < CLIENTS_SHOWN; i++)
        print_client(json_array_get(clients, i), time_key);
    print_rest((size_t)count, CLIENTS_SHOWN, "more");
}

static void print_summary(const json_t *status)
{
    print_heading(status);
    print_problems(json_object_get(status, "problems"));
    print_nodes(json_object_get(status, "nodes"));
    print_children(status);
    print_totals(status);
    print_routes(json_object_get(status, "routes"));
    print_pools(json_object_get(status, "pools"));
    print_clients("Waiting longest", json_object_get(status, "waiting"),
                  number(status, "waiting_count"), "state_seconds");
    print_clients("Holding a backend longest", json_object_get(status, "holding"),
                  number(status, "holding_count"), "held_seconds");
    print_clients("Pinned longest", json_object_get(status, "pinned"),
                  number(status, "pinned_count"), "held_seconds");
}

static void explain(const struct settings *settings, int error)
{
    if (error == ESRCH && *settings->pid_file_name)
        (void)fprintf(stderr, "droverd: no server is running (pid file \"%s\")\n",
                      settings->pid_file_name);
    else if (error == ESRCH)
        (void)fprintf(stderr, "droverd: no server is running (port %d)\n", settings->port);
    else if (error == EACCES)
        (void)fputs("droverd: only root and the server's own user may ask for its status\n",
                    stderr);
    else
        (void)fprintf(stderr, "droverd: could not get the status: %s\n", strerror(error));
}

bool status_print(const struct settings *settings, bool as_json)
{
    struct buffer document = { 0 };
    int error = status_fetch(settings, &document);
    json_t *status = error ? NULL : json_loads(buffer_text(&document), 0, NULL);
    if (status && as_json)
        (void)fputs(buffer_text(&document), stdout);
    else if (status)
        print_summary(status);
    else if (!error)
        error = EBADMSG;
    if (!error && fflush(stdout) != 0)
        error = errno;
    if (error)
        explain(settings, error);
    json_decref(status);
    buffer_free(&document);
    return !error;
}
