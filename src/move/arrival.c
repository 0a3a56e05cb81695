#include "move/arrival.h"

#include "hooks/session.h"
#include "move/offer.h"
#include "move/saved_client.h"

#include <unistd.h>

bool arrival_is_offer(struct span note)
{
    return span_equal(note, span_of_text(OFFER_NOTE));
}

static bool has_descriptor(struct logins *logins)
{
    const struct relay *relay = logins->relay;
    return relay->process->role != PROCESS_WORKER ||
           (int64_t)relay->pooled_count <
               descriptor_budget_shares(&logins->descriptors, relay->pools).clients;
}

/* A child has max_pool backends at most, and this client may have brought one more. */
static void make_room_in_child(const struct relay *relay)
{
    int count = 0;
    struct backend *oldest = NULL;
    for (struct pool *pool = relay->pools->by_key; pool; pool = pool->hh.next) {
        backend_for_each (backend, &pool->owner) {
            count++;
            if (backend->activity == BACKEND_IDLE &&
                (!oldest || backend->free_since < oldest->free_since))
                oldest = backend;
        }
    }
    if (oldest && count > relay->process->settings->max_pool)
        backend_close(oldest, "its child has max_pool backends, and needs another");
}

bool arrival_take(struct logins *logins, int end)
{
    struct relay *relay = logins->relay;
    struct buffer saved = { 0 };
    struct client *client = NULL;
    const char *objection = NULL;
    int fd, backend_fd;
    if (has_descriptor(logins) && offer_receive(end, &saved, &fd, &backend_fd))
        client = saved_client_restore(relay, buffer_span(&saved), fd, backend_fd, &objection);
    else
        process_report_end(relay->process, false);

    bool is_taken = (client || objection) && offer_answer(end, objection) && client;
    close(end);
    if (client && !is_taken) {
        struct client_sockets sockets = saved_client_take_out(client);
        client_sockets_release(relay->process->shared, &sockets);
        process_report_end(relay->process, false);
    }
    if (is_taken)
        hooks_resume_session(client, buffer_span(&saved));
    crypto_free_buffer(&saved);
    if (is_taken && relay->process->role == PROCESS_CHILD)
        make_room_in_child(relay);
    return is_taken;
}
