/* thread.h - the threads and timed waits that the libraries use behind their caller's back. */
#pragma once

#include "base/deadline.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A 32-bit system has one call for each size of time_t. */
#ifdef SYS_futex_time64
#define FUTEX_CALL (sizeof(time_t) > sizeof(long) ? SYS_futex_time64 : SYS_futex)
#else
#define FUTEX_CALL SYS_futex
#endif

/* Starts a detached thread that takes none of the application's signals. Returns 0 or -ENOMEM. */
static inline int thread_start(void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return -ENOMEM;
    pthread_detach(thread);
    return 0;
}

/*
 * Around whatever may be a cancellation point: a thread that ended there would take a lock or a
 * lease with it. Pass the result of the first to the second.
 */
static inline int thread_shield(void)
{
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    return cancel_state;
}

static inline void thread_unshield(int cancel_state)
{
    pthread_setcancelstate(cancel_state, NULL);
}

/* Not a cancellation point. */
static inline void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                                     int64_t deadline)
{
    int cancel_state = thread_shield();
    if (deadline == NEVER) {
        pthread_cond_wait(condition, lock);
    } else {
        struct timespec until = timespec_from_us(deadline);
        pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
    }
    thread_unshield(cancel_state);
}

/*
 * Sleeps while `*word` is 1, until the deadline or for no reason; not a cancellation point. A futex
 * and not a condition variable, because this may be woken after its owner has gone. So the waker
 * can let go of its lock first, and the sleeper does not wake only to block on that lock.
 */
static inline void futex_sleep(uint32_t *word, int64_t deadline)
{
    struct timespec until = timespec_from_us(deadline);
    syscall(FUTEX_CALL, word, FUTEX_WAIT_BITSET_PRIVATE, 1, deadline == NEVER ? NULL : &until, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

/* Accepts NULL. */
static inline void futex_wake(uint32_t *word)
{
    if (word)
        syscall(FUTEX_CALL, word, FUTEX_WAKE_PRIVATE, 1);
}
