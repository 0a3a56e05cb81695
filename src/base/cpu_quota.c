#include "base/cpu_quota.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Appends the file's first line to `text`. */
static void read_line(const char *group, const char *name, char *text, size_t size)
{
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    size_t used = strlen(text);
    if (!fgets(text + used, (int)(size - used), file))
        text[used] = '\0';
    (void)fclose(file);
}

/* Version 2 has the quota and its period in one file, and version 1 in two. */
static int cores_of_group(const char *group)
{
    char text[128] = "", *rest;
    read_line(group, "cpu.max", text, sizeof text);
    read_line(group, "cpu.cfs_quota_us", text, sizeof text);
    read_line(group, "cpu.cfs_period_us", text, sizeof text);
    long long quota = strtoll(text, &rest, 10), period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? (int)MIN((quota - 1) / period + 1, INT_MAX) : INT_MAX;
}

/* Every ancestor's limit applies. A container may have its own group mounted as the topmost. */
static int cores_of_ancestry(const char *root, const char *mount, const char *name)
{
    char group[PATH_MAX];
    (void)snprintf(group, sizeof group, "%s%s%s", root, mount, name);
    size_t top = strlen(root) + strlen(mount);
    int cores = cores_of_group(group);
    for (char *slash; (slash = strrchr(group, '/')) && (size_t)(slash - group) >= top;) {
        *slash = '\0';
        cores = MIN(cores, cores_of_group(group));
    }
    return cores;
}

static bool has_cpu(char *controllers)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return true;
    return false;
}

int cpu_quota_cores(const char *root)
{
    char line[PATH_MAX];
    (void)snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *memberships = fopen(line, "re");
    if (!memberships)
        return INT_MAX;
    int cores = INT_MAX;
    /* Each line is number:controllers:group, and that of version 2 names no controller. */
    while (fgets(line, sizeof line, memberships)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *name = strsep(&rest, "\n");
        const char *mount = name && *controllers ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup";
        if (name && (!*controllers || has_cpu(controllers)))
            cores = MIN(cores, cores_of_ancestry(root, mount, name));
    }
    (void)fclose(memberships);
    return cores;
}
