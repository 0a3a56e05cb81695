/* The CPU quota, from the files of each version of control groups. */
#include "settings_scratch.h"

#include "base/cpu_quota.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void put(const char *name, const char *text)
{
    char directory[PATH_MAX];
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));) {
        (void)snprintf(directory, sizeof directory, "%.*s", (int)(slash - name), name);
        mkdir(directory, 0700);
    }
    scratch_write(name, text);
}

static void version_2_takes_the_least_of_all_ancestors(void **state)
{
    (void)state;
    assert_int_equal(cpu_quota_cores("v2"), INT_MAX);
    put("v2/proc/self/cgroup", "0::/pods/one\n");
    put("v2/sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
    put("v2/sys/fs/cgroup/pods/two/cpu.max", "1000 100000\n");
    assert_int_equal(cpu_quota_cores("v2"), INT_MAX);
    put("v2/sys/fs/cgroup/pods/one/cpu.max", "300000 100000\n");
    assert_int_equal(cpu_quota_cores("v2"), 3);
    put("v2/sys/fs/cgroup/pods/cpu.max", "75000 50000\n");
    assert_int_equal(cpu_quota_cores("v2"), 2);
    put("v2/proc/self/cgroup", "0::/\n");
    put("v2/sys/fs/cgroup/cpu.max", "10000 100000\n");
    assert_int_equal(cpu_quota_cores("v2"), 1);
}

static void version_1_finds_a_group_that_is_mounted_as_the_top(void **state)
{
    (void)state;
    put("v1/proc/self/cgroup", "3:cpuset:/small\n2:cpu,cpuacct:/docker/one\nnonsense\n0::/\n");
    put("v1/sys/fs/cgroup/cpu/small/cpu.cfs_quota_us", "1000\n");
    put("v1/sys/fs/cgroup/cpu/small/cpu.cfs_period_us", "100000\n");
    put("v1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("v1/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cpu_quota_cores("v1"), INT_MAX);
    put("v1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(cpu_quota_cores("v1"), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_takes_the_least_of_all_ancestors),
        cmocka_unit_test(version_1_finds_a_group_that_is_mounted_as_the_top),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
