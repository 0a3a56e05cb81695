/* drover/version.h - which release this is. Each of the other headers includes it. */
#ifndef DROVER_VERSION_H
#define DROVER_VERSION_H

#define DROVER_VERSION_MAJOR 0
#define DROVER_VERSION_MINOR 1
#define DROVER_VERSION_PATCH 0
#define DROVER_VERSION_STRING "0.1.0"

/* For #if: release 1.2.3 is 10203. */
#define DROVER_VERSION_NUMBER \
    (DROVER_VERSION_MAJOR * 10000 + DROVER_VERSION_MINOR * 100 + DROVER_VERSION_PATCH)

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* DROVER_VERSION_NUMBER of the libdrover that is loaded, which may be later than the headers. */
int drover_version(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
