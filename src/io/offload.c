#include "io/offload.h"

#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { MAX_THREADS = 256, THREAD_STACK_SIZE = 512 * 1024 };

struct offload {
    atomic_int references; /* the thread's and the loop's */
    atomic_bool worked;
    int signal_fd;
    struct event *finished;
    void (*work)(void *job);
    offload_handler *done;
    void *context;
    size_t size;
    alignas(max_align_t) uint8_t job[];
};

static atomic_int running_threads;

static void unref(struct offload *offload)
{
    if (atomic_fetch_sub(&offload->references, 1) > 1)
        return;
    if (offload->signal_fd >= 0)
        close(offload->signal_fd);
    explicit_bzero(offload->job, offload->size);
    free(offload);
}

static void *run(void *context)
{
    struct offload *offload = context;
    offload->work(offload->job);
    atomic_store(&offload->worked, true);
    (void)eventfd_write(offload->signal_fd, 1);
    unref(offload);
    atomic_fetch_sub(&running_threads, 1);
    return NULL;
}

static void on_finished(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct offload *offload = context;
    if (!atomic_load(&offload->worked))
        return;
    offload->done(offload->job, offload->context);
    offload_abandon(&offload);
}

/* Signals are for the loop's thread. */
static bool start_thread(struct offload *offload)
{
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all, before;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, &attributes, run, offload) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

struct offload *offload_start(struct loop *loop, const void *job, size_t size,
                              void (*work)(void *job), offload_handler *done, void *context)
{
    struct offload *offload = malloc(sizeof *offload + size);
    if (!offload)
        return NULL;
    *offload = (struct offload){
        .references = 2, .work = work, .done = done, .context = context, .size = size
    };
    memcpy(offload->job, job, size);
    offload->signal_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (offload->signal_fd >= 0)
        offload->finished =
            event_new(loop->base, offload->signal_fd, EV_READ | EV_PERSIST, on_finished, offload);
    if (atomic_fetch_add(&running_threads, 1) < MAX_THREADS && offload->finished &&
        event_add(offload->finished, NULL) == 0 && start_thread(offload))
        return offload;
    atomic_fetch_sub(&running_threads, 1);
    offload->references = 1;
    offload_abandon(&offload);
    return NULL;
}

void offload_abandon(struct offload **offload)
{
    if (!*offload)
        return;
    loop_drop_event(&(*offload)->finished);
    unref(*offload);
    *offload = NULL;
}
