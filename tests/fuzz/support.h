/* support.h - what the fuzz targets share. */
#pragma once

#include "parse/files.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Like assert(), in every build. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* A block of the exact size, so that the sanitizer sees any read past its end. Free it. */
uint8_t *fuzz_copy(struct span bytes);

/* Takes what precedes the next `separator`, or all that is left. */
struct span fuzz_take_until(struct span *rest, uint8_t separator);

/* Puts `contents` in a file that lasts until the returned descriptor is closed. */
enum { FUZZ_PATH_SIZE = 32 };
int fuzz_make_file(struct span contents, char path[FUZZ_PATH_SIZE]);

/* A set in which `*path` holds `contents` and no other file exists, so that no input reads disk. */
struct files *fuzz_files(struct span contents, const char **path);
