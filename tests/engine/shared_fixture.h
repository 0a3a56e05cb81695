/* shared_fixture.h - fresh shared memory as the state of a cmocka test. */
#pragma once

#include "ipc/shared.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>

#include <cmocka.h>

static inline int map_shared(void **state)
{
    *state = mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *state != MAP_FAILED && crypto_init() && shared_init(*state) ? 0 : -1;
}

static inline int unmap_shared(void **state)
{
    return munmap(*state, sizeof(struct shared));
}

#define test_with_shared(test) cmocka_unit_test_setup_teardown(test, map_shared, unmap_shared)
