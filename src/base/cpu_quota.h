/* cpu_quota.h - how much CPU time this process's control group allows it, as in a container. */
#pragma once

/*
 * In cores, rounded up; INT_MAX if there is no limit, or none can be read. `root` goes before
 * /proc and /sys, and is "" outside tests.
 */
int cpu_quota_cores(const char *root);
